"""Taking fused loops apart again, for the exact check.

`f // n` is not affine if n is symbolic, and costs isl dearly if it is not. Over two loops it is a plain variable.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from tvmlite.analysis.context import function_context
from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import cofactor
from tvmlite.ir import ops
from tvmlite.ir.expr import FloorDiv, FloorMod, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import For, Stmt, nest, serial
from tvmlite.ir.traversal import Rewriter, all_expressions, walk, with_children

_MAX_CUTS = 32


def unfused(before: PrimFunc, after: PrimFunc, memories: Set[Var]) -> tuple[PrimFunc, PrimFunc]:
    """Both functions, with the loops around `memories` taken apart alike. The iterations keep their order."""
    known = function_context(before).outermost
    for _ in range(_MAX_CUTS):
        if (cut := next(_cuts([before.body, after.body], memories, known), None)) is None:
            break
        before, after = (func.with_body(_taken_apart(func.body, *cut, known)) for func in (before, after))
    return before, after


def _cuts(bodies: Sequence[Stmt], memories: Set[Var], known: Analyzer) -> Iterator[tuple[Var, For, For]]:
    """A loop variable that is divided by a factor of its extent, and the two loops that it stands for."""
    versions: dict[Var, list[For]] = {}
    for loop in [loop for body in bodies for loop in walk(body) if isinstance(loop, For)]:
        versions.setdefault(loop.loop_var, []).append(loop)
    divisions = [part for body in bodies for part in all_expressions(body) if isinstance(part, FloorDiv | FloorMod)]
    for var, size in dict.fromkeys((part.a, part.b) for part in divisions):
        if not isinstance(var, Var) or all(memories.isdisjoint(touched(loop).all) for loop in versions.get(var, ())):
            continue
        extent = versions[var][0].extent
        if all(ops.as_int(loop.min) == 0 and loop.extent is extent for loop in versions[var]) and (
            (count := cofactor(extent, size, known)) is not None
        ):
            high, low = Var(str(var // size), var.dtype), Var(str(var % size), var.dtype)
            yield var, serial(high, count), serial(low, size)


def _taken_apart(stmt: Stmt, var: Var, outer: For, inner: For, known: Analyzer) -> Stmt:
    if isinstance(stmt, For) and stmt.loop_var is var:
        digits = _Digits(var, outer.loop_var * inner.extent + inner.loop_var, known.inside(outer, inner))
        return nest([outer, inner], digits.stmt(stmt.body))
    return with_children(stmt, [_taken_apart(child, var, outer, inner, known) for child in stmt.children])


class _Digits(Rewriter):
    def __init__(self, var: Var, value: PrimExpr, known: Analyzer) -> None:
        super().__init__({var: value})
        self.var, self.known = var, known

    def compound(self, expr: PrimExpr) -> PrimExpr:
        new = super().compound(expr)
        return self.known.simplify(new) if isinstance(expr, FloorDiv | FloorMod) and self.var in expr.vars else new
