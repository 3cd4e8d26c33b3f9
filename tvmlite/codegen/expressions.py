"""Expressions as instructions.

Inside a vectorized loop, the loop's variable is a vector, and so is whatever depends on it; the rest stays
scalar. A mask tells which lanes are running.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer
from tvmlite.codegen import arithmetic, memory
from tvmlite.codegen.builder import Function, Value, constant, llvm_type, vector_of
from tvmlite.codegen.calls import opaque_call
from tvmlite.error import BuildError
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as e
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.stmt import For
from tvmlite.ir.traversal import loads_in, subexpressions
from tvmlite.lowering.tiles import vector_width


class StackBuffer(NamedTuple):
    dtype: str
    length: int  # in elements, with padding
    in_use: frozenset[int] | None  # the offsets that anything touches, where that is known


@dataclass(frozen=True, eq=False)
class Scope:
    """The point of a function at which instructions are being written."""

    f: Function
    known: Analyzer
    values: dict[e.Var, Value] = field(default_factory=dict)  # an int32 loop's variable may be held as int64
    on_stack: dict[e.Var, StackBuffer] = field(default_factory=dict)
    lane: e.Var | None = None
    width: int = 1
    varying: frozenset[e.Var] = frozenset()
    mask: Value | None = None
    steady_lanes: int | None = None  # set while the mask is just these first lanes
    target: e.BufferLoad | None = None  # the element whose new value is being computed
    computed: dict[e.PrimExpr, Value] = field(default_factory=dict)  # good until the next store or branch

    def changed(self, **changes: object) -> Scope:
        return replace(self, computed={}, **changes)  # type: ignore[arg-type]

    def binding(self, var: e.Var, value: Value, known: Analyzer | None = None) -> Scope:
        varying = self.varying | {var} if value.lanes > dtypes.lanes(var.dtype) else self.varying
        return self.changed(values={**self.values, var: value}, varying=varying, known=known or self.known)

    def in_lanes(self, loop: For) -> Scope:
        """Inside a vectorized loop. Vectors have a power of two of lanes; those beyond the loop's extent idle."""
        extent = ops.as_int(loop.extent) or 1
        width = vector_width(extent)
        mask = None if width == extent else vector_of([int(n < extent) for n in range(width)], "bool")
        lanes = self.changed(lane=loop.loop_var, width=width, mask=mask, steady_lanes=extent)
        return lanes.binding(loop.loop_var, vector_of(range(width), loop.loop_var.dtype), self.known.inside(loop))

    def masked(self, test: Value) -> Scope:
        test = self.f.splat(test, self.width)
        mask = test if self.mask is None else self.f.select(self.mask, test, constant(0, test.dtype))
        return self.changed(mask=mask, steady_lanes=None)

    def is_varying(self, expr: e.PrimExpr) -> bool:
        return not self.varying.isdisjoint(expr.vars)

    def any_lane(self) -> Value:
        assert self.mask is not None
        return self.f.call("bool", f"llvm.vector.reduce.or.v{self.width}i1", self.mask)

    def value(self, expr: e.PrimExpr) -> Value:
        if (value := self.computed.get(expr)) is None:
            effects, value = self.f.effects, self._value(expr)
            if self.f.effects != effects:  # it must happen again next time, and may have changed memory
                self.computed.clear()
            elif not (isinstance(expr, e.Call) and expr.is_opaque):
                self.computed[expr] = value
        return value

    __call__ = value  # not for recursion: on Python 3.12, calls of an object nest only some hundreds deep

    def settled(self, expr: e.PrimExpr) -> Value:
        """A value to branch on or to name. LLVM takes what was never written on the stack as undef."""
        value = self.value(expr)
        may_be_undef = self.on_stack and any(load.buffer.data in self.on_stack for load in loads_in(expr))
        return self.f.frozen(value) if may_be_undef else value

    def matched(self, exprs: Sequence[e.PrimExpr]) -> list[Value]:
        values = [self.value(expr) for expr in exprs]
        lanes = max(value.lanes for value in values)
        return [self.f.splat(value, lanes) for value in values]

    def _value(self, expr: e.PrimExpr) -> Value:
        f = self.f
        match expr:
            case e.Var():
                return arithmetic.cast(f, self.values[expr], dtypes.element(expr.dtype))
            case e.IntImm() | e.FloatImm():
                return constant(expr.value, expr.dtype)
            case e.BufferLoad():
                value, stack = self._load(expr), self.on_stack.get(expr.buffer.data)
                return arithmetic.retyped(f, value) if stack and stack.dtype != expr.buffer.dtype else value
            case e.Cast():
                source = self.values[expr.value] if isinstance(expr.value, e.Var) else self.value(expr.value)
                return arithmetic.cast(f, source, dtypes.element(expr.dtype))
            case e.And() | e.Or() if not expr.b.is_pure:
                decided = ops.const(isinstance(expr, e.Or), expr.dtype)
                return self._choice(expr.a, *((expr.b, decided) if isinstance(expr, e.And) else (decided, expr.b)))
            case e.BinaryOp():
                return (
                    self._fused(expr)
                    or self._by_constant(expr)
                    or arithmetic.binary(f, type(expr), *self.matched(expr.operands))
                )
            case e.Not():
                return f.binary("xor", self.value(expr.a), 1)
            case e.Select():
                return f.select(*self.matched(expr.operands))
            case e.Broadcast():
                return f.splat(self.value(expr.value), expr.lanes)
            case e.Ramp():
                steps = f.binary(
                    "mul", f.splat(self.value(expr.stride), expr.lanes), vector_of(range(expr.lanes), expr.base.dtype)
                )
                return f.binary("add", f.splat(self.value(expr.base), expr.lanes), steps)
            case e.StringImm():
                return f.module.string(expr.value)
        assert isinstance(expr, e.Call)
        return self._call(expr)

    def _call(self, call: e.Call) -> Value:
        match call.op, call.args:
            case "if_then_else", (test, a, b):
                return self._choice(test, a, b)
            case "vscale", ():
                return constant(ops.VSCALES[0], call.dtype)
            case "reinterpret", (operand,):
                value = self.value(operand)
                dtype = dtypes.vector(call.dtype, self.width) if self.is_varying(operand) else call.dtype
                opcode = "ptrtoint" if value.dtype == "handle" else "inttoptr" if dtype == "handle" else "bitcast"
                return arithmetic.retyped(self.f, self.f.convert(opcode, value, dtype))
            case "address_of", (e.BufferLoad(buffer=buffer, indices=(offset,)),):
                return self.address(buffer, offset.base if isinstance(offset, e.Ramp) else offset).pointer
            case "tvm_access_ptr", (element, data, offset, *_):
                return memory.element_pointer(
                    self.f, self.value(data), element.dtype, self.value(ops.cast(offset, "int64"))
                )
        if call.is_opaque:
            return opaque_call(self.f, call, self)
        return arithmetic.intrinsic(self.f, call.op, self.matched(call.args))

    def _fused(self, expr: e.BinaryOp) -> Value | None:
        """`a * b + c` with one rounding, where the CPU has that, and if `c` is a running sum or a constant addend.

        Anything else may be the same product, rounded, as when two stages of `sqrt(P - Q)` were inlined.
        """
        if not isinstance(expr, e.Add | e.Sub) or dtypes.element(expr.dtype) not in ("float32", "float64"):
            return None
        product, other = (expr.b, expr.a) if isinstance(expr.b, e.Mul) else (expr.a, expr.b)
        is_running = other is self.target or (isinstance(expr, e.Add) and isinstance(other, e.Add | e.Sub | e.FloatImm))
        if not (isinstance(product, e.Mul) and is_running):
            return None
        a, b, c = self.matched([product.a, product.b, other])
        if isinstance(expr, e.Sub) and product is expr.b:
            a = self.f.emit(a.dtype, f"fneg {a}")
        elif isinstance(expr, e.Sub):
            c = self.f.emit(c.dtype, f"fneg {c}")
        return self.f.intrinsic("fmuladd", a, b, c)

    def _by_constant(self, expr: e.BinaryOp) -> Value | None:
        """Rounding down is free for a power of two, or for a dividend that is never negative."""
        divisor = ops.as_int(expr.b) or 0
        if not isinstance(expr, e.FloorDiv | e.FloorMod) or divisor <= 0 or expr.dtype not in INDEX_TYPES:
            return None
        is_quotient = isinstance(expr, e.FloorDiv)
        if divisor.bit_count() == 1:
            return (
                self.f.binary("ashr", self.value(expr.a), divisor.bit_length() - 1)
                if is_quotient
                else self.f.binary("and", self.value(expr.a), divisor - 1)
            )
        low, high = self.known.bounds_of(expr.a) if expr.a.is_pure else (-1, 0)
        return (
            self.f.binary("udiv" if is_quotient else "urem", self.value(expr.a), divisor)
            if low >= 0 and math.isfinite(high)
            else None
        )

    def _choice(self, test: e.PrimExpr, a: e.PrimExpr, b: e.PrimExpr) -> Value:
        """Only the chosen side may touch memory."""
        f, condition = self.f, self.settled(test)
        lanes = self.width if any(map(self.is_varying, (test, a, b))) else dtypes.lanes(a.dtype)
        if all(side.is_pure or self._is_loaded(side) for side in (a, b)):
            first, second = self.value(a), self.value(b)
            widest = max(condition.lanes, first.lanes, second.lanes)
            return f.select(*[f.splat(value, widest) for value in (condition, first, second)])
        if condition.lanes > 1:
            lanewise = self.changed(width=condition.lanes)
            masks = condition, f.binary("xor", condition, 1)
            taken, other = (replace(lanewise.masked(mask), computed=dict(self.computed)) for mask in masks)
            return f.select(condition, f.splat(taken.value(a), lanes), f.splat(other.value(b), lanes))
        return self._branch(
            condition, lambda: f.splat(self._copy().value(a), lanes), lambda: f.splat(self._copy().value(b), lanes)
        )

    def _is_loaded(self, expr: e.PrimExpr) -> bool:
        """Whether all that `expr` reads has been read already."""
        reads = [
            part
            for part in subexpressions(expr)
            if isinstance(part, e.BufferLoad) or (isinstance(part, e.Call) and part.is_opaque)
        ]
        return all(part in self.computed for part in reads)

    def _copy(self) -> Scope:
        return replace(self, computed=dict(self.computed))

    def _branch(self, test: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        f = self.f
        labels, after, arrivals = (f.fresh("then"), f.fresh("else")), f.fresh("after"), []
        f.do(f"br {test}, label %{labels[0]}, label %{labels[1]}")
        for label, side in zip(labels, (then, otherwise), strict=True):
            f.start(label)
            value = side()
            arrivals.append(f"[{value.name}, %{f.block}]")
            f.do(f"br label %{after}")
        f.start(after)
        return f.emit(value.dtype, f"phi {llvm_type(value.dtype)} {', '.join(arrivals)}")

    def _load(self, load: e.BufferLoad) -> Value:
        address = self.address(load.buffer, load.indices[0])
        if self.mask is None or address.lanes == self.width:
            return memory.load(self.f, address, self.mask)
        if address.is_ours:
            return memory.load(self.f, address, None)
        return self._branch(
            self.any_lane(), lambda: memory.load(self.f, address, None), lambda: constant(0, load.dtype)
        )

    def address(self, buffer: Buffer, offset: e.PrimExpr) -> memory.Address:
        stride: int | None
        first, stride, lanes = offset, 1, 1
        if isinstance(offset, e.Ramp):
            first, stride, lanes = (
                (offset.base, int(offset.stride), offset.lanes)
                if isinstance(offset.stride, e.IntImm)
                else (offset, None, offset.lanes)
            )
        elif dtypes.lanes(offset.dtype) > 1:
            stride, lanes = None, dtypes.lanes(offset.dtype)
        elif self.is_varying(offset):
            moving, rest = self.known.exact(offset).varying(self.varying)
            is_linear = moving.terms.keys() <= {self.lane}
            first, stride, lanes = (
                self.known.build(rest, "int64") if is_linear else offset,
                sum(moving.terms.values()) if is_linear else None,
                self.width,
            )
        if lanes > 1 and dtypes.lanes(buffer.dtype) > 1 and stride != 1:
            raise BuildError(f"{buffer.name} holds vectors, so a vector index into it must be contiguous")
        pointer = memory.element_pointer(self.f, self.values[buffer.data], buffer.dtype, self.value(first))
        address = memory.Address(pointer, dtypes.vector(buffer.dtype, lanes * dtypes.lanes(buffer.dtype)), stride)
        start, stack = ops.as_int(first), self.on_stack.get(buffer.data)
        if stack is None or stack.dtype != buffer.dtype or start is None or stride is None:
            return address
        offsets = [start + stride * lane for lane in range(lanes)]
        is_ours = all(0 <= offset < stack.length for offset in offsets)
        is_known = is_ours and stack.in_use is not None and self.steady_lanes is not None
        is_spare = is_known and not any(offset in (stack.in_use or ()) for offset in offsets[self.steady_lanes :])
        return replace(address, is_ours=is_ours, idle_lanes_are_spare=is_spare)
