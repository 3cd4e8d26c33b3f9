"""Saying how a loop's iterations run: in parallel, in vector lanes or unrolled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import For, ForKind
from tvmlite.schedule.handles import LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.site import child_blocks
from tvmlite.schedule.state import State, block_source, loop_sources, root_site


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


def mark(state: State, loop: LoopRV, kind: ForKind, call: str, thread: str | None = None) -> None:
    site = state.loop(loop)
    state.replace(site, marked := replace(site.stmt, kind=kind, thread_binding=thread))
    if marked.is_unordered:
        state.require_independent_iterations(marked, instead=lambda: _alternatives(state.before, marked, call))


def _alternatives(func: PrimFunc, loop: For, call: str) -> Iterator[str]:
    """Give each iteration a sum of its own, or else mark another loop of the nest."""
    for realize in child_blocks(loop)[:1]:
        loops = next(root_site(func).find(realize.block.uid)).loops
        position = [other.uid for other in loops].index(loop.uid)
        for source in loop_sources(func, loop):
            yield call.format(f"sch.get_loops(sch.rfactor({source}, 0))[{position}]")
        yield from (
            call.format(f"sch.get_loops({block_source(realize.block)})[{n}]")
            for n in range(len(loops))
            if n != position
        )
