"""A sum that is rescaled while it grows, as in online softmax, seen as a plain sum with its common factor taken out.

The factor depends on *bases*: buffers of the sum's shape, such as the largest score so far. If a base changes only in a
statement that also clears the sum, or that multiplies it by the ratio of the new factor to the old, then the sum is
always the present factor times a plain sum. That holds whatever the loops do, so the rest is left to the three proofs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.memory import pointers, touched, with_sources
from tvmlite.analysis.products import Powers, factored, multiplied
from tvmlite.analysis.reductions import accumulation
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import EQ, Add, BufferLoad, FloatImm, Max, Min, PrimExpr, Select, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BufferStore, DeclBuffer, SeqStmt, Stmt, sequence
from tvmlite.ir.traversal import Replacer, Rewriter, loads_in, substitute, unchanged, walk
from tvmlite.ir.verify import size_vars
from tvmlite.legality.verdict import require

_NOT_A_REPAIR = "the repair does not turn a term for the old value into the term for the new one"


def as_plain_sums(func: PrimFunc, bases: Mapping[Buffer, Sequence[Buffer]]) -> PrimFunc:
    """`func` with the same result over the reals. A sum comes after those that it reads. Raises UndecidedError."""
    memories = {buffer.data for total, own in bases.items() for buffer in (total, *own)}
    require(len(memories) == sum(1 + len(own) for own in bases.values()))
    require(memories.isdisjoint(buffer.data for buffer in func.buffers))
    unscaler = _Unscaler(func, bases)
    return func.with_body(unscaler.visit(func.body))


class _WithoutClamps(Rewriter):
    """Holding a value to the finite numbers changes no real one."""

    def compound(self, expr: PrimExpr) -> PrimExpr:
        is_clamp = isinstance(expr, Max | Min) and isinstance(expr.b, FloatImm)
        if is_clamp and expr.operands[1] is ops.const(dtypes.finite_range(expr.dtype)[type(expr) is Min], expr.dtype):
            return self.expr(expr.operands[0])
        return super().compound(expr)


class _Unscaler(Rewriter):
    """From here on a sum's buffer holds the plain sum, and each load of it is multiplied by the factor."""

    def __init__(self, func: PrimFunc, bases: Mapping[Buffer, Sequence[Buffer]]) -> None:
        super().__init__()
        self.func, self.bases = func, bases
        self.all_bases = {base for own in bases.values() for base in own}
        self.memories = {buffer.data for buffer in (*bases, *self.all_bases)}
        self.factors: dict[Buffer, tuple[Sequence[PrimExpr], Powers]] = {}  # each at the element that its update writes
        self.updates: dict[Stmt, Stmt] = {}
        stores = [stmt for stmt in self._users(func.body) if isinstance(stmt, BufferStore)]
        for buffer in bases:
            found = [
                (s, own) for s in stores if s.buffer is buffer and (own := accumulation(s)) and own.combiner is Add
            ]
            require(len(found) == 1, f"{buffer.name} is not one sum")
            self._take_factor_out(found[0][0], found[0][1].term)

    def _users(self, stmt: Stmt) -> list[Stmt]:
        """Which reach the memory under no other name."""
        found = [part for part in walk(stmt) if not self.memories.isdisjoint(touched(part).all)]
        for part in found:
            windows = [window.source.buffer.data for window in part.match_buffers] if isinstance(part, Block) else []
            views = [part.buffer.data] if isinstance(part, DeclBuffer) else []
            require(self.memories.isdisjoint([*pointers(part), *windows, *views]))
        return found

    def _mentions_base(self, expr: PrimExpr) -> bool:
        return any(load.buffer in self.all_bases for load in loads_in(expr))

    def _take_factor_out(self, update: BufferStore, term: PrimExpr) -> None:
        element, own = update.indices, self.bases[update.buffer]
        rest, powers = factored(self.expr(_WithoutClamps().expr(term)), self._mentions_base)
        written = with_sources(touched(self.func.body).writes, self.func.body)
        fixed = {*element, *self.func.params, *size_vars(self.func)}
        require(all(isinstance(index, Var) for index in element) and len(set(element)) == len(element))
        require(
            all(factor.vars <= fixed and not pointers(BufferStore(update.buffer, factor, element)) for factor in powers)
            and all(
                load.buffer in self.func.buffers and load.buffer.data not in written
                if load.buffer not in own
                else unchanged(load.indices, element)
                for load in loads_in(*powers)
            ),
            f"the terms of {update.buffer.name} have no common factor",
        )
        in_order = sorted(powers, key=lambda f: max(own.index(e.buffer) for e in loads_in(f) if e.buffer in own))
        self.factors[update.buffer] = element, {factor: powers[factor] for factor in in_order}
        self.updates[update] = replace(update, value=Add(update.target, rest))

    def _factor_at(self, load: BufferLoad) -> Powers:
        require(load.buffer in self.factors and all(index.is_pure for index in load.indices))
        element, powers = self.factors[load.buffer]
        at = {var: index for var, index in zip(element, load.indices, strict=True) if isinstance(var, Var)}
        moved = {substitute(factor, at): power for factor, power in powers.items()}
        require(len(moved) == len(powers) and load.dtype == load.buffer.dtype)
        return moved

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, BufferLoad) and expr.buffer in self.bases:
            return multiplied(expr, self._factor_at(expr))
        if isinstance(expr, Select) and self._spares_a_zero(expr):
            return self.expr(expr.false_value)
        return super().compound(expr)

    def _spares_a_zero(self, choice: Select) -> bool:
        """Whether this is `0 if total == 0 else total * factors`, which over the reals is just the product."""
        test, zero = choice.condition, ops.const(0, choice.dtype)
        return (
            isinstance(test, EQ)
            and isinstance(total := test.a, BufferLoad)
            and total.buffer in self.bases
            and test.b is zero is choice.true_value
            and factored(choice.false_value, lambda e: total in set(loads_in(e))).powers == {total: 1}
        )

    def visit(self, stmt: Stmt) -> Stmt:
        if self.memories.isdisjoint(touched(stmt).all):
            return stmt
        if stmt in self.updates:
            return self.updates[stmt]
        first = stmt.seq[0] if isinstance(stmt, SeqStmt) else stmt
        if isinstance(first, BufferStore) and first.buffer in self.bases:
            return self._change_of_base(first, stmt.seq[1:] if isinstance(stmt, SeqStmt) else ())
        require(not isinstance(stmt, BufferStore) or stmt.buffer.data not in self.memories)
        stmt = self.header(stmt)
        return stmt.with_children([self.visit(child) for child in stmt.children])

    def _change_of_base(self, first: BufferStore, others: Sequence[Stmt]) -> Stmt:
        """A store to the sum and then one to each of its bases."""
        stores = [
            store for store in others if isinstance(store, BufferStore) and unchanged(store.indices, first.indices)
        ]
        require(len(stores) == len(others) and [store.buffer for store in stores] == list(self.bases[first.buffer]))
        own = {first.buffer, *self.bases[first.buffer]}
        require(own.isdisjoint(load.buffer for store in stores for load in loads_in(store.value)))
        moves = [replace(store, value=self.expr(_WithoutClamps().expr(store.value))) for store in stores]
        if first.value is ops.const(0, first.value.dtype):
            return sequence([first, *moves])
        new = {store.value: Var("new", store.value.dtype) for store in stores}
        require(len(new) == len(stores))
        value = self.expr(_WithoutClamps().expr(Replacer(new).expr(first.value)))
        found = factored(value, lambda e: self._mentions_base(e) or not e.vars.isdisjoint(new.values()))
        moved = Replacer({store.target: new[store.value] for store in stores})
        wanted = {moved.expr(factor): power for factor, power in self._factor_at(first.target).items()}
        require(found.rest is first.target and found.powers == wanted, _NOT_A_REPAIR)
        return sequence(moves)
