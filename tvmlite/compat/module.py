"""`tvm.module`, which became part of `runtime` in 0.7."""

from tvmlite.runtime import Module, enabled
from tvmlite.runtime import load_module as load

__all__ = ["Module", "enabled", "load"]
