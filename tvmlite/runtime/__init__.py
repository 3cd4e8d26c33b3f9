"""Running compiled kernels."""

from tvmlite.ir import DataType
from tvmlite.ir.node import Node
from tvmlite.ir.ops import const
from tvmlite.runtime.arrays import Device, Tensor, context, cpu, cuda, device, empty, enabled, from_dlpack, tensor
from tvmlite.runtime.conversion import convert
from tvmlite.runtime.jit import num_threads
from tvmlite.runtime.library import Kernel, Module, load_module
from tvmlite.runtime.timing import BenchmarkResult

NDArray, Executable, Object = Tensor, Module, Node

__all__ = [
    "BenchmarkResult",
    "DataType",
    "Device",
    "Executable",
    "Kernel",
    "Module",
    "NDArray",
    "Object",
    "Tensor",
    "const",
    "context",
    "convert",
    "cpu",
    "cuda",
    "device",
    "empty",
    "enabled",
    "from_dlpack",
    "load_module",
    "num_threads",
    "tensor",
]
