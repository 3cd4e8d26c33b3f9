"""Undoing fuses. Over one loop, `f // n` costs isl dearly, or is not affine at all; over two it is a variable."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.expr import LT, FloorDiv, FloorMod, PrimExpr, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import For, serial
from tvmlite.ir.traversal import Rewriter, updated

_PATIENCE = 4  # steps that remove no division; a join and a cut may undo each other


class Nest(NamedTuple):
    """Some expressions, at each iteration of `loops` where the guards hold."""

    loops: tuple[For, ...]
    guards: tuple[PrimExpr, ...]
    exprs: tuple[PrimExpr, ...]


class _Step(NamedTuple):
    """Other loops for `old`, and the old variables in terms of the new. A new loop has the uid of the first old one."""

    old: tuple[For, ...]
    new: tuple[For, ...]
    values: dict[Var, PrimExpr]


def unfused(
    nests: Sequence[Nest], known: Analyzer, *, in_any_order: bool = False, walls: Set[object] = frozenset()
) -> Sequence[Nest]:
    """The same iterations, with as few divisions as cutting the loops anew can leave.

    Nests that share a loop go on sharing it, and the iterations keep their order unless they may run `in_any_order`.
    No loop is joined to one that is among the `walls`, by its uid.
    """
    best, fewest, patience = nests, _count_divisions(nests), _PATIENCE
    while patience and fewest:
        steps = itertools.chain(_joins(nests, in_any_order, walls), _cuts(nests, known), _trims(nests, known))
        if (step := next(steps, None)) is None:
            break
        is_trim, patience = nests is best and not step.values, patience - 1
        nests = [_after(step, nest, known) for nest in nests]
        if (count := _count_divisions(nests)) < fewest or is_trim:
            best, fewest, patience = nests, count, _PATIENCE
    return best


def _count_divisions(nests: Sequence[Nest]) -> int:
    return sum(len(set(_divisions_in(nest))) for nest in nests)


@cached_on_node
def _divisions(expr: PrimExpr) -> tuple[FloorDiv | FloorMod, ...]:
    inner = [part for operand in expr.operands for part in _divisions(operand)]
    return tuple(dict.fromkeys([*inner, expr] if isinstance(expr, FloorDiv | FloorMod) and expr.a.vars else inner))


def _divisions_in(nest: Nest) -> list[FloorDiv | FloorMod]:
    return [part for expr in (*nest.exprs, *nest.guards) for part in _divisions(expr)]


def _position(loop: For, nest: Nest) -> int | None:
    found = (n for n, own in enumerate(nest.loops) if own.loop_var is loop.loop_var and own.uid is loop.uid)
    return next((n for n in found if nest.loops[n].extent is loop.extent and nest.loops[n].min is loop.min), None)


def _is_plain(loop: For) -> bool:
    return ops.as_int(loop.min) == 0 and loop.extent.is_pure


def _joins(nests: Sequence[Nest], in_any_order: bool, walls: Set[object]) -> Iterator[_Step]:
    """Two loops that are divided as one number, as when a fused loop was split, become one."""
    for nest in nests:
        sums = [Analyzer().exact(part.a).terms for part in _divisions_in(nest) if len(part.a.vars) > 1]
        pairs = itertools.permutations(nest.loops, 2) if in_any_order else itertools.pairwise(nest.loops)
        for high, low in pairs if sums else ():
            a, b, size = high.loop_var, low.loop_var, ops.as_int(low.extent) or 0
            if (
                any(b in terms and terms.get(a) == terms[b] * size for terms in sums)
                and all(map(_is_plain, (high, low)))
                and high.uid not in walls
                and all(_holds_as_one(high, low, other, in_any_order) for other in nests)
            ):
                both = updated(serial(Var(f"{a.name}_{b.name}", a.dtype), high.extent * size), uid=high.uid)
                yield _Step((high, low), (both,), {a: both.loop_var // size, b: both.loop_var % size})


def _holds_as_one(high: For, low: For, nest: Nest, in_any_order: bool) -> bool:
    outer, inner = _position(high, nest), _position(low, nest)
    if outer is None or inner is None:
        return outer is inner
    ends = frozenset().union(*[loop.min.vars | loop.extent.vars for loop in nest.loops])
    return inner == outer + 1 or (in_any_order and ends.isdisjoint(loop.loop_var for loop in nest.loops))


def _cuts(nests: Sequence[Nest], known: Analyzer) -> Iterator[_Step]:
    """A loop that is divided by a factor of its extent becomes one over the quotient and one over the remainder."""
    for nest in nests:
        for part in _divisions_in(nest):
            terms = {part.a: 1} if isinstance(part.a, Var) else Analyzer().exact(part.a).terms
            for loop in [loop for loop in nest.loops if terms.get(loop.loop_var) == 1 and _is_plain(loop)]:
                if (count := _cofactor(loop.extent, part.b, known)) is not None:
                    var = loop.loop_var
                    high, low = (
                        updated(serial(var.fresh(f"_{n}"), extent), uid=loop.uid)
                        for n, extent in enumerate((count, part.b))
                    )
                    yield _Step((loop,), (high, low), {var: high.loop_var * low.extent + low.loop_var})


def _cofactor(extent: PrimExpr, size: PrimExpr, known: Analyzer) -> PrimExpr | None:
    """What `size` must be multiplied by to give `extent`, if both are proper factors."""
    if not size.is_pure or not size.vars <= extent.vars or ops.as_int(size) in (0, 1):
        return None
    count = known.assuming(size > 0).simplify(extent // size)
    is_exact = known.can_prove(size >= 0) and known.can_prove_equal(count * size, extent)
    return count if is_exact and ops.as_int(count) not in (0, 1) else None


def _trims(nests: Sequence[Nest], known: Analyzer) -> Iterator[_Step]:
    """A loop loses the last iterations, which a guard keeps all its statements from."""
    for nest in nests:
        variables = {loop.loop_var for loop in nest.loops}
        for guard in [g for g in nest.guards if isinstance(g, LT) and g.is_pure and g.b.vars.isdisjoint(variables)]:
            for loop in [loop for loop in nest.loops if loop.loop_var is guard.a and _is_plain(loop)]:
                if (
                    guard.b is not loop.extent
                    and all(guard in set(other.guards) for other in nests if _position(loop, other) is not None)
                    and known.can_prove(guard.b <= loop.extent)
                ):
                    yield _Step((loop,), (updated(loop, extent=guard.b),), {})


def _after(step: _Step, nest: Nest, known: Analyzer) -> Nest:
    positions = [_position(loop, nest) for loop in step.old]
    if None in positions:
        return nest
    loops: list[For] = []
    for n, loop in enumerate(nest.loops):
        if n not in positions:
            rewriter = Rewriter(step.values)
            loops.append(updated(loop, min=rewriter.expr(loop.min), extent=rewriter.expr(loop.extent)))
        loops += step.new if n == positions[0] else ()
    inside = known.inside(*loops)
    tidier = _Tidier(step.values, inside)
    guards = [guard for guard in tidier.exprs(nest.guards) if not inside.can_prove(guard)]
    return Nest(tuple(loops), tuple(guards), tidier.exprs(nest.exprs))


class _Tidier(Rewriter):
    """Substitutes, and simplifies the indices that this changes."""

    def __init__(self, values: dict[Var, PrimExpr], known: Analyzer) -> None:
        super().__init__(values)
        self.known = known

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if expr.vars.isdisjoint(self.variables):
            return expr
        new = super().compound(expr)
        return self.known.simplify(new) if new.is_pure and new.dtype in ("int32", "int64") else new
