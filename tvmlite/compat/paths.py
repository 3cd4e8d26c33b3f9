"""The import paths that TVM scripts use, and the module that each leads to."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import NoReturn

from tvmlite import arith
from tvmlite.compat import arith as tvm_arith
from tvmlite.error import TVMError

# A path that lies under one of these leads to the module of the same name under its target.
_PATHS = {
    "_ffi": "error",
    "_ffi.base": "error",
    "base": "error",
    "contrib": "compat.contrib",
    "contrib.util": "compat.contrib.utils",
    "driver.build_module": "driver",
    "expr": "compat.tir.expr",
    "ir.base": "ir",
    "ir.transform": "compat.transform",
    "meta_schedule": "compat.meta_schedule",
    "module": "compat.module",
    "nd": "compat.nd",
    "ndarray": "compat.nd",
    "oldest": "compat.oldest",
    "relax": "compat.relax",
    "rpc": "compat.rpc",
    "runtime.module": "runtime",
    "runtime.ndarray": "compat.nd",
    "s_tir": "compat.s_tir",
    "s_tir.meta_schedule": "compat.meta_schedule",
    "script.parser.ir": "script.ir",
    "script.parser.tir": "script.tir",
    "script.parser.tirx": "script.tir",
    "script.s_tir": "script.tir",
    "script.tirx": "script.tir",
    "stmt": "compat.tir.stmt",
    "support": "compat.contrib",
    "sym": "compat.arith",
    "target.target": "target",
    "te.operation": "te",
    "te.schedule": "te",
    "testing.utils": "testing",
    "tir": "compat.tir",
    "tirx": "compat.tir",
    "topi.broadcast": "topi",
    "topi.math": "topi",
    "topi.nn.utils": "topi.nn",
    "topi.testing": "compat.topi_testing",
    "topi.util": "topi.utils",
    "transform": "compat.transform",
}
_UNDER_TIR = {  # the same for the paths under `tir`, and under the two packages that TVM later cut it into
    **{name: f"compat.tir.{name}" for name in ("analysis", "expr", "schedule", "stmt", "stmt_functor")},
    **{name: f"compat.tir.{name}" for name in ("tensor_intrin", "transform")},
    **dict.fromkeys(["buffer", "function", "op"], "compat.tir"),
    "ir_builder": "ir_builder",
    **dict.fromkeys(["schedule.block_scope", "schedule.instruction", "schedule.trace"], "compat.tir.schedule"),
}
_PATHS |= {f"{package}.{path}": target for package in ("tir", "tirx", "s_tir") for path, target in _UNDER_TIR.items()}
_TUNER_PARTS = ("builder", "cost_model", "mutator", "postproc", "runner", "schedule_rule", "search_strategy")
_PATHS |= {f"meta_schedule.{name}": "compat.meta_schedule.parts" for name in _TUNER_PARTS}
_TUNERS = "use tvmlite.autoschedule, tvmlite.tune or tvmlite.meta_schedule"
_GRAPHS = "graph-level compilation is out of scope; write each operator with te or TVMScript"
_ABSENT = {  # with what to use instead
    "auto_scheduler": _TUNERS,
    "autotvm": _TUNERS,
    "contrib.cblas": "write the product with te or topi, and let tvmlite.autoschedule schedule it",
    "contrib.dlpack": "kernels take PyTorch's tensors and any other DLPack array as they are",
    "contrib.download": "use urllib.request",
    "contrib.graph_executor": _GRAPHS,
    "contrib.graph_runtime": _GRAPHS,
    "contrib.ndk": "pass the cross compiler to export_library, as cc=",
    "contrib.nvcc": "tvmlite generates code only for CPUs",
    "contrib.pickle_memoize": "use functools.cache",
    "contrib.tedd": "print(tvmlite.lower(s, args)) shows what a stage schedule does",
    "dlight": _TUNERS,
    "relax.frontend": _GRAPHS,
    "relay": _GRAPHS,
    "script.ir_builder": "write the function as text for from_source, with macros, or with tir.ir_builder",
}


class _Absent(ModuleType):
    """Scripts often import more than they use, so only a use is an error. All that lies under it is absent too."""

    __path__ = ()  # type: ignore[assignment]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{self.__name__}.{name} is not part of tvmlite: {self.__doc__}")

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise TVMError(f"{self.__name__} is not part of tvmlite: {self.__doc__}")


class _AbsentFinder:
    """Finds and loads any path under an absent module."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_absent = isinstance(sys.modules.get(name.rpartition(".")[0]), _Absent)
        return ModuleSpec(name, self, is_package=True) if is_absent else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Absent(spec.name, sys.modules[spec.name.rpartition(".")[0]].__doc__)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _target_of(name: str) -> str | None:
    """The module that a TVM path stands for, by the longest entry that it starts with."""
    starts = [path for path in _PATHS if f"{name}.".startswith(f"tvmlite.{path}.")]
    path = max(starts, key=len, default=None)
    return path and f"tvmlite.{_PATHS[path]}{name.removeprefix(f'tvmlite.{path}')}"


class _Finder:
    """Finds and loads modules that are other names for the modules that `target_of` gives."""

    def __init__(self, target_of: Callable[[str], str | None]) -> None:
        self.target_of = target_of

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        real = self.target_of(name)
        return ModuleSpec(name, self) if real and find_spec(real) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(str(self.target_of(module.__name__)))


def install() -> None:
    """Python asks no finder about a path under a plain module, so what is loaded already is entered at once."""
    sys.meta_path[:0] = _AbsentFinder(), _Finder(_target_of)
    vars(arith).update({name: getattr(tvm_arith, name) for name in tvm_arith.__all__}, __all__=tvm_arith.__all__)
    for name in ("module", "rpc"):  # scripts use these as attributes of `tvm`, without importing them
        importlib.import_module(f"tvmlite.compat.{name}")
    loaded = {path: sys.modules.get(f"tvmlite.{target}") for path, target in _PATHS.items()}
    absent = {path: _Absent(f"tvmlite.{path}", advice) for path, advice in _ABSENT.items()}
    for path, module in (loaded | absent).items():
        parent, _, name = f"tvmlite.{path}".rpartition(".")
        holder = sys.modules.get(_target_of(parent) or parent)
        if module is not None and (holder or path in absent):
            sys.modules[f"{parent}.{name}"] = module
        if module is not None and holder:
            setattr(holder, name, module)


def alias(name: str, package: str) -> None:
    """Make `import name` and every path under it lead to `package` and the same path under that."""

    def moved(path: str, old: str, new: str) -> str | None:
        return new + path.removeprefix(old) if f"{path}.".startswith(f"{old}.") else None

    importlib.import_module(package)
    sys.meta_path.insert(0, _Finder(lambda path: moved(path, name, package)))
    sys.modules.update({new: module for path, module in [*sys.modules.items()] if (new := moved(path, package, name))})
