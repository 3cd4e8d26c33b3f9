"""Lanes that each add up a few products of narrow integers become one dot-product instruction."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.reductions import accumulation
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, Broadcast, BufferLoad, Call, Cast, Mul, PrimExpr, Ramp
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, For, ForKind, Stmt
from tvmlite.ir.traversal import map_statements
from tvmlite.target import Cpu

FACTOR_TYPES = {2: ("int8", "uint8", "int16"), 4: ("int8", "uint8")}  # by the number of products


def products_per_lane(cpu: Cpu) -> int:
    """How many of them this CPU's best instruction takes. For two, each factor is 16 bits wide."""
    return 4 if not cpu.is_x86 or not cpu.features.isdisjoint({"avx512vnni", "avxvnni"}) else 2


def use_dot_products(func: PrimFunc) -> PrimFunc:
    """The buffers are flat by now."""
    return func.with_body(map_statements(func.body, _as_dot_product))


def _as_dot_product(lanes: Stmt) -> Stmt:
    match lanes:
        case For(kind=ForKind.VECTORIZED, body=For(body=BufferStore() as store) as terms) if (
            store.value.dtype == "int32"
        ):
            found, width, count = accumulation(store), ops.as_int(lanes.extent) or 0, ops.as_int(terms.extent) or 0
        case _:
            return lanes
    is_product = found is not None and found.combiner is Add and isinstance(found.term, Mul)
    if not (found and is_product and count in FACTOR_TYPES and width >= 4 and width.bit_count() == 1):
        return lanes
    moving, start = Analyzer().exact(store.indices[0]).varying({lanes.loop_var, terms.loop_var})
    factors = [_vector_of(factor, lanes, terms, width, count) for factor in found.term.operands]
    if moving.terms != {lanes.loop_var: 1} or ops.as_int(terms.min) != 0 or factors[0] is None or factors[1] is None:
        return lanes
    element = (Ramp(Analyzer().build(start, "int64"), ops.const(1, "int64"), width),)
    total = BufferLoad(store.buffer, element)
    return replace(store, value=Call(total.dtype, "dp4a", (factors[0], factors[1], total)), indices=element)


def _vector_of(factor: PrimExpr, lanes: For, terms: For, width: int, count: int) -> PrimExpr | None:
    """A factor for all lanes and products, if they lie one after another, or if all lanes share them."""
    load = factor.value if isinstance(factor, Cast) else None
    if not isinstance(load, BufferLoad) or load.dtype not in FACTOR_TYPES[count] or not load.indices[0].is_pure:
        return None
    moving, rest = Analyzer().exact(load.indices[0]).varying({lanes.loop_var, terms.loop_var})
    start, one = Analyzer().build(rest, "int64"), ops.const(1, "int64")
    if moving.terms == {lanes.loop_var: count, terms.loop_var: 1}:
        return BufferLoad(load.buffer, (Ramp(start, one, width * count),))
    if moving.terms != {terms.loop_var: 1}:
        return None
    word = ops.reinterpret(f"int{dtypes.bits(load.dtype) * count}", BufferLoad(load.buffer, (Ramp(start, one, count),)))
    return ops.reinterpret(dtypes.vector(load.dtype, width * count), Broadcast(word, width))
