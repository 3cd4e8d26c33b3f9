"""Taking factors out of an expression, by the algebra of real numbers. `exp(a - b)` counts as `exp(a) / exp(b)`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Add, Call, Cast, Div, FloatImm, IntImm, Mul, PrimExpr, Sub
from tvmlite.ir.traversal import rebuilt

Mentions = Callable[[PrimExpr], bool]
Powers = Mapping[PrimExpr, int]
Addend = tuple[int, PrimExpr]  # with its sign


class Product(NamedTuple):
    """`rest` times each factor to its power."""

    rest: PrimExpr
    powers: Powers


def is_exponential(expr: PrimExpr) -> bool:
    return isinstance(expr, Call) and expr.op in ("exp", "exp2", "exp10")


def is_widening(expr: PrimExpr) -> bool:
    """Whether this is a cast that changes no number."""
    if not isinstance(expr, Cast) or dtypes.lanes(expr.dtype) > 1:
        return False
    source, target = expr.value.dtype, expr.dtype
    if dtypes.is_integer(source) and dtypes.is_integer(target):
        (low, high), (least, most) = dtypes.integer_range(source), dtypes.integer_range(target)
        return least <= low and high <= most
    return dtypes.is_float(source) and dtypes.is_float(target) and dtypes.bits(source) < dtypes.bits(target)


def addends(expr: PrimExpr, mentions: Mentions) -> list[Addend]:
    """The parts of a sum, with scalings multiplied in. A part that mentions nothing stays whole."""
    if mentions(expr):
        match expr:
            case Add() | Sub():
                flip = 1 if isinstance(expr, Add) else -1
                return [*addends(expr.a, mentions), *[(s * flip, e) for s, e in addends(expr.b, mentions)]]
            case Cast() if dtypes.is_float(expr.dtype) and is_widening(expr):
                return [(sign, Cast(expr.dtype, part)) for sign, part in addends(expr.value, mentions)]
            case Mul(b=FloatImm(value=-1)):
                return [(-sign, part) for sign, part in addends(expr.a, mentions)]
            case Mul() | Div() if not mentions(expr.b):
                return [(sign, type(expr)(part, expr.b)) for sign, part in addends(expr.a, mentions)]
            case Mul() if not mentions(expr.a):
                return [(sign, Mul(expr.a, part)) for sign, part in addends(expr.b, mentions)]
    return [(1, expr)]


def total(parts: Iterable[Addend]) -> PrimExpr:
    (sign, result), *others = parts
    result = result if sign > 0 else ops.negate(result)
    for sign, part in others:
        result = Add(result, part) if sign > 0 else Sub(result, part)
    return result


def factored(expr: PrimExpr, mentions: Mentions) -> Product:
    """`expr` with all that it mentions in factors, each as small as it can be."""
    one = ops.const(1, expr.dtype)
    if not mentions(expr):
        return Product(expr, {})
    if isinstance(expr, Mul) or (isinstance(expr, Div) and dtypes.is_float(expr.dtype)):
        a, b = factored(expr.a, mentions), factored(expr.b, mentions)
        rest = a.rest if b.rest is one else b.rest if a.rest is one and isinstance(expr, Mul) else None
        powers = _joined([(1, a.powers), (1 if isinstance(expr, Mul) else -1, b.powers)])
        return Product(type(expr)(a.rest, b.rest) if rest is None else rest, powers)
    if is_exponential(expr):
        parts = addends(expr.operands[0], mentions)
        others = [part for part in parts if not mentions(part[1])]
        powers = _joined((sign, {expr.with_operands([part]): 1}) for sign, part in parts if mentions(part))
        return Product(expr.with_operands([total(others)]) if others else one, powers)
    tests = int(expr.is_choice)
    is_float_cast = isinstance(expr, Cast) and all(dtypes.is_float(e.dtype) for e in (expr, expr.value))
    if isinstance(expr, Add | Sub) or is_float_cast or (tests and not mentions(expr.operands[0])):
        sides = [factored(side, mentions) for side in expr.operands[tests:]]
        common = [
            side.powers for side in sides if not (isinstance(side.rest, FloatImm | IntImm) and not side.rest.value)
        ]
        if common and all(powers == common[0] for powers in common):
            return Product(rebuilt(expr, [*expr.operands[:tests], *[side.rest for side in sides]]), common[0])
    return Product(one, {expr: 1})


def _joined(parts: Iterable[tuple[int, Powers]]) -> Powers:
    found: dict[PrimExpr, int] = {}
    for sign, powers in parts:
        for factor, power in powers.items():
            found[factor] = found.get(factor, 0) + sign * power
    return {factor: power for factor, power in found.items() if power}


def multiplied(value: PrimExpr, powers: Powers) -> PrimExpr:
    for factor, power in powers.items():
        for _ in range(abs(power)):
            value = (Mul if power > 0 else Div)(value, ops.cast(factor, value.dtype))
    return value


def without_round_trip(expr: PrimExpr) -> PrimExpr:
    """A value, in place of what it becomes in a wider type, or as other bits, and is then turned back into."""
    if isinstance(expr, Cast) and is_widening(inner := expr.value) and inner.operands[0].dtype == expr.dtype:
        return without_round_trip(inner.operands[0]) if dtypes.is_integer(expr.dtype) else expr
    if isinstance(expr, Call) and expr.op == "reinterpret":
        inner = without_round_trip(expr.args[0])
        if isinstance(inner, Call) and inner.op == "reinterpret" and inner.args[0].dtype == expr.dtype:
            return inner.args[0]
    return expr
