"""TensorIR in Python: write a program, schedule it, and run it on the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from tvmlite import cache, error, ir, runtime, script, target, te
from tvmlite.compat import nd, oldest, tir, transform
from tvmlite.compat import paths as _paths
from tvmlite.driver import build, compile, lower
from tvmlite.error import TVMError
from tvmlite.ir.function import IRModule
from tvmlite.jit.function import jit  # from here on, tvmlite.jit is the function and not its package
from tvmlite.runtime import DataType, context, cpu, cuda, device

if TYPE_CHECKING:
    from tvmlite import testing, topi
    from tvmlite.auto.autoschedule import autoschedule
    from tvmlite.auto.tuning import tune
    from tvmlite.compat import arith, contrib, meta_schedule, relax, s_tir
    from tvmlite.compat import arith as sym
    from tvmlite.compat import contrib as support
    from tvmlite.compat import tir as tirx

__version__ = "0.1.0"
__all__ = [
    "DataType",
    "IRModule",
    "TVMError",
    "arith",
    "autoschedule",
    "build",
    "cache",
    "compile",
    "context",
    "contrib",
    "cpu",
    "cuda",
    "device",
    "error",
    "gpu",
    "ir",
    "jit",
    "lower",
    "meta_schedule",
    "nd",
    "relax",
    "runtime",
    "s_tir",
    "script",
    "support",
    "sym",
    "target",
    "te",
    "testing",
    "tir",
    "tirx",
    "topi",
    "transform",
    "tune",
]

gpu = cuda
_paths.install()

_LAZY_FUNCTIONS = {"autoschedule": "tvmlite.auto.autoschedule", "tune": "tvmlite.auto.tuning"}  # and their modules
_LAZY_FUNCTIONS |= dict.fromkeys(oldest.__all__, "tvmlite.oldest")  # not in __all__: `sum` would hide Python's


def __getattr__(name: str) -> Any:
    """The rest of `__all__` is imported when it is first used."""
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(_LAZY_FUNCTIONS[name]), name)
    if name in __all__:
        return importlib.import_module(f"tvmlite.{name}")
    raise AttributeError(f"module 'tvmlite' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
