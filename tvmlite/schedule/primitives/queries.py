"""Finding blocks and loops."""

from __future__ import annotations

from tvmlite.ir.stmt import Block
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite.blocks import outputs_of
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.sref import body_blocks, child_blocks
from tvmlite.schedule.state import State


@primitive("GetBlock", pure=True)
def get_block(state: State, name: str, func_name: str | None = None) -> BlockRV:
    """The one block with this name."""
    block = state.block(name, func_name).stmt
    state.recorded["func_name"] = state.name
    return state.block_handle(block)


@primitive("WorkOn")
def work_on(state: State, func_name: str) -> None:
    """From now on, look blocks up by name in this function."""
    state.select(func_name)
    state.default = state.name


@primitive("GetLoops", pure=True)
def get_loops(state: State, block: BlockLike) -> list[LoopRV]:
    """The loops around a block, outermost first, up to the block that encloses them."""
    return [state.loop_handle(loop) for loop in state.block(block).loops]


@primitive("GetChildBlocks", pure=True)
def get_child_blocks(state: State, block_or_loop: BlockLike | LoopRV) -> list[BlockRV]:
    """The blocks directly inside a loop, or a block's body. Those of a T.init are found by name."""
    sref = state.loop(block_or_loop) if isinstance(block_or_loop, LoopRV) else state.block(block_or_loop)
    return [state.block_handle(realize.block) for realize in body_blocks(sref.stmt)]


@primitive("GetProducers", pure=True)
def get_producers(state: State, block: BlockLike) -> list[BlockRV]:
    """The earlier blocks of the same scope that write what a block reads or writes."""
    return [state.block_handle(other) for other in _neighbours(state, block, earlier=True)]


@primitive("GetConsumers", pure=True)
def get_consumers(state: State, block: BlockLike) -> list[BlockRV]:
    """The later blocks of the same scope that read or write what a block writes."""
    return [state.block_handle(other) for other in _neighbours(state, block, earlier=False)]


def _neighbours(state: State, block: BlockLike, earlier: bool) -> list[Block]:
    sref = state.block(block)
    dependences = block_scope(sref.scope.stmt)[sref.stmt.uid] if sref.scope else []
    others = [d.src if earlier else d.dst for d in dependences if d.kind != DepKind.WAR]
    return [other for other in dict.fromkeys(others) if other is not sref.stmt]


@primitive("GetOutputBlocks", pure=True)
def get_output_blocks(state: State, scope_block: BlockLike) -> list[BlockRV]:
    """The blocks directly inside `scope_block` that write a buffer which it does not allocate."""
    scope = state.block(scope_block).stmt
    return [state.block_handle(r.block) for r in child_blocks(scope) if outputs_of(r.block, scope)]
