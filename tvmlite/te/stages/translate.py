"""From recorded stage calls to block primitives, in the one order that suits those.

Stages are added, then inlined. Then each stage is attached and has its loops reshaped, consumers first: so its region
is known before its own splits apply to it, and its loops are final before a producer moves in. Last, once all that
runs in a loop is there to be checked, come intrinsics, pragmas and loop kinds.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir.expr import Var
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.stages.insertions import Insertion
from tvmlite.te.stages.nest import Nest, sref_of
from tvmlite.te.stages.stage import Stage
from tvmlite.te.stages.tensorize import tensorize
from tvmlite.te.stages.translation import Translation
from tvmlite.te.tensor import Tensor
from tvmlite.te.to_prim_func import Binds


def translate(
    stages: Sequence[Stage], insertions: Sequence[Insertion], args: Sequence[Tensor | Var], binds: Binds | None
) -> Schedule:
    translation = Translation(stages, args, binds)
    for insertion in insertions:
        if insertion.stage in translation.blocks:
            with insertion.call.blamed():
                insertion.replay(translation)
    computed = [stage for stage in stages if translation.blocks.get(stage)]
    for stage in computed:
        _prepare_memory(translation, stage)
    remaining = [stage for stage in computed if not _inline(translation, stage)]
    placed: dict[Stage, list[Nest]] = {}
    for stage in reversed(remaining):
        placed[stage] = _place(translation, stage, placed)
        _mark(stage, placed[stage], ("bind",))  # a shared producer's region spans the threads
    for stage, nests in placed.items():
        _check_store_predicate(stage)
        _tensorize(stage, nests)
        _annotate(stage, nests)
        _prefetch(translation, stage, nests)
        _mark(stage, nests, ("parallel", "vectorize", "unroll"))
    return translation.sch


def _prepare_memory(translation: Translation, stage: Stage) -> None:
    sch = translation.sch
    for block, index in translation.writes(stage):
        if stage.placement and translation.written(block, index) in translation.parameters:
            # The caller needs all of an argument. Consumers take it from a cache, which can move, and a copy follows.
            with stage.placement.call.blamed():
                if consumers := sch.get_consumers(block):
                    sch.cache_write(block, index, "global", consumers)
        for note in stage.storage:
            with note.call.blamed():
                if note.call.method == "double_buffer":
                    sch.annotate(block, "double_buffer_scope", index)
                elif note.call.method == "storage_align":
                    sch.storage_align(block, index, *note.arguments)
                elif note.arguments != (
                    translation.written(block, index).scope(),
                ):  # an argument may be told it is global
                    sch.set_scope(block, index, *note.arguments)


def _inline(translation: Translation, stage: Stage) -> bool:
    if stage.placement is None or stage.placement.call.method != "compute_inline":
        return False
    with stage.placement.call.blamed():
        for block in translation.blocks[stage]:
            translation.sch.compute_inline(block)
    return True


def _place(translation: Translation, stage: Stage, placed: dict[Stage, list[Nest]]) -> list[Nest]:
    axes, nests = stage.axes, list[Nest]()
    sch, blocks, roots = translation.sch, translation.blocks[stage], translation.axes[stage]
    if stage.placement:
        with stage.placement.call.blamed():
            if host := _host(stage, *stage.placement.arguments, placed=placed):
                read = [block for block in blocks if sch.get_consumers(block)] if len(blocks) > 1 else blocks
                nests = [Nest.attached(sch, block, roots, host) for block in read or blocks]
    nests = nests or [Nest.at_root(sch, block, roots) for block in _one_for_each_nest(sch, blocks)]
    for nest in nests:
        for step in axes.steps:
            nest.replay(step, axes.ordered_by)
        nest.arrange(axes.leaves, axes.ordered_by)
    return nests


def _one_for_each_nest(sch: Schedule, blocks: Sequence[BlockRV]) -> list[BlockRV]:
    return list({tuple(sref_of(sch, block).loops): block for block in blocks}.values())


def _host(stage: Stage, parent: Stage, axis: Axis, *, placed: dict[Stage, list[Nest]]) -> LoopRV | None:
    """The loop to compute a stage at; None if no loop runs around that axis."""
    if parent not in placed:
        raise ScheduleError(
            f"{parent.name} is inlined, so it has no loops"
            if parent.placement and parent.placement.call.method == "compute_inline"
            else f"{parent.name} is not a stage of this function that comes after {stage.name}"
        )
    if (axis := parent.axes.heir(axis, -1)) not in _own_loops(parent):
        raise ScheduleError(f"{parent.name} has lost the axis {axis.name} to tensorize, cache_write or rfactor")
    return placed[parent][0].loop_around(parent.axes.leaves, axis)


def _tile(stage: Stage) -> list[Axis]:
    """The innermost axes, whose loops an intrinsic replaces."""
    if (note := stage.intrinsic) is None:
        return []
    return stage.axes.leaves[stage.axes.place(stage.axes.heir(note.arguments[0], 0), note.call) :]


def _own_loops(stage: Stage) -> set[Axis]:
    return set(stage.axes.leaves).difference(_tile(stage))


def _tensorize(stage: Stage, nests: Sequence[Nest]) -> None:
    if note := stage.intrinsic:
        tile = _tile(stage)
        with note.call.blamed():
            for nest in nests:
                tensorize(nest, tile, note.arguments[1])


def _mark(stage: Stage, nests: Sequence[Nest], methods: Sequence[str]) -> None:
    for axis, note in stage.kinds.items():
        if note.call.method not in methods:
            continue
        if axis not in set(stage.axes.leaves):
            warnings.warn(f"{note.call.text} has no effect, since a later call replaced {axis.name}", stacklevel=4)
        with note.call.blamed():
            for nest in nests if axis in _own_loops(stage) else ():
                if loop := nest.loop(axis):
                    getattr(nest.sch, note.call.method)(loop, *[thread.thread_tag for thread in note.arguments])


def _annotate(stage: Stage, nests: Sequence[Nest]) -> None:
    for note in stage.pragmas:
        axis, key, value = note.arguments
        axis = stage.axes.heir(axis, 0)
        with note.call.blamed():
            for nest in nests:
                loop = nest.loops.get(axis) if axis in _own_loops(stage) else None
                nest.sch.annotate(loop or nest.block, key, value)


def _prefetch(translation: Translation, stage: Stage, nests: Sequence[Nest]) -> None:
    sch = translation.sch
    for note in stage.prefetches:
        tensor, axis, offset = note.arguments
        with note.call.blamed():
            source = next((other for other in translation.blocks if tensor.op in (other.origin_op, other.op)), None)
            if source is None or (source.placement and source.placement.call.method == "compute_inline"):
                raise ScheduleError(f"{tensor.name} has no memory in this function")
            buffer, axis = translation.buffer(source, tensor.value_index), stage.axes.heir(axis, -1)
            for loop in [loop for nest in nests if axis in _own_loops(stage) and (loop := nest.loop(axis))]:
                readers = [b for b in sch.get_child_blocks(loop) if any(r.buffer is buffer for r in sch.get(b).reads)]
                if not readers:
                    raise ScheduleError(f"nothing inside {axis.name} reads {tensor.name}")
                sch.prefetch(readers[0], buffer, loop, offset)


def _check_store_predicate(stage: Stage) -> None:
    """A block stores each result once, whichever thread it is. So the predicate has only to lose no result."""
    if (note := stage.store_predicate) is None:
        return
    (predicate,) = note.arguments
    bound = {kind.arguments[0]: axis for axis, kind in stage.kinds.items() if kind.arguments}
    for var in predicate.vars:
        if not getattr(var, "thread_tag", "") or (var in bound and not is_reduce_axis(bound[var])):
            raise note.call.refusal(f"{var.name} is no thread of a reduction, so some results would not be stored")
    ranges = [(thread, axis.dom) for thread, axis in bound.items()]
    if not predicate.is_pure or Analyzer().with_ranges(ranges).constant(predicate) == 0:
        raise note.call.refusal("there may be no thread that stores the result")
