"""An argmax or argmin updates two buffers together. Seen as one buffer of pairs, it is a sum like any other."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.dependences import init_runs_first
from tvmlite.analysis.memory import pointers
from tvmlite.analysis.operations import Operation, operations_in
from tvmlite.analysis.reductions import TupleReduction, combine, tuple_reduction
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr
from tvmlite.ir.stmt import Block, BufferStore, Evaluate, Stmt, statements
from tvmlite.ir.traversal import Rewriter, loads_in, loops_and_blocks, own_expressions
from tvmlite.legality.fragments import Change, Fragment
from tvmlite.legality.verdict import require

PAIR = "pair"  # the call that stands for a term's index and value


def _argmaxes(stmt: Stmt) -> list[Block]:
    blocks = [own for own in loops_and_blocks(stmt) if isinstance(own, Block) and not isinstance(own.body, BufferStore)]
    return [block for block in blocks if tuple_reduction(block)]


def with_pairs(change: Change) -> Change | None:
    """The fragments with each pair in the buffer of its index; None if no argmax differs. Raises UndecidedError."""
    sides = change.before, change.after
    if set(_argmaxes(sides[0].stmt)) == set(_argmaxes(sides[1].stmt)):
        return None
    folders = [_Folder(side) for side in sides]
    seen = [{pair for pair in own.partners.items() if any(change.is_visible(b.data) for b in pair)} for own in folders]
    require(seen[0] == seen[1])
    found = change.with_statements(*[folder.stmt(side.stmt) for folder, side in zip(folders, sides, strict=True)])
    return replace(found, outside=[*change.outside, *[Evaluate(index.data) for _, index in seen[0]]])


class _Folder(Rewriter):
    def __init__(self, fragment: Fragment) -> None:
        super().__init__()
        self.blocks = {block: tuple_reduction(block) for block in _argmaxes(fragment.stmt)}
        self.partners: dict[Buffer, Buffer] = {}  # the buffer of the indices, by that of the values
        found = operations_in(*fragment)
        for block, pair in self.blocks.items():
            assert pair is not None
            index, value = pair.stores[pair.index_at].buffer, pair.stores[1 - pair.index_at].buffer
            self.partners[value] = index
            for buffer in (index, value):
                users = [op for op in found if op.accesses(buffer.data)]
                writers = [op for op in users if op.writes_to(buffer.data)]
                require(writers and all(op.context.block is block for op in writers) and not buffer.strides)
                require(not any(pointers(op.stmt) or op.context.windows for op in users))
                require(
                    all(
                        load.buffer is buffer
                        for op in users
                        for load in loads_in(*own_expressions(op.stmt))
                        if load.buffer.data is buffer.data
                    )
                )
                require(not pair.relies_on_order or _visits_in_order(writers[0], writers[-1], block))

    def compound(self, expr: PrimExpr) -> PrimExpr:
        expr = super().compound(expr)
        if isinstance(expr, BufferLoad) and expr.buffer in self.partners:
            return Call(expr.dtype, "value_of", (BufferLoad(self.partners[expr.buffer], expr.indices),))
        is_index = isinstance(expr, BufferLoad) and expr.buffer in self.partners.values()
        return Call(expr.dtype, "index_of", (expr,)) if is_index else expr

    def stmt(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Block) or (pair := self.blocks.get(stmt)) is None:
            return super().stmt(stmt)
        store, init = pair.stores[pair.index_at], None
        if stmt.init is not None:
            seeds = {own.target: own.value for own in statements(stmt.init) if isinstance(own, BufferStore)}
            require(len(statements(stmt.init)) == 2 and seeds.keys() == {own.target for own in pair.stores})
            require(all(seed.is_pure for seed in seeds.values()))
            init = store.fresh(value=self._pair(pair, [seeds[own.target] for own in pair.stores]))
        update = combine(pair.combiner, store.target, self._pair(pair, list(pair.terms)))
        return replace(stmt, init=init, body=replace(store, value=update))

    def _pair(self, pair: TupleReduction, parts: list[PrimExpr]) -> PrimExpr:
        index, value = self.expr(parts[pair.index_at]), self.expr(parts[1 - pair.index_at])
        match index, value:
            case Call(op="index_of", args=[whole]), Call(op="value_of", args=[other]) if whole is other:
                return whole
        return Call(index.dtype, PAIR, (index, value))


def _visits_in_order(init: Operation, update: Operation, block: Block) -> bool:
    """Whether the reduce axis rises from its start, so that the earlier of two equal values has the lesser index."""
    (axis,), context = [axis for axis in block.iter_vars if axis.is_reduce], update.context
    position, reach = context.known.exact(context.axes[axis.var] - axis.dom.min), 1.0
    for loop in reversed([loop for loop in update.loops if loop.loop_var in position.terms]):
        step, (low, high) = position.terms[loop.loop_var], context.known.bounds_of(loop.loop_var)
        if step < reach or low != 0:
            return False
        reach += step * high
        position = position.without(loop.loop_var)
    unguarded = replace(update, context=context.changed(guards=context.guards[: context.outer_guards]))
    return not position.terms and position.constant == 0 and init_runs_first(init, unguarded, 0)
