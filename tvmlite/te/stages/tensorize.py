"""Replaying `tensorize`. Each form of a stage intrinsic (body, reset, update) becomes one block intrinsic."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Block, IfThenElse, Stmt, root_block, sequence, statements
from tvmlite.ir.traversal import map_statements
from tvmlite.schedule import intrinsics
from tvmlite.schedule.handles import BlockRV, LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.reducers import Reduce
from tvmlite.te.stages.intrinsics import TensorIntrin
from tvmlite.te.stages.nest import Nest
from tvmlite.te.to_prim_func import create_prim_func


def tensorize(nest: Nest, tile: Sequence[Axis], intrinsic: TensorIntrin) -> None:
    """The body serves if the tile holds all of its reduction. Otherwise the reset comes before the outer part."""
    sch, loops = nest.sch, nest.loops_of(tile)
    outer_sums = nest.loops_of([axis for axis in nest.order if is_reduce_axis(axis) and axis not in set(tile)])
    if intrinsic.reduce_update is None or (intrinsic.body is not None and not outer_sums):
        nest.block = _replace(sch, nest.block, loops, _registered(intrinsic, "body"))
        return
    init = sch.decompose_reduction(nest.block, [*outer_sums, *loops][0])
    if intrinsic.reduce_init is not None:
        copies = {f"{loop.name}_init" for loop in loops}
        init_loops = [loop for loop in sch.get_loops(init) if loop.name in copies]
        _replace(sch, init, init_loops, _registered(intrinsic, "reset"))
    nest.block = _replace(sch, nest.block, loops, _registered(intrinsic, "update"))


def _replace(sch: Schedule, block: BlockRV, loops: Sequence[LoopRV], name: str) -> BlockRV:
    tile = sch.blockize(loops[0]) if loops else block
    sch.tensorize(tile, name)
    return tile


@cache
def _registered(intrinsic: TensorIntrin, form: str) -> str:
    """The name under which one form is a block intrinsic."""
    tensors = list(intrinsic.op.outputs if form == "reset" else intrinsic.buffers)
    stmt = {"body": intrinsic.body, "reset": intrinsic.reduce_init, "update": intrinsic.reduce_update}[form]
    assert stmt is not None
    arrays = {Var(tensor.name, "handle"): intrinsic.buffers[tensor] for tensor in tensors}
    stem = f"{intrinsic.name}_{form}"
    names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
    name = next(name for name in names if intrinsics.TensorIntrin.get(name, allow_missing=True) is None)
    implementation = PrimFunc(tuple(arrays), root_block(stmt), arrays)
    intrinsics.TensorIntrin.register(name, _description(intrinsic, form), implementation)
    return name


def _description(intrinsic: TensorIntrin, form: str) -> PrimFunc:
    if form == "reset" and isinstance(reduction := intrinsic.op.body[0], Reduce):
        return create_prim_func(replace(intrinsic.op, body=reduction.start).outputs)
    whole = create_prim_func(list(intrinsic.buffers))
    nests = [part for part in statements(whole.body.children[0].children[0]) if not isinstance(part, IfThenElse)]
    whole = whole.with_body(root_block(sequence(nests)))  # without the case of an empty sum, which the caller has
    return whole if form == "body" else whole.with_body(map_statements(whole.body, _without_init))


def _without_init(stmt: Stmt) -> Stmt:
    return replace(stmt, init=None) if isinstance(stmt, Block) else stmt
