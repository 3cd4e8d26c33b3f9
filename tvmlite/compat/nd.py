"""TVM's older names for the arrays of `tvmlite.runtime`."""

from tvmlite.runtime import NDArray, context, cpu, device, empty, from_dlpack
from tvmlite.runtime import tensor as array

__all__ = ["NDArray", "array", "context", "cpu", "device", "empty", "from_dlpack"]
