"""The last vector of a row moves back until it is whole, and computes a few elements again instead of masking them.

Masked stores are slow, and a loop that takes several vectors at a time would waste most of them on its last step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tvmlite.analysis.context import function_context
from tvmlite.analysis.memory import hands_out_pointers, touched
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, For, ForKind, IfThenElse, Stmt, guarded, sequence, serial
from tvmlite.ir.traversal import Rewriter, own_expressions, unchanged, with_children
from tvmlite.lowering.simplify import simplified
from tvmlite.target import Cpu


def shift_last_vectors(func: PrimFunc, cpu: Cpu) -> PrimFunc:
    def visit(stmt: Stmt, known: Analyzer) -> Stmt:
        if isinstance(stmt, For):
            return _Row(stmt, known).shifted(cpu) or with_children(stmt, [visit(stmt.body, known.inside(stmt))])
        if isinstance(stmt, IfThenElse):
            branches = zip(stmt.children, (stmt.condition, negated(stmt.condition)), strict=False)
            return with_children(stmt, [visit(child, known.assuming(test)) for child, test in branches])
        return with_children(stmt, [visit(child, known) for child in stmt.children])

    return func if hands_out_pointers(func.body) else func.with_body(visit(func.body, function_context(func).outermost))


class _Row:
    """`for vector: for row in unrolled: for lane in vectorized: if guards: store`, where the rows are optional."""

    def __init__(self, loop: For, known: Analyzer) -> None:
        self.loop, self.known, self.between = loop, known, list[Stmt]()
        self.position, self.lanes = loop.loop_var.fresh(), loop.body
        while _only_chooses_rows(self.lanes, loop.loop_var):
            self.between.append(self.lanes)
            self.lanes = self.lanes.children[0]

    def shifted(self, cpu: Cpu) -> Stmt | None:
        loop, lanes, known = self.loop, self.lanes, self.known
        match lanes:
            case For(
                kind=ForKind.VECTORIZED, body=IfThenElse(then_case=BufferStore() as store, else_case=None) as body
            ):
                width = ops.as_int(lanes.extent) or 0
            case _:
                return None
        is_plain = loop.kind == ForKind.SERIAL and ops.as_int(loop.min) == 0 and loop.extent.is_pure
        if not is_plain or loop.annotations or lanes.annotations or store.buffer.data in touched(body).reads:
            return None
        at = Rewriter({loop.loop_var: ops.const(0, loop.loop_var.dtype), lanes.loop_var: self.position})
        clauses, moved = ops.conjuncts(at.expr(body.condition)), at.stmt(store)
        back = Rewriter({self.position: loop.loop_var * width + lanes.loop_var})
        tests = Analyzer().simplify(back.expr(ops.all_of(clauses))), Analyzer().simplify(body.condition)
        stores = [own_expressions(simplified(own, Analyzer())) for own in (back.stmt(moved), store)]
        ends = {clause: end for clause in clauses if (end := self._end(clause)) is not None}
        if not (ends and tests[0] is tests[1] and unchanged(*stores) and self._has_own_elements(moved)):
            return None
        length = known.simplify(ops.minimum(loop.extent * width, _least(list(ends.values()))))
        step = min(width, cpu.vector_bytes // max(4, dtypes.size_in_bytes(store.buffer.dtype)))
        if width % step or known.bounds_of(length)[1] < 2 * width:
            return None
        rest = guarded(ops.all_of(clause for clause in clauses if clause not in ends), moved)

        def vectors(count: PrimExpr, size: int, start: Callable[[Var], PrimExpr], inner: Stmt = rest) -> Stmt:
            outer, lane = serial(loop.loop_var.fresh(), count), lanes.loop_var.fresh()
            stmt: Stmt = lanes.fresh(loop_var=lane, extent=ops.const(size), body=inner)
            for around in reversed(self.between):
                stmt = around.with_children([stmt]).fresh()
            return replace(outer, body=Rewriter({self.position: start(outer.loop_var) + lane}).stmt(stmt))

        done = length // width * width
        whole = vectors(length // width, width, lambda n: n * width)
        last = vectors(ops.ceildiv(length - done, step), step, lambda n: ops.minimum(done + n * step, length - step))
        short = vectors(ops.const(1), step, lambda n: n * step, guarded(self.position < length, rest))
        return simplified(IfThenElse(length >= step, sequence([whole, last]), short), known)

    def _end(self, clause: PrimExpr) -> PrimExpr | None:
        """For a guard `position < end` that is the same for all the rows, and whose end fits a position's type."""
        facts = Analyzer().inequalities(clause) if clause.is_pure and clause.vars.isdisjoint(self._row_vars) else []
        moving, rest = facts[0].varying({self.position}) if len(facts) == 1 else (None, None)
        if moving is None or rest is None or moving.terms != {self.position: -1}:
            return None
        end, dtype = rest + 1, self.position.dtype
        (low, high), (least, most) = self.known.bounds(end), dtypes.integer_range(dtype)
        is_of_sizes = clause.operands[0].dtype == dtype and all(self.known.can_prove(atom >= 0) for atom in end.terms)
        return self.known.build(end, dtype) if is_of_sizes or least <= low <= high <= most else None

    def _has_own_elements(self, store: Stmt) -> bool:
        """Whether different positions write different elements, so that their order does not matter."""
        assert isinstance(store, BufferStore)
        forms = [Analyzer().exact(index) for index in store.indices if index.is_pure]
        return any(form.varying({self.position, *self._row_vars})[0].terms.keys() == {self.position} for form in forms)

    @property
    def _row_vars(self) -> set[Var]:
        return {loop.loop_var for loop in self.between if isinstance(loop, For)}


def _only_chooses_rows(stmt: Stmt, vector: Var) -> bool:
    is_fixed = all(expr.is_pure and vector not in expr.vars for expr in own_expressions(stmt))
    is_rows = isinstance(stmt, For) and stmt.kind == ForKind.UNROLLED
    return is_fixed and (is_rows or (isinstance(stmt, IfThenElse) and stmt.else_case is None))


def _least(values: list[PrimExpr]) -> PrimExpr:
    return values[0] if len(values) == 1 else ops.minimum(values[0], _least(values[1:]))
