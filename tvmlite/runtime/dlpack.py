"""Other libraries' arrays as NumPy views, where `np.from_dlpack` alone would refuse or misread them."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvmlite.ir import dtypes
from tvmlite.ir.numpy_types import numpy_dtype

_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # of the dtype, in what each kind of capsule points to

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def type_word(dtype: str) -> int:
    """A scalar DLDataType as one little-endian number."""
    return _TYPE_CODES[dtype.rstrip("0123456789")] | 8 * dtypes.size_in_bytes(dtype) << 8 | 1 << 16


def describing_function(kind: type) -> int | None:
    """The address of the C function that fills a DLTensor from an array of this type, if the type offers one."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = _capsule_pointer(capsule, b"dlpack_exchange_api")
    return ctypes.c_void_p.from_address(table + 40).value if ctypes.c_uint32.from_address(table).value == 1 else None


def torch_of(argument: object) -> Any:
    """PyTorch if the argument is one of its tensors, and else None. It is never imported for this."""
    torch = sys.modules.get("torch")
    return torch if isinstance(argument, getattr(torch, "Tensor", ())) else None


def view_of(producer: Any) -> NDArray[Any]:
    if torch_of(producer):
        if producer.is_neg():
            raise BufferError("its negation is still pending, so its memory holds the wrong sign; use resolve_neg()")
        if producer.device.type == "cpu" and producer.numel() and not producer.data_ptr():
            raise BufferError("it has no memory of its own")
        producer = producer.detach()
    export = _Export(producer)
    view = np.from_dlpack(export)
    if export.is_old and not _says_read_only(producer):
        # Such a capsule has no read-only flag. NumPy assumes the worst, which would rule out all older libraries.
        interface = {**view.__array_interface__, "data": (view.ctypes.data, False)}
        view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    return view.view(numpy_dtype("bfloat16")) if export.is_bfloat16 else view


def _says_read_only(producer: Any) -> bool:
    """Whether an object says so by another protocol. One with no item assignment and its own indexing does too."""
    with suppress(TypeError, BufferError, ValueError):
        return memoryview(producer).readonly
    if isinstance(data := getattr(producer, "__array_interface__", {}).get("data"), tuple):
        return bool(data[1])
    return hasattr(producer, "__getitem__") and not hasattr(producer, "__setitem__")


class _Export:
    """Hands on a producer's capsule, with bfloat16 relabelled as uint16, and notes what it saw."""

    is_old = is_bfloat16 = False

    def __init__(self, producer: Any) -> None:
        self.producer = producer

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        self.is_old, self.is_bfloat16 = _capsule_name(capsule) == b"dltensor", _relabel(capsule, "bfloat16", "uint16")
        return capsule


def capsule_of(array: NDArray[Any], **options: Any) -> Any:
    """`array.__dlpack__`, for ml_dtypes' bfloat16 too."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    _relabel(capsule := array.view("uint16").__dlpack__(**options), "uint16", "bfloat16")
    return capsule


def _relabel(capsule: Any, old: str, new: str) -> bool:
    """Change the capsule's dtype if it is `old`, and say whether it was."""
    if (name := _capsule_name(capsule)) not in _TYPE_OFFSETS:
        return False
    dtype = ctypes.c_uint32.from_address(_capsule_pointer(capsule, name) + _TYPE_OFFSETS[name])
    if was_old := dtype.value == type_word(old):
        dtype.value = type_word(new)
    return was_old
