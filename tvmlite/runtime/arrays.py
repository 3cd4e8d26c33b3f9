"""TVM's arrays and devices. A tensor is a NumPy array that starts on a cache line."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tvmlite.error import ArgumentTypeError
from tvmlite.ir import dtypes
from tvmlite.ir.numpy_types import numpy_dtype
from tvmlite.runtime import dlpack

_ALIGNMENT = 64
_CPU_NAMES = ("cpu", "llvm", "1")


@dataclass(frozen=True)
class Device:
    type: str = "cpu"
    index: int = 0

    @property
    def exist(self) -> bool:
        return self.type == "cpu"

    @property
    def device_id(self) -> int:
        return self.index

    def sync(self, stream: object = None) -> None:
        """A kernel has finished when its call returns, so there is nothing to wait for."""

    def __repr__(self) -> str:
        return f"{self.type}({self.index})"


def device(dev_type: object, dev_id: int | None = 0) -> Device:
    """The device of a name or a target. Any but the CPU can be named, and does not `exist`."""
    if isinstance(dev_type, Device):
        return dev_type
    name = str(dev_type).partition(" ")[0].partition(":")[0]
    return Device("cpu" if name in _CPU_NAMES else name, dev_id or 0)


context = device  # TVM's older name


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return Device("cuda", dev_id)


def enabled(target: object) -> bool:
    """Whether code can be run on that kind of device."""
    return device(target).exist


def require_cpu(place: object) -> None:
    if place is not None and not device(place).exist:
        raise ValueError(f"tvmlite runs only on the CPU, not on {device(place)}; use tvmlite.cpu()")


class Tensor:
    """Made by `tensor`, `empty` and `from_dlpack`."""

    __slots__ = ("_array",)  # fast_call.ll reads this

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> str:
        return str(self._array.dtype)

    @property
    def device(self) -> Device:
        return cpu()

    ctx = context = device  # TVM's older names

    def numpy(self) -> NDArray[Any]:
        """A copy."""
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: ArrayLike) -> Self:
        source = np.asarray(source_array)
        if source.shape != self.shape:
            raise ValueError(f"cannot copy an array of shape {source.shape} into a tensor of shape {self.shape}")
        self._array[...] = source
        return self

    def copyto(self, target: Tensor | Device) -> Tensor:
        return target.copyfrom(self) if isinstance(target, Tensor) else tensor(self, target)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        self._array[key] = value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.capsule_of(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self._array,)

    def __repr__(self) -> str:
        return f"<tvmlite.nd.NDArray shape={self.shape}, {self.device}>\n{self._array!r}"

    def __str__(self) -> str:
        return str(self._array)


def empty(
    shape: Sequence[Any] | int, dtype: object = "float32", device: object = None, *, ctx: object = None
) -> Tensor:
    """The lanes of a vector type are one more dimension. `ctx` is TVM's old name for `device`."""
    require_cpu(device or ctx)
    name = dtypes.normalize(dtype)
    sizes = [operator.index(size) for size in (shape if np.iterable(shape) else [shape])]
    if any(size < 0 for size in sizes):
        raise ValueError(f"a tensor cannot have the shape {tuple(sizes)}")
    size = math.prod(sizes) * dtypes.size_in_bytes(name)
    if size >= 1 << 62:
        raise MemoryError(f"a tensor of shape {tuple(sizes)} would take {size} bytes")
    sizes += [dtypes.lanes(name)] if dtypes.lanes(name) > 1 else []
    return Tensor(aligned_array(sizes, numpy_dtype(dtypes.element(name))))


def aligned_array(shape: Sequence[int], dtype: np.dtype[Any], strides: Sequence[int] | None = None) -> NDArray[Any]:
    """A new array whose first element starts a cache line. `strides` are in bytes, and may be negative."""
    before, after = 0, math.prod(shape) * dtype.itemsize
    if strides and after:
        reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
        before, after = -sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + dtype.itemsize
    memory = np.empty(before + after + _ALIGNMENT, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]
    return np.ndarray(
        shape, dtype, memory, before + -(start + before) % _ALIGNMENT, strides if strides and after else None
    )


def tensor(arr: ArrayLike, device: object = None, *, ctx: object = None) -> Tensor:
    """A copy of an array."""
    source = as_array(arr, "the array") if dlpack.torch_of(arr) else np.asarray(arr)
    return empty(source.shape, source.dtype.name, device, ctx=ctx).copyfrom(source)


def from_dlpack(ext_tensor: object) -> Tensor:
    """A tensor that shares the memory of another library's."""
    return Tensor(as_array(ext_tensor, "the tensor"))


def as_array(argument: Any, name: str) -> NDArray[Any]:
    """A view of a NumPy array, a DLPack tensor or a buffer object. Never a copy."""
    if isinstance(argument, Tensor):
        return argument._array
    if isinstance(argument, np.ndarray):
        return np.asarray(argument)
    try:
        return dlpack.view_of(argument) if hasattr(argument, "__dlpack__") else np.asarray(memoryview(argument))
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        reason = f": {error}" if hasattr(argument, "__dlpack__") else ""
        raise ArgumentTypeError(
            f"{name} must be an array in CPU memory, not this {type(argument).__name__}{reason}"
        ) from None
