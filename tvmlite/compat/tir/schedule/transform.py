"""TVM's `tir.schedule.transform`: recipes that are made of public primitives, so a trace records their steps.

Like one primitive, a recipe that is refused part of the way changes nothing.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from tvmlite.compat.tir.schedule.mappings import TensorizeInfo, get_tensorize_loop_mapping
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import AxisKind
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.intrinsics import intrinsic_named
from tvmlite.schedule.schedule import Schedule

__all__ = ["BlockInfo", "IterInfo", "normalize_prim_func", "tile_with_tensor_intrin"]

_LETTERS = {AxisKind.SPATIAL: "S", AxisKind.REDUCE: "R"}


def tile_with_tensor_intrin(
    sch: Schedule, block: BlockLike, intrin_name: str, allow_padding: bool = False
) -> LoopRV | None:
    """Split and reorder the loops of a block so that the innermost are the intrinsic's. Returns the first of those.

    Returns None, and changes nothing, if `get_tensorize_loop_mapping` finds no loops for the intrinsic.
    """
    info = get_tensorize_loop_mapping(sch, block, intrinsic_named(intrin_name).desc, allow_padding)
    with sch._all_or_nothing():
        return None if info is None else _tile(sch, block, info)


def _tile(sch: Schedule, block: BlockLike, info: TensorizeInfo) -> LoopRV:
    if info.block_iter_paddings:
        _pad(sch, block, info.block_iter_paddings)
    loops = {sch.get(loop).uid: loop for loop in sch.get_loops(block)}
    inner = {}
    for sref, desc_loop in info.loop_map.items():
        loop, size = loops[sref.uid], ops.as_int(desc_loop.extent)
        inner[info.desc_loop_indexer[desc_loop]] = sch.split(loop, [None, size])[1] if size else loop
    tile = {sch.get(inner[n]): inner[n] for n in sorted(inner)}
    nest = sch.get_loops(block)
    first = min(n for n, loop in enumerate(nest) if sch.get(loop) in tile)
    sch.reorder(*[loop for loop in nest[first:] if sch.get(loop) not in tile], *tile.values())
    return inner[0]


def _pad(sch: Schedule, block: BlockLike, paddings: list[int]) -> None:
    """Pad the block, and compute its neighbours in the new copies where that is legal, which saves their buffers."""
    producers, consumers = sch.get_producers(block), sch.get_consumers(block)
    sch.pad_einsum(block, paddings)
    still_adjacent = {sch.get(other) for other in (*sch.get_producers(block), *sch.get_consumers(block))}
    steps = [(sch.compute_inline, other) for other in producers]
    steps += [(sch.reverse_compute_inline, other) for other in consumers]
    for inline, other in [step for step in steps if sch.get(step[1]) not in still_adjacent]:
        with suppress(ScheduleError):
            inline(other)


@dataclass(frozen=True, eq=False)
class IterInfo:
    kind: str  # "S" for spatial, "R" for reduce and "O" for any other
    var: Var
    dom: int | PrimExpr  # the extent
    loop_rv: LoopRV


@dataclass(frozen=True, eq=False)
class BlockInfo:
    name: str
    iters: list[IterInfo]
    block_rv: BlockRV

    def dom(self) -> list[int | PrimExpr]:
        return [axis.dom for axis in self.iters]

    def dom_kind(self) -> str:
        return "".join(axis.kind for axis in self.iters)

    def is_injective(self) -> bool:
        return set(self.dom_kind()) <= {"S"}

    def is_reduction(self) -> bool:
        return "R" in self.dom_kind()


def normalize_prim_func(sch: Schedule) -> list[BlockInfo] | None:
    """Drop the axes of extent 1 from every block, leaving each at least one spatial axis, and describe the blocks.

    Returns None, and changes nothing, unless each block has a nest of its own with one loop for each axis.
    """
    blocks = sch.get_child_blocks(sch.get_block("root"))
    for sref in map(sch.get_sref, blocks):
        values, loops = sref.realize.iter_values, sref.loops
        is_plain = len(values) == len(loops) and all(
            value is loop.loop_var and ops.as_int(loop.min) == 0 for value, loop in zip(values, loops, strict=True)
        )
        if (loops and not is_plain) or sref.alone().loops:
            return None
    with sch._all_or_nothing():
        return [_normalized(sch, block) for block in blocks]


def _normalized(sch: Schedule, block: BlockRV) -> BlockInfo:
    axes = sch.get(block).iter_vars
    kept = [axis for axis in axes if ops.as_int(axis.dom.extent) != 1]
    unit = [] if any(axis.iter_type == AxisKind.SPATIAL for axis in kept) else [ops.const(0)]
    if unit or len(kept) < len(axes):
        sch.transform_block_layout(block, IndexMap([axis.var for axis in axes], unit + [axis.var for axis in kept]))
    iters = [
        IterInfo(_LETTERS.get(axis.iter_type, "O"), axis.var, ops.as_int(axis.dom.extent) or axis.dom.extent, loop)
        for axis, loop in zip(sch.get(block).iter_vars, sch.get_loops(block), strict=True)
    ]
    return BlockInfo(sch.get(block).name_hint, iters, block)
