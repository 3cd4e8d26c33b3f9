"""The import paths that TVM scripts use, and the module that each leads to."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# A path that lies under one of these leads to the module of the same name under its target.
_PATHS = {
    "contrib": "compat.contrib",
    "driver.build_module": "driver",
    "ir.base": "ir",
    "ir.transform": "compat.transform",
    "meta_schedule": "compat.meta_schedule",
    "nd": "compat.nd",
    "oldest": "compat.oldest",
    "relax": "compat.relax",
    "runtime.ndarray": "compat.nd",
    "s_tir": "compat.s_tir",
    "s_tir.expr": "compat.tir.expr",
    "s_tir.meta_schedule": "compat.meta_schedule",
    "s_tir.schedule": "compat.tir.schedule",
    "s_tir.stmt": "compat.tir.stmt",
    "s_tir.stmt_functor": "compat.tir.stmt_functor",
    "s_tir.tensor_intrin": "compat.tir.tensor_intrin",
    "script.parser.ir": "script.ir",
    "script.parser.tir": "script.tir",
    "script.parser.tirx": "script.tir",
    "script.s_tir": "script.tir",
    "script.tirx": "script.tir",
    "te.schedule": "te",
    "tir": "compat.tir",
    "tir.function": "compat.tir",
    "tirx": "compat.tir",
    "transform": "compat.transform",
}
_TUNERS = "use tvmlite.autoschedule, tvmlite.tune or tvmlite.meta_schedule"
_ABSENT = {  # with what to use instead
    "auto_scheduler": _TUNERS,
    "autotvm": _TUNERS,
    "dlight": _TUNERS,
    "relay": "graph-level compilation is out of scope; write each operator with te or TVMScript",
    "rpc": "export the library and load it on the other machine, or give tvmlite.tune an executor",
    "script.ir_builder": "write the function as text for from_source, with macros, or with tir.ir_builder",
    "tir.analysis": "sch.report() measures a schedule, and tvmlite.testing.interpret checks a function",
    "tir.schedule.analysis": "tensorize matches a nest by what it computes, so it needs no mapping",
    "tir.schedule.transform": "split and reorder the loops to the intrinsic's size, then tensorize",
    "tir.transform": "tvmlite.lower runs all the passes, and tir.stmt_functor rewrites a function",
}


class _Absent(ModuleType):
    """Scripts often import more than they use, so only a use is an error."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self.__name__}.{name} is not part of tvmlite: {self.__doc__}")


def _target_of(name: str) -> str | None:
    """The module that a TVM path stands for, by the longest entry that it starts with."""
    starts = [path for path in _PATHS if f"{name}.".startswith(f"tvmlite.{path}.")]
    path = max(starts, key=len, default=None)
    return path and f"tvmlite.{_PATHS[path]}{name.removeprefix(f'tvmlite.{path}')}"


class _Finder:
    """Finds and loads the modules that `import tvmlite` leaves for later."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        real = _target_of(name)
        return ModuleSpec(name, self) if real and find_spec(real) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(str(_target_of(module.__name__)))


def install() -> None:
    """Python asks no finder about a path under a plain module, so what is loaded already is entered at once."""
    sys.meta_path.insert(0, _Finder())
    loaded = {path: sys.modules.get(f"tvmlite.{target}") for path, target in _PATHS.items()}
    absent = {path: _Absent(f"tvmlite.{path}", advice) for path, advice in _ABSENT.items()}
    for path, module in (loaded | absent).items():
        parent, _, name = f"tvmlite.{path}".rpartition(".")
        if module is not None and (holder := sys.modules.get(_target_of(parent) or parent)):
            sys.modules[f"{parent}.{name}"] = module
            setattr(holder, name, module)
