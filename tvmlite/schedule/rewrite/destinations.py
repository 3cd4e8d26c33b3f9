"""The loops that a block might move to, for the suggestions of a refusal."""

from __future__ import annotations

from collections.abc import Iterator

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, For
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.sref import root_sref
from tvmlite.schedule.state import block_source


def other_destinations(func: PrimFunc, block: Block, is_producer: bool, first: For | None = None) -> Iterator[str]:
    """Calls that move `block` into each loop of its consumers, or of its producers; to `first` before the others.

    A reduction may also roll into the reduce loops of an earlier one, which no plain move can enter.
    """
    root = root_sref(func)
    scope = next(root.find(block.uid)).scope
    flows = [d for d in (block_scope(scope.stmt)[block.uid] if scope else ()) if d.kind == DepKind.RAW]
    places: dict[object, str] = {}
    for other in [d.dst if is_producer else d.src for d in flows if (d.src if is_producer else d.dst).uid is block.uid]:
        for n, loop in enumerate(next(root.find(other.uid)).loops):
            places.setdefault(loop.uid, f"sch.get_loops({block_source(other, func)})[{n}]")
    for uid in sorted(places, key=lambda uid: first is None or uid is not first.uid):
        yield f"sch.{'' if is_producer else 'reverse_'}compute_at({block_source(block, func)}, {places[uid]})"
    if is_producer or block.init is None:
        return
    for source in _sources(scope.stmt, block) if scope else ():
        sref = next(root.find(source.uid))
        summed = {var for axis in source.iter_vars if axis.is_reduce for var in sref.realize.bindings[axis.var].vars}
        for n in [n for n, loop in enumerate(sref.loops) if loop.loop_var in summed]:
            yield f"sch.rolling_update({block_source(block, func)}, sch.get_loops({block_source(source, func)})[{n}])"


def _sources(scope: Block, block: Block) -> list[Block]:
    """The blocks whose results reach `block`, directly or through others, nearest first."""
    dependences, found = block_scope(scope), [block]
    for reader in found:
        writers = [d.src for d in dependences[reader.uid] if d.kind == DepKind.RAW and d.dst.uid is reader.uid]
        found += [writer for writer in dict.fromkeys(writers) if writer not in found]
    return found[1:]
