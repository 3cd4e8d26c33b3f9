"""Moving a block into a loop of its consumers or producers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.intervals import hull
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.stmt import sequence, statements
from tvmlite.ir.traversal import vars_used
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, Location, LoopRV
from tvmlite.schedule.primitive import Steps, on_state, primitive
from tvmlite.schedule.primitives import inline
from tvmlite.schedule.rewrite import domains
from tvmlite.schedule.rewrite.blocks import (
    instance_condition,
    memory_written,
    operations_of,
    outputs_of,
    own_operations,
    scope_operations,
)
from tvmlite.schedule.rewrite.destinations import other_destinations
from tvmlite.schedule.state import NoProposalError, State


@primitive("ComputeAt")
def compute_at(
    state: State, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
) -> None:
    """Move a producer into a loop, to compute in each iteration just what its consumers there read.

    It goes before the first consumer (`index=-1`), after its last producer (-2), or at position `index`.
    The loop may also be a place from `sample_compute_location`.
    """
    if _went_to_sampled_place(state, block, loop, inline.compute_inline):
        return
    move = _Move(state, block, loop, is_producer=True)
    if outputs := outputs_of(move.block, move.scope.stmt):
        raise ScheduleError(
            f"{move.block.name_hint} is an output block: it writes {', '.join(outputs)}. compute_at computes only what "
            "consumers need, and the caller needs all of an output; move it after its producer with reverse_compute_at",
            at=[move.block],
            instead=lambda: other_destinations(state.before, move.block, is_producer=False, first=move.loop),
        )
    move.run(preserve_unit_loops, index)


@primitive("ReverseComputeAt")
def reverse_compute_at(
    state: State, block: BlockLike, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
) -> None:
    """Move a consumer into a loop, to compute in each iteration what its producers there have made possible."""
    if not _went_to_sampled_place(state, block, loop, inline.reverse_compute_inline):
        _Move(state, block, loop, is_producer=False).run(preserve_unit_loops, index)


def _went_to_sampled_place(
    state: State, block: BlockLike, loop: LoopRV, inlining: Callable[[Steps, BlockLike], None]
) -> bool:
    """Serve the two places that are no loops: inlined, and left at the root."""
    place = getattr(loop, "uid", None)
    if place is Location.INLINE:
        on_state(inlining)(state, block)
    elif place is Location.ROOT:
        state.block(block)
    return isinstance(place, Location)


class _Move:
    def __init__(self, state: State, block: BlockLike, loop: LoopRV, is_producer: bool) -> None:
        self.state, self.is_producer = state, is_producer
        self.target = state.loop(loop)
        self.sref, self.scope = state.inner_block(block)
        self.block, self.loop = self.sref.stmt, self.target.stmt
        self.depth = len(self.target.loops) + 1
        self.memories = touched(self.sref.realize).all

    def instead(self) -> Iterator[str]:
        yield from other_destinations(self.state.before, self.block, self.is_producer)
        yield from other_destinations(self.state.before, self.block, not self.is_producer, first=self.loop)

    def refuse(self, cause: str) -> ScheduleError:
        return ScheduleError(cause, at=[self.block, self.loop], instead=self.instead)

    def run(self, keep_units: bool, index: int) -> None:
        state, name = self.state, self.block.name_hint
        if self.target.scope is None or self.target.scope.stmt is not self.scope.stmt:
            raise self.refuse(f"block {name} and loop {self.loop.loop_var} are not in the same block scope")
        if free := self.sref.left_behind(self.target.child(0), vars_used(self.block) | self.memories):
            raise self.refuse(
                f"block {name} uses {', '.join(free)} directly, and would leave the place where that is defined"
            )
        known = self.target.child(0).known
        domain = self.domain(known)
        state.instead, state.culprits = self.instead, [self.block, self.loop]
        state.blames_first, condition = True, ops.const(True)
        if state.choice([False, True]):  # it may be able to run only where it ran before
            condition = instance_condition(self.sref)
            if ops.as_int(condition) == 1:
                raise NoProposalError
            state.blames_first = False
        elif not self.is_producer and state.choice([False, True]):  # it may read past what the loop writes
            loops = [*self.target.loops, self.loop]
            domain, condition = domains.with_ends(
                self.block, domain, ranges_of(loops), self.target.scope.child(0).known
            )
            if ops.as_int(condition) == 1:
                raise NoProposalError
        self.place(domain, condition, known, keep_units, index)

    def domain(self, known: Analyzer) -> domains.Domain:
        """The instances that go with what the other blocks in the loop read or write."""
        mine = own_operations(self.block)
        written, found = memory_written(self.block), []
        users = scope_operations(self.scope, written if self.is_producer else self.memories - written, self.target)
        own = operations_of(self.block, users)
        inside = [op for op in users if op not in own]
        accesses = [(op, a) for op in mine for a in (op.writes if self.is_producer else op.reads)]
        for buffer in dict.fromkeys(a.buffer for _, a in accesses if self.is_producer or a.buffer.data not in written):
            theirs = [
                (op, a) for op in inside for a in (op.reads_from if self.is_producer else op.writes_to)(buffer.data)
            ]
            if theirs:
                boxes = [op.box(a, 0) for op, a in accesses if a.buffer is buffer]
                indices = [hull(sides, Analyzer()) for sides in zip(*boxes, strict=True)]
                footprint = domains.Footprint(buffer, theirs, self.depth, known, all_threads=self.is_producer)
                found.append(
                    (
                        theirs[-1][0].order,
                        domains.domain_for(self.block, indices, footprint, known, covering=self.is_producer),
                    )
                )
        if not found:
            need = "reads what block {} writes" if self.is_producer else "writes what block {} reads"
            name = self.block.name_hint
            aside = f"; it is an ancestor of block {name} already" * self.sref.is_within(self.loop)
            raise self.refuse(f"nothing else in loop {self.loop.loop_var} {need.format(name)}{aside}")
        ordered = [domain for _, domain in sorted(found, key=lambda entry: entry[0])]
        return domains.union(ordered, known) if self.is_producer else domains.intersection(ordered)

    def place(self, domain: domains.Domain, condition: PrimExpr, known: Analyzer, keep_units: bool, index: int) -> None:
        self.state.replace(self.sref.alone())
        target = self.state.sref(self.loop)
        body, own = statements(target.stmt.body), touched(self.sref.realize)
        consumers = [n for n, part in enumerate(body) if not own.writes.isdisjoint(touched(part).reads)]
        inputs = own.reads - own.writes
        producers = [n for n, part in enumerate(body) if not inputs.isdisjoint(touched(part).writes)]
        earliest = max(
            [n + 1 for n in producers if not (self.is_producer and n >= min(consumers, default=len(body)))], default=0
        )
        latest = min([n for n in consumers if n >= earliest], default=len(body))
        position = latest if index == -1 else earliest if index == -2 else index
        if not isinstance(position, int) or not earliest <= position <= latest:
            raise self.refuse(
                f"index must be -1, -2, or from {earliest} (after the producers) to {latest} (before the consumers)"
            )
        moved = domains.loops_over(self.block, domain, condition, known, keep_units)
        self.state.replace(target, replace(target.stmt, body=sequence([*body[:position], moved, *body[position:]])))
