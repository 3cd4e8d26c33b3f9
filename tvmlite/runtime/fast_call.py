"""Calling a kernel on NumPy arrays, tensors and PyTorch's tensors without running any Python. See fast_call.ll."""

from __future__ import annotations

import ctypes
import struct
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tvmlite.codegen import machine
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.numpy_types import numpy_dtype
from tvmlite.runtime import dlpack
from tvmlite.runtime.arguments import Parameters, full_shape
from tvmlite.runtime.arrays import Tensor
from tvmlite.runtime.jit import support

UNUSUAL = -1

_MOST_LAYOUTS = 4096  # that a kernel keeps records of
_MOST_SLOTS = 4096  # which go on the stack
_ARRAY, _INTEGER, _FLOATS = 0, 1, {"float32": 2, "float64": 3}
_METH_FASTCALL = 0x80
_PYTHON_API = (
    *("PyBytes_AsString", "PyBytes_FromStringAndSize", "PyDict_GetItem", "PyErr_Clear", "PyEval_RestoreThread"),
    *("PyEval_SaveThread", "PyFloat_AsDouble", "PyFloat_Type", "PyLong_AsLongLongAndOverflow", "PyLong_FromLong"),
    *("PyLong_Type", "PyObject_CallFunctionObjArgs", "PyObject_CallMethodObjArgs", "PyObject_GetAttr"),
    *("PyObject_IsTrue", "Py_DecRef"),
)
_HAS_USUAL_OBJECTS = object.__basicsize__ == 16 and not sysconfig.get_config_var("Py_GIL_DISABLED")

_torch = (ctypes.c_void_p * 6)()  # fast_call.ll's %Torch, which is empty until a kernel meets a tensor


class FastCaller:
    """`call` returns the kernel's status; or, without running it, UNUSUAL or a layout that is yet to be checked."""

    def __init__(self, parameters: Parameters, entry: int) -> None:
        self._records: dict[bytes, bytes] = {}
        self.call: Callable[..., int | bytes] = lambda *arguments: UNUSUAL
        rows = [row for position in parameters.open if (row := _row(parameters, position))]
        if len(rows) == len(parameters.open) and len(parameters.slots) <= _MOST_SLOTS and _HAS_USUAL_OBJECTS:
            words = [entry, id(np.ndarray), id(Tensor), ctypes.addressof(_torch), id(self._records), len(rows)]
            words += [sum(row[2] for row in rows), len(parameters.slots), *[word for row in rows for word in row]]
            make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
                ("PyCFunction_NewEx", ctypes.pythonapi)
            )
            with machine.lock:
                self.call = make(ctypes.addressof(_method_definition()), struct.pack(f"{len(words)}q", *words), None)

    def accept(self, layout: bytes, views: Sequence[Any], slots: bytes) -> None:
        """Record that the arguments of this layout passed their checks, and were packed as `slots`."""
        reaches = [
            bound - view.ctypes.data if isinstance(view, np.ndarray) and view.size else 0
            for view in views
            for bound in (byte_bounds(view) if isinstance(view, np.ndarray) else (0, 0))
        ]
        if len(self._records) >= _MOST_LAYOUTS:
            self._records.clear()
        self._records[layout] = struct.pack(f"{len(reaches)}q", *reaches) + slots


def _row(parameters: Parameters, position: int) -> list[int] | None:
    parameter: Buffer | Var = parameters.declared[position]
    dtype = dtypes.element(parameter.dtype)
    if isinstance(parameter, Buffer):
        is_written, words = position in parameters.signature.written, 2 * len(full_shape(parameter))
        item = numpy_dtype(dtype)
        return [_ARRAY, position, words, is_written, id(item), dlpack.type_word(dtype), item.itemsize, 0, 0]
    if parameter.dtype in ("bool", *dtypes.INTEGERS):
        least, most = dtypes.integer_range(dtype)
        return [_INTEGER, position, parameter in parameters.sizes, 0, 0, 0, 0, least, min(most, (1 << 63) - 1)]
    return [_FLOATS[dtype], position, 0, 0, 0, 0, 0, 0, 0] if parameter.dtype in _FLOATS else None


@cache
def welcome_torch(torch: Any) -> None:
    """Let native code read PyTorch's tensors, if this version has DLPack's C functions."""
    if function := dlpack.describing_function(torch.Tensor):
        objects = [torch.Tensor, torch.nn.Parameter, torch.autograd.graph.increment_version, "is_neg", "requires_grad"]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
        _torch[2:] = [function, *map(id, objects[2:])]
        _torch[:2] = list(map(id, objects[:2]))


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
