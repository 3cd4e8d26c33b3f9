"""Saying how a loop's iterations run: in parallel, in vector lanes, unrolled, or as the threads of a GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import For, ForKind
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.sref import child_blocks, root_sref
from tvmlite.schedule.state import State, block_source, loop_source

_THREAD_AXES = (*[f"{name}.{axis}" for name in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"], "vthread")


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
    """Give each iteration a sum of its own, or else mark another loop of the nest."""
    for realize in child_blocks(loop)[:1]:
        loops = next(root_sref(func).find(realize.block.uid)).loops
        position = [other.uid for other in loops].index(loop.uid)
        yield call.format(f"sch.get_loops(sch.rfactor({loop_source(func, loop)}, 0))[{position}]")
        yield from (
            call.format(f"sch.get_loops({block_source(realize.block, func)})[{n}]")
            for n in range(len(loops))
            if n != position
        )
