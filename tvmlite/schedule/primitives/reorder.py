"""Putting loops in another order."""

from __future__ import annotations

from tvmlite.ir.stmt import For, nest, perfect_nest
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite.bounds import with_bounds_for_order
from tvmlite.schedule.rewrite.distribution import distributed
from tvmlite.schedule.state import State


@primitive("Reorder")
def reorder(state: State, *ordered_loops: LoopRV) -> None:
    """Put loops of one nest in this order. The loops between them stay where they are.

    Ranges that depend on each other are worked out anew. Other statements between the loops get loops of their own.
    """
    srefs = [state.loop(loop) for loop in ordered_loops]
    wanted = [sref.stmt for sref in srefs]
    if len(set(wanted)) < len(wanted):
        raise ScheduleError("a loop is named twice", at=wanted)
    if len(wanted) < 2:
        return
    top, *_, bottom = by_depth = sorted(srefs, key=lambda sref: len(list(sref.outward())))
    if not all(sref.stmt in bottom.loops for sref in by_depth[:-1]):
        raise ScheduleError("the loops must lie one inside another, with no block between them", at=wanted)
    if bottom.stmt not in perfect_nest(top.stmt)[0]:
        if srefs == by_depth:
            return
        state.replace(top, *distributed(top.stmt, bottom))
        state.pass_through(state.func)
        top = state.sref(top.stmt)
    chain, places = perfect_nest(top.stmt)[0], [loop.uid for loop in wanted]
    by_uid = {loop.uid: loop for loop in chain}
    if bottom.stmt.uid not in by_uid:
        raise ScheduleError("a let, a test or an allocation stands between the loops", at=wanted)
    chain = chain[: list(by_uid).index(bottom.stmt.uid) + 1]
    order = iter(places)
    reordered: list[For] = [by_uid[next(order)] if loop.uid in places else loop for loop in chain]
    state.replace(top, nest(with_bounds_for_order(chain, reordered, top.known), chain[-1].body))
