"""The three facts that TVM keeps about each block. Here they only describe: legality does not rest on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from tvmlite.analysis.context import Access, ranges_of
from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, shared_depth
from tvmlite.analysis.relations import AccessRelation
from tvmlite.analysis.unfuse import Nest, unfused
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.arith.intervals import Sweep
from tvmlite.ir.stmt import Block
from tvmlite.schedule.rewrite.blocks import operations_of, scope_operations
from tvmlite.schedule.rewrite.domains import sharing_threads
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.sref import StmtSRef, child_blocks


class CachedFlags(NamedTuple):
    affine_binding: bool  # its axes are sums of digits of the loops, and fill a box
    region_cover: bool  # its producers write all that it reads, in the same iteration of the loops they share
    stage_pipeline: bool  # that holds of each child, and none overwrites what an earlier one read


def flags_of(sref: StmtSRef[Block]) -> CachedFlags:
    children = [cast("StmtSRef[Block]", next(sref.find(realize.block.uid))) for realize in child_blocks(sref.stmt)]
    dependences = [d for own in block_scope(sref.stmt).values() for d in own]
    is_pipeline = all(d.kind != DepKind.WAR for d in dependences) and all(map(_is_covered, children))
    return CachedFlags(_is_affine(sref), _is_covered(sref), is_pipeline)


def _is_affine(sref: StmtSRef[Block]) -> bool:
    values = [sref.known.simplify(value) for value in sref.realize.iter_values]
    used = tuple(loop for loop in sref.loops if any(loop.loop_var in value.vars for value in values))
    ((loops, _, digits),) = unfused([Nest(used, (), tuple(values))], known := sref.alone().known)
    return bool(values or not sref.loops) and Sweep(ranges_of(loops), known).fills_box(digits)


def _is_covered(sref: StmtSRef[Block]) -> bool:
    if sref.scope is None:
        return True
    found = scope_operations(sref.scope, touched(sref.realize).reads)
    own = operations_of(sref.stmt, found)
    earlier = found[: found.index(own[0])] if own else []
    try:
        return all(_is_written(op, read, earlier) for op in own for read in op.reads)
    except UndecidedError:
        return False


def _is_written(reader: Operation, read: Access, earlier: Sequence[Operation]) -> bool:
    writes = [(op, write) for op in earlier for write in op.writes_to(read.buffer.data)]
    if not writes:
        return True
    threads = sharing_threads(read.buffer)
    with query() as q:
        sink = AccessRelation(q, "R", reader, read)
        missing = q.union([sink.to_element()]).domain()
        for op, write in writes:
            shared = op.loops[: shared_depth([op, reader])]
            at = [loop.loop_var for loop in shared if not (loop.thread_binding or "").startswith(threads)]
            needs, gives = (q.union([t.to("At", [*at, *t.indices])]) for t in (sink, AccessRelation(q, "W", op, write)))
            missing = missing.subtract(needs.intersect_range(gives.range()).domain())
        return bool(missing.is_empty())
