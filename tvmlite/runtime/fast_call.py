"""Calling a kernel of fixed shapes on NumPy arrays or tensors without running any Python. See fast_call.ll."""

from __future__ import annotations

import ctypes
import math
import struct
import sysconfig
from collections.abc import Callable
from functools import cache

import numpy as np

from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.arrays import Tensor
from tvmlite.runtime.jit import support

UNUSUAL = -1

_MAX_ARRAYS = 32
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_METH_FASTCALL = 0x80
_PYTHON_API = ("PyBytes_AsString", "PyLong_FromLong", "PyEval_SaveThread", "PyEval_RestoreThread")


def fast_caller(signature: Signature, entry: int) -> Callable[..., int]:
    """A function of the arrays that returns the kernel's status, or UNUSUAL without running it."""
    buffers = [
        parameter for parameter in signature.parameters if isinstance(parameter, Buffer) and _is_fixed(parameter)
    ]
    has_usual_objects = object.__basicsize__ == 16 and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if len(buffers) < len(signature.parameters) or len(buffers) > _MAX_ARRAYS or not has_usual_objects:
        return lambda *arguments: UNUSUAL
    words = [entry, id(np.ndarray), id(Tensor), len(buffers)]
    for position, buffer in enumerate(buffers):
        shape = [ops.as_int(size) or 0 for size in buffer.shape]
        flags = _C_CONTIGUOUS | _WRITEABLE * (position in signature.written)
        size = min(math.prod(shape) * dtypes.size_in_bytes(buffer.dtype), 1 << 62)
        words += [id(np.dtype(buffer.dtype)), flags, size, len(shape), *shape]
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    caller: Callable[..., int] = make(
        ctypes.addressof(_method_definition()), struct.pack(f"{len(words)}Q", *words), None
    )
    return caller


def _is_fixed(buffer: Buffer) -> bool:
    is_dense = not buffer.strides and ops.as_int(buffer.elem_offset) == 0 and buffer.dtype in dtypes.SCALARS
    return is_dense and all(ops.as_int(size) is not None for size in buffer.shape)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _method_definition() -> _MethodDefinition:
    address = support("fast_call", ("tvmlite_fast_call",), _PYTHON_API).addresses["tvmlite_fast_call"]
    definition = _MethodDefinition(b"kernel", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # functions point to it until Python has exited
    return definition
