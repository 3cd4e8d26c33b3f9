"""TensorIR in Python: write a program, schedule it, and run it on the CPU."""

from tvmlite import error, ir, runtime, script, target, te, tir, topi
from tvmlite.driver import build, lower
from tvmlite.error import TVMError
from tvmlite.ir.function import IRModule

__version__ = "0.1.0"
__all__ = ["IRModule", "TVMError", "build", "error", "ir", "lower", "runtime", "script", "target", "te", "tir", "topi"]
