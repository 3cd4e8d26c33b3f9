"""The names of `T` that make opaque calls: to C, to LLVM, to a target's instructions, and within a module."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.ir import dtypes, formulas, ops, promotion
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, IntImm, PrimExpr, StringImm

EXTERN_CALLS = ("call_extern", "call_pure_extern")
LLVM_CALLS = ("call_llvm_intrin", "call_llvm_pure_intrin")
_TYPED = """
    ptx_mma ptx_mma_sp ptx_ldmatrix ptx_cp_async ptx_cp_async_bulk ptx_ldg32 mma_store mma_fill
    vectorlow vectorhigh vectorcombine get_active_lane_mask
"""
_HANDLES = """
    tvm_load_matrix_sync tvm_store_matrix_sync tvm_mma_sync tvm_bmma_sync tvm_fill_fragment tvm_thread_allreduce
    tvm_stack_alloca tvm_stack_make_shape tvm_stack_make_array tvm_tuple tvm_throw_last_error
    make_filled_simdgroup_matrix simdgroup_load simdgroup_store simdgroup_multiply_accumulate
"""
_INTEGERS = """
    call_packed call_cpacked call_packed_lowered call_cpacked_lowered tvm_storage_sync tvm_struct_set tvm_check_return
    undef vscale
"""
_VOIDS = """
    ptx_commit_group ptx_wait_group ptx_cp_async_barrier ptx_init_barrier_thread_count ptx_arrive_barrier
    ptx_arrive_barrier_expect_tx ptx_wait_barrier create_barriers
"""
# The type of each call's result; None where the script gives it, as the first argument or as `dtype=`.
RESULT_TYPES: dict[str, str | None] = {
    **dict.fromkeys(_TYPED.split()),
    **dict.fromkeys(_HANDLES.split(), "handle"),
    **dict.fromkeys(_INTEGERS.split(), "int32"),
    **dict.fromkeys(_VOIDS.split(), "void"),
    "tvm_warp_activemask": "uint32",
    "assume": "bool",
    "isnullptr": "bool",
}
_WARP_SHUFFLES = ("tvm_warp_shuffle", "tvm_warp_shuffle_up", "tvm_warp_shuffle_down")


def _arguments(values: Sequence[Any]) -> tuple[PrimExpr, ...]:
    return tuple(value.data if isinstance(value, Buffer) else ops.convert(value) for value in values)


def _split_type(name: str, arguments: Sequence[Any], dtype: str | None) -> tuple[str, Sequence[Any]]:
    if dtype is not None:
        return dtypes.normalize(dtype), arguments
    if not arguments or isinstance(arguments[0], PrimExpr | Buffer | int | float):
        raise TypeError(f'T.{name} needs the type of its result first, as in T.{name}("int32", ...)')
    return dtypes.normalize(arguments[0]), arguments[1:]


def _target_call(name: str) -> Callable[..., PrimExpr]:
    def call(*arguments: Any, dtype: str | None = None) -> PrimExpr:
        result, rest = _split_type(name, arguments, RESULT_TYPES[name] or dtype)
        return Call(result, name, _arguments(rest))

    return call


def _warp_shuffle(name: str) -> Callable[..., PrimExpr]:
    def call(mask: Any, value: Any, *rest: Any, dtype: str | None = None) -> PrimExpr:
        return Call(ops.convert(value).dtype, name, _arguments([mask, value, *rest]))

    return call


def _symbol_call(name: str) -> Callable[..., PrimExpr]:
    def call(*arguments: Any, dtype: str | None = None) -> PrimExpr:
        example = "llvm.ctpop" if name in LLVM_CALLS else "function_name"
        usage = TypeError(f'write T.{name}("int32", "{example}", arguments...)')
        try:
            result, rest = _split_type(name, arguments, dtype)
        except TypeError:
            raise usage from None
        if not rest or not isinstance(rest[0], str | StringImm):
            raise usage
        symbol, *operands = _arguments([ops.const(x, "float32") if type(x) is float else x for x in rest])
        promotion.note_foreign_call(operands)
        return Call(result, name, (symbol, *operands[name in LLVM_CALLS and starts_with_count(operands) :]))

    call.__doc__ = f'`{name}(dtype, "symbol", arguments...)`'
    return call


def starts_with_count(operands: Sequence[PrimExpr]) -> bool:
    """Older scripts start an LLVM intrinsic's arguments with how many of them settle its overload."""
    first = operands[0] if operands else None
    return isinstance(first, IntImm) and first.dtype == "uint32" and first.value < len(operands)


def llvm_lookup_intrinsic_id(name: str) -> PrimExpr:
    """An intrinsic is known by its name, since LLVM's numbers change with each release."""
    if not isinstance(name, str) or not name.startswith("llvm."):
        raise ValueError('the name of an LLVM intrinsic is text that starts with "llvm."')
    return StringImm(name)


def call_intrin(*arguments: Any, dtype: str | None = None) -> PrimExpr:
    """`call_intrin(dtype, "tir.name", arguments...)` calls any operation by its name."""
    result, rest = _split_type("call_intrin", arguments, dtype)
    if not rest or not isinstance(rest[0], str):
        raise TypeError('write T.call_intrin("float32", "tir.exp", arguments...)')
    name, operands = rest[0].removeprefix("tirx.").removeprefix("tir."), _arguments(rest[1:])
    if name in ops.INTRINSICS:
        return ops.cast(ops.intrinsic(name, *operands), result)
    if name in ("fma", "q_multiply_shift", "q_multiply_shift_per_axis"):
        return ops.cast(getattr(formulas, name)(*operands), result)
    if name == "if_then_else":
        return ops.cast(ops.if_then_else(*operands), result)
    if name == "reinterpret":
        return ops.reinterpret(result, *operands)
    if name in (*EXTERN_CALLS, *LLVM_CALLS, "address_of", "dp4a", "tvm_access_ptr"):
        return CALLS[name](*operands, dtype=result)
    if name in ("call_function", "comm_reducer", "index_map", "lambda_parameter", "shuffle", "ret"):
        raise ValueError(f"{name} has a form of its own, and cannot be called by name")
    return Call(result, name, operands)


