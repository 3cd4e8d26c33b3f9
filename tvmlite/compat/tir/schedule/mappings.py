"""Pairing the loops and axes of a block with those of an intrinsic's description.

These only propose. Whether a tile really computes what the intrinsic does is for `tensorize` to decide.
"""

from __future__ import annotations

from dataclasses import dataclass

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BlockRealize, BufferStore, For, IterVar, perfect_nest
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.index_map import IndexMap
from tvmlite.schedule.inspection import FollowingSRef
from tvmlite.schedule.rewrite.blocks import axis_ranges
from tvmlite.schedule.schedule import Schedule


@dataclass(frozen=True, eq=False)
class TensorizeInfo:
    loop_map: dict[FollowingSRef, For]  # from a loop of the schedule to the description's
    desc_loop_indexer: dict[For, int]  # the position of each of the description's loops, outermost first
    block_iter_paddings: list[int] | None  # for `pad_einsum`, if an extent is no multiple of the description's


@dataclass(frozen=True, eq=False)
class AutoTensorizeMappingInfo:
    """In TVM's names, `lhs` is the block and `rhs` is the description."""

    mappings: list[IndexMap]
    lhs_buffer_map: dict[Buffer, Buffer]
    rhs_buffer_indices: dict[Buffer, list[PrimExpr]]
    lhs_iters: list[IterVar]
    rhs_iters: list[IterVar]


def _described_nest(desc_func: PrimFunc) -> tuple[list[For], BlockRealize]:
    if not isinstance(desc_func, PrimFunc):
        raise TypeError(f"expected a description, such as TensorIntrin.get(name).desc, not {desc_func!r:.60}")
    body = desc_func.body
    loops, realize = perfect_nest(body.block.body if isinstance(body, BlockRealize) else body)
    if not isinstance(realize, BlockRealize):
        raise ValueError("the description of an intrinsic must be one nest of loops around one block")
    return loops, realize


def get_tensorize_loop_mapping(
    sch: Schedule, block: BlockLike, desc_func: PrimFunc, allow_padding: bool = False
) -> TensorizeInfo | None:
    """The loop of the block that each loop of the description can be split from; None if one has no such loop.

    Axes are paired from the last to the first, each with the nearest axis of the same kind.
    """
    desc_loops, desc = _described_nest(desc_func)
    sref = sch.get_sref(block)
    axes, values = sref.stmt.iter_vars, sref.realize.iter_values
    unpaired, free_loops = list(range(len(axes))), list(sref.loops)
    loop_map, paddings = {}, [1] * len(axes)
    for desc_axis, desc_value in reversed(list(zip(desc.block.iter_vars, desc.iter_values, strict=True))):
        desc_loop = next((loop for loop in desc_loops if loop.loop_var is desc_value), None)
        alike = [n for n in unpaired if axes[n].iter_type == desc_axis.iter_type]
        if desc_loop is None or not alike:
            return None
        position = alike[-1]
        del unpaired[unpaired.index(position) :]
        terms = Analyzer().exact(values[position]).terms
        loop = next((loop for loop in reversed(free_loops) if terms.get(loop.loop_var) == 1), None)
        if loop is None:
            return None
        size = ops.as_int(desc_loop.extent)  # a symbolic size takes the whole loop
        if size and not sref.known.can_prove_equal(loop.extent % size, 0):
            if not allow_padding or values[position] is not loop.loop_var:
                return None
            paddings[position] = size
        free_loops.remove(loop)
        loop_map[sref.to(loop)] = desc_loop
    if len(loop_map) != len(desc_loops):
        return None
    indexer = {loop: n for n, loop in enumerate(desc_loops)}
    return TensorizeInfo(loop_map, indexer, paddings if max(paddings, default=1) > 1 else None)


def get_auto_tensorize_mapping_info(
    sch: Schedule, block: BlockLike, desc_func: PrimFunc
) -> AutoTensorizeMappingInfo | None:
    """How to fuse the axes of the block so that the last are the description's; None if the two compute differently.

    An axis is fused into the description's axis that has its kind and indexes the same buffers. The others come first.
    """
    own, desc = sch.get(block), _described_nest(desc_func)[1].block
    store, wanted = own.body, desc.body
    pairs: dict[BufferLoad, BufferLoad] = {}
    if not (
        isinstance(store, BufferStore)
        and isinstance(wanted, BufferStore)
        and _pair_loads(store.target, wanted.target, pairs)
        and _pair_loads(store.value, wanted.value, pairs)
        and len({load.buffer for load in pairs}) == len({load.buffer for load in pairs.values()}) == len(pairs)
    ):
        return None
    roles = {(a.iter_type, *[a.var in load.vars for load in pairs.values()]): a.var for a in desc.iter_vars}
    known = Analyzer().keeping_unit_loops().with_ranges(axis_ranges(own).items())
    used = [frozenset().union(*[known.simplify(index).vars for index in load.indices]) for load in pairs]
    outer: list[PrimExpr] = []
    fused: dict[Var, PrimExpr] = {}
    for axis in own.iter_vars:
        target = roles.get((axis.iter_type, *[axis.var in variables for variables in used]))
        if target is None:
            outer.append(axis.var)
        else:
            fused[target] = fused.get(target, 0) * axis.dom.extent + axis.var - axis.dom.min
    if len(fused) < len(desc.iter_vars):
        return None
    tile = [Analyzer().simplify(fused[axis.var]) for axis in desc.iter_vars]
    return AutoTensorizeMappingInfo(
        [IndexMap([axis.var for axis in own.iter_vars], outer + tile)],
        {load.buffer: partner.buffer for load, partner in pairs.items()},
        {partner.buffer: list(partner.indices) for partner in pairs.values()},
        list(own.iter_vars),
        list(desc.iter_vars),
    )


def _pair_loads(own: PrimExpr, wanted: PrimExpr, pairs: dict[BufferLoad, BufferLoad]) -> bool:
    """Whether two expressions differ only in their loads, which are entered in `pairs`."""
    if type(own) is not type(wanted) or own.dtype != wanted.dtype:
        return False
    if isinstance(own, BufferLoad) and isinstance(wanted, BufferLoad):
        return pairs.setdefault(own, wanted) is wanted
    if not own.operands or getattr(own, "op", None) != getattr(wanted, "op", None):
        return own is wanted
    return len(own.operands) == len(wanted.operands) and all(
        _pair_loads(a, b, pairs) for a, b in zip(own.operands, wanted.operands, strict=True)
    )
