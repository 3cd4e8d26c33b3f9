"""Modules that TVM scripts import: other paths to names that are here, and parts of TVM that are not."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from tvmlite import driver, ir, nd, te, tir, transform

_SAME = {
    "driver.build_module": driver,
    "ir.base": ir,
    "ir.transform": transform,
    "runtime.ndarray": nd,
    "te.schedule": te,
    "tir.function": tir,
}
_TUNERS = "use tvmlite.autoschedule, tvmlite.tune or tvmlite.meta_schedule"
_ABSENT = {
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


def install() -> None:
    absent = {path: _Absent(f"tvmlite.{path}", advice) for path, advice in _ABSENT.items()}
    for path, module in (_SAME | absent).items():
        parent, _, name = f"tvmlite.{path}".rpartition(".")
        sys.modules[f"{parent}.{name}"] = module
        setattr(sys.modules[parent], name, module)