def address_of(element: Any, dtype: str = "handle") -> PrimExpr:
    """A pointer to a buffer's element."""
    if isinstance(element, Buffer):
        element = element[(0,) * len(element.shape)]
    if not isinstance(element, BufferLoad):
        raise TypeError("T.address_of takes an element, such as A[0]")
    return Call("handle", "address_of", (element,))


def tvm_access_ptr(ptype: Any, data: Any, offset: Any, extent: Any, rw_mask: Any, dtype: str = "handle") -> PrimExpr:
    """What `buffer.access_ptr` stands for."""
    element = type_annotation(ptype) if isinstance(ptype, str) else ptype
    return Call("handle", "tvm_access_ptr", _arguments([element, data, offset, extent, rw_mask]))


def type_annotation(dtype: str) -> PrimExpr:
    return Call(dtype, "type_annotation", ())


def ret(val: Any = None, dtype: str | None = None) -> PrimExpr:
    return Call("void", "ret", () if val is None else (ops.convert(val),))


def shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> PrimExpr:
    """The lanes at `indices` of all the vectors in a row. The call's first argument counts the vectors."""
    if not (isinstance(vectors, tuple | list) and isinstance(indices, tuple | list) and vectors):
        raise TypeError("write T.Shuffle([vectors...], [lanes...])")
    dtype = dtypes.vector(ops.convert(vectors[0]).dtype, len(indices))
    return Call(
        dtype, "shuffle", (*_arguments([len(vectors), *vectors]), *[ops.integer(index, "a lane") for index in indices])
    )


def dp4a(vec1: Any, vec2: Any, acc: Any = 0, dtype: str | None = None) -> PrimExpr:
    """Each lane of `acc` plus the dot product of four bytes of `vec1` with the same four of `vec2`."""
    a, b = _arguments([vec1, vec2])
    count = dtypes.lanes(a.dtype)
    if count % 4 or not {a.dtype, b.dtype} <= {dtypes.vector("int8", count), dtypes.vector("uint8", count)}:
        raise TypeError(f"T.dp4a takes two vectors of as many groups of four bytes, not {a.dtype} and {b.dtype}")
    result = dtypes.vector("int32", count // 4)
    return Call(result, "dp4a", (a, b, ops.cast(acc, result)))


def lambda_parameter(position: int, dtype: str) -> PrimExpr:
    """Parameters are told apart by position, so that two lambdas of one form are one expression."""
    return Call(dtype, "lambda_parameter", (ops.const(position),))


def _applied(function: Callable[..., Any], types: Sequence[str]) -> tuple[PrimExpr, ...]:
    results = function(*[lambda_parameter(n, dtype) for n, dtype in enumerate(types)])
    return _arguments(results if isinstance(results, tuple | list) else [results])


def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> PrimExpr:
    """A reduction's combiner and identity, for `T.attr`. The call holds the results, then the identities."""
    identities = _arguments(identity)
    results = _applied(combiner, [value.dtype for value in identities] * 2)
    if len(results) != len(identities):
        raise ValueError(f"the combiner gives {len(results)} value(s), but there are {len(identities)} identities")
    return Call("handle", "comm_reducer", (*results, *identities))


def index_map(mapping: Callable[..., Any], *, inverse_index_map: Any = None, index_dtype: str = "int32") -> PrimExpr:
    """A map of indices, for an annotation. The call holds the number of parameters, then the results."""
    count = len(inspect.signature(mapping).parameters)
    return Call("handle", "index_map", (ops.const(count), *_applied(mapping, ["int32"] * count)))


def _with_digits(value: Any) -> Any:
    """The callee's parameter may be float64."""
    return ops.const(value, "float64") if type(value) is float and dtypes.round_to(value, "float32") != value else value


@dataclass(frozen=True)
class ModuleName:
    """`Module` inside its own functions. `functions` is None where the module is not in sight."""

    functions: Collection[str] | None = None

    def function(self, name: str) -> Callable[..., PrimExpr]:
        if self.functions is not None and name not in self.functions:
            raise ValueError(f"the module has no function {name!r}; it has {', '.join(sorted(self.functions)):.200}")

        def call(*arguments: Any) -> PrimExpr:
            for buffer in arguments:
                if isinstance(buffer, Buffer) and (buffer.strides or ops.as_int(buffer.elem_offset) != 0):
                    raise ValueError(f"{buffer.name} has strides or an offset; pass {buffer.name}.data, and them too")
            return Call("void", "call_function", (StringImm(name), *_arguments([*map(_with_digits, arguments)])))

        return call


CALLS: dict[str, Callable[..., PrimExpr]] = {
    **{name: _target_call(name) for name in RESULT_TYPES},
    **{name: _warp_shuffle(name) for name in _WARP_SHUFFLES},
    **{name: _symbol_call(name) for name in (*EXTERN_CALLS, *LLVM_CALLS)},
    **{f.__name__: f for f in (address_of, call_intrin, dp4a, llvm_lookup_intrinsic_id, ret, tvm_access_ptr)},
    "type_annotation": type_annotation,
}
CALLS |= {f"tvm_{name}": function for name, function in CALLS.items() if "packed" in name}
