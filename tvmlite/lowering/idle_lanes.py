"""Lanes past the end of a temporary run too, into padding that nothing else uses, so that edge tiles need no masks.

Where such a lane would load from outside a buffer, it gets zero. The lanes that read the padding later then see
ordinary numbers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.analysis.bounds import may_leave_bounds
from tvmlite.analysis.context import Access, ranges_of
from tvmlite.analysis.memory import allocated_by, has_second_names, touched
from tvmlite.analysis.operations import Operation, operations
from tvmlite.arith.intervals import Sweep
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import LT, Call, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, DeclBuffer, For, ForKind, Stmt
from tvmlite.ir.traversal import Rewriter, all_expressions, map_statements, walk


def run_idle_lanes(func: PrimFunc) -> PrimFunc:
    parts = list(walk(func.body))
    guarded = {part.block: part for part in parts if isinstance(part, BlockRealize) and part.predicate.vars}
    has_views = any(isinstance(part, DeclBuffer) for part in parts)
    if not guarded or has_views or has_second_names(func.body):
        return func
    temporaries = {memory for part in parts for memory, buffer in allocated_by(part).items() if not buffer.strides}
    writers: dict[Var, list[Operation]] = {}
    for op in operations(func, temporaries):
        for write in op.writes:
            writers.setdefault(write.buffer.data, []).append(op)
    padded: dict[Buffer, Buffer] = {}
    tests: dict[Operation, PrimExpr] = {}
    for own in [own for memory, own in writers.items() if memory in temporaries]:
        edges = {op: edge for op in own if (edge := _edge(op, guarded))}
        if len(edges) == len(own) and len({dimension for _, dimension, _ in edges.values()}) == 1:
            shape = list((buffer := own[0].writes[0].buffer).shape)
            for _, dimension, size in edges.values():
                shape[dimension] = own[0].context.outermost.simplify(ops.maximum(shape[dimension], size))
            padded[buffer] = replace(buffer, shape=tuple(shape))
            tests |= {op: test for op, (test, _, _) in edges.items()}
    while True:  # a sum cannot take zero for a term that is missing, and whatever reads it then loses its padding too
        unsafe = {
            op for op, test in tests.items() if op.writes[0].buffer in padded and _loads_outside(op, test, padded)
        }
        if not (lost := {op.writes[0].buffer for op in unsafe if op.reads_from(op.writes[0].buffer.data)}):
            break
        padded = {buffer: wider for buffer, wider in padded.items() if buffer not in lost}
    zeroing = {op.context.block.uid for op in unsafe if op.context.block}
    dropped = {
        op.context.block.uid: test for op, test in tests.items() if op.context.block and op.writes[0].buffer in padded
    }

    def unguarded(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, BlockRealize) or stmt.block.uid not in dropped:
            return stmt
        test, yields_zero, block = dropped[stmt.block.uid], stmt.block.uid in zeroing, stmt.block

        def zeroed(store: Stmt) -> Stmt:
            if not (yields_zero and isinstance(store, BufferStore) and store.buffer.data not in touched(store).reads):
                return store
            return replace(store, value=ops.if_then_else(test, store.value, ops.const(0, store.value.dtype)))

        predicate = ops.all_of(clause for clause in ops.conjuncts(stmt.predicate) if clause is not test)
        return replace(stmt, predicate=predicate).with_children([map_statements(block, zeroed)])

    return func.with_body(Rewriter(buffers=padded).stmt(map_statements(func.body, unguarded))) if padded else func


def _edge(op: Operation, guarded: Mapping[Block, BlockRealize]) -> tuple[PrimExpr, int, PrimExpr] | None:
    """The test that only keeps a store's lanes inside its buffer, its dimension, and the size that would hold them."""
    block, write = op.context.block, op.writes[0]
    lanes = [loop.loop_var for loop in op.loops if loop.kind == ForKind.VECTORIZED]
    if block is None or block not in guarded or not lanes or not _only_stores(guarded[block]):
        return None
    is_row = len(op.loops) > 1 and op.loops[-2].body is op.loops[-1] and op.loops[-2].extent.vars
    if is_row and not op.combiner and op.loops[-2].loop_var in guarded[block].predicate.vars:
        return None  # its last vector moves back instead
    known = op.context.known_at(len(op.loops))
    width = next(ops.as_int(loop.extent) or 1 for loop in op.loops if loop.loop_var is lanes[-1])
    for test in ops.conjuncts(guarded[block].predicate):
        is_bound = (
            isinstance(test, LT) and test.is_pure and lanes[-1] in test.vars and test.vars.isdisjoint(op.context.values)
        )
        for n, (index, size) in enumerate(zip(write.indices, write.buffer.shape, strict=True)) if is_bound else ():
            fills_vectors = (ops.as_int(size) or 1) % width == 0  # then a whole vector is skipped, which is cheaper
            if (
                not fills_vectors
                and all(own.is_pure for own in write.indices)
                and known.can_prove_equal(size - index, test.operands[1] - test.operands[0])
                and not may_leave_bounds(_without(op, test), _across(write, n))
            ):
                last = Sweep(ranges_of(op.loops), op.context.outermost).interval(index).high
                return (test, n, last + 1) if last is not None and last.is_pure and _are_fixed(op.loops, last) else None
    return None


def _only_stores(realize: BlockRealize) -> bool:
    """Whether a block does nothing but store to one element, under a predicate that loads nothing."""
    targets = {part.target if isinstance(part, BufferStore) else None for part in realize.block.children}
    has_calls = any(isinstance(part, Call) and part.is_opaque for part in all_expressions(realize))
    return len(targets) == 1 and None not in targets and realize.predicate.is_pure and not has_calls


def _without(op: Operation, test: PrimExpr) -> Operation:
    return replace(op, context=op.context.changed(guards=tuple(own for own in op.context.guards if own is not test)))


def _across(access: Access, dimension: int) -> Access:
    """An access in its other dimensions."""
    shape, indices = [(*own[:dimension], *own[dimension + 1 :]) for own in (access.buffer.shape, access.indices)]
    return replace(access, buffer=replace(access.buffer, shape=shape), indices=indices)


def _are_fixed(loops: Sequence[For], size: PrimExpr) -> bool:
    return size.vars.isdisjoint(ranges_of(loops)) and all(loop.extent.is_pure and loop.min.is_pure for loop in loops)


def _loads_outside(op: Operation, test: PrimExpr, padded: Mapping[Buffer, Buffer]) -> bool:
    known, freed = op.context.outermost, _without(op, test)
    sweep = Sweep(ranges_of(op.loops), known)

    def is_inside(index: PrimExpr, size: PrimExpr) -> bool:
        """By the same bounds that gave the padding its size."""
        low, high = (span := sweep.interval(index)).low, span.high
        return (
            index.is_pure
            and low is not None
            and high is not None
            and all(map(known.can_prove, (low >= 0, high < size)))
        )

    def is_outside(read: Access) -> bool:
        wider = replace(read, buffer=padded.get(read.buffer, read.buffer))
        for n in reversed(range(len(read.indices))) if read.buffer in padded else ():
            wider = _across(wider, n) if is_inside(wider.indices[n], wider.buffer.shape[n]) else wider
        return may_leave_bounds(freed, wider)

    return any(map(is_outside, op.reads))
