"""Saying how a loop's iterations run: in parallel, in vector lanes, unrolled, or as the threads of a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind
from tvmlite.ir.traversal import loads_in, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.sref import child_blocks, root_sref
from tvmlite.schedule.state import State, block_source

_THREAD_AXES = (*[f"{name}.{axis}" for name in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"], "vthread")
_MAX_CUTS = 4  # each suggestion is tried, and a refusal has only so many trials


@primitive("Parallel")
def parallel(state: State, loop: LoopRV) -> None:
    """Run a loop's iterations on the thread pool. A temporary that each writes before it reads is private."""
    mark(state, loop, ForKind.PARALLEL, "sch.parallel({})")


@primitive("Vectorize")
def vectorize(state: State, loop: LoopRV) -> None:
    """Run a loop's iterations in vector lanes. They may add their terms into one sum."""
    mark(state, loop, ForKind.VECTORIZED, "sch.vectorize({})")


@primitive("Unroll")
def unroll(state: State, loop: LoopRV) -> None:
    """Repeat a loop's body in place of looping."""
    mark(state, loop, ForKind.UNROLLED, "sch.unroll({})")


@primitive("Bind")
def bind(state: State, loop: LoopRV, thread_axis: str) -> None:
    """Give a loop's iterations to the blocks or threads of a GPU. Those of `threadIdx` may add into one sum.

    On the CPU, blocks run on the thread pool and threads as plain loops.
    """
    if thread_axis not in _THREAD_AXES:
        raise ScheduleError(f"the thread axis is one of {', '.join(_THREAD_AXES)}, not {thread_axis!r:.60}")
    mark(state, loop, ForKind.THREAD_BINDING, f"sch.bind({{}}, {thread_axis!r})", thread_axis)


def mark(state: State, loop: LoopRV, kind: ForKind, call: str, thread: str | None = None) -> None:
    sref = state.loop(loop)
    state.replace(sref, marked := replace(sref.stmt, kind=kind, thread_binding=thread))
    state.instead = lambda: _alternatives(state.before, marked, call)


def _alternatives(func: PrimFunc, loop: For, call: str) -> Iterator[str]:
    """Give each iteration a sum of its own, cut the loop in two, mark another loop of the nest, or skew the nest."""
    if not (inside := [realize.block for realize in child_blocks(loop)]):
        return
    loops = next(root_sref(func).find(inside[0].uid)).loops
    position, nest = [other.uid for other in loops].index(loop.uid), f"sch.get_loops({block_source(inside[0], func)})"
    cuts = [f"sch.fission({block_source(block, func)}, {nest}[{position}])" for block in inside[1 : 1 + _MAX_CUTS]]
    yield call.format(f"sch.get_loops(sch.rfactor({nest}[{position}], 0))[{position}]")
    yield from (f"for half in {cut}: {call.format('half')}" for cut in cuts)
    yield from (call.format(f"{nest}[{n}]") for n in range(len(loops)) if n != position)
    if len(loops) > 1 and _is_wavefront(inside[0]):
        n = min(position, len(loops) - 2)
        for factor in (1, 2):
            turn = f"sch.reorder(sch.skew(inner, outer, {factor}), outer)"
            yield f"outer, inner = {nest}[{n}:{n + 2}]; {turn}; {call.format('outer')}"
    yield from (call.format(f"{cut}[{half}]") for cut in cuts for half in (0, 1))


def _is_wavefront(block: Block) -> bool:
    """Whether a block reads its own results from neighbours along two dimensions or more."""
    shifted = {
        dimension
        for store in walk(block)
        if isinstance(store, BufferStore)
        for load in loads_in(store.value)
        if load.buffer is store.buffer
        for dimension, (read, written) in enumerate(zip(load.indices, store.indices, strict=True))
        if read is not written
    }
    return len(shifted) > 1
