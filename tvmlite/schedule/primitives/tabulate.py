"""Computing a function of one narrow number for all its values, and then looking it up."""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import BufferLoad, Var
from tvmlite.ir.stmt import AxisKind, Block, BufferStore, IterVar
from tvmlite.ir.traversal import Replacer, loads_in
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.rewrite.tiles import Tile
from tvmlite.schedule.state import State


@primitive("Tabulate")
def tabulate(state: State, block: BlockLike) -> BlockRV:
    """Have a block look its value up in a table, if that depends on just one element of 8 or 16 bits.

    Returns the block `<name>_table`, which fills the table just before the block's loops.
    """
    sref, scope = state.inner_block(block)
    store, argument = sref.stmt.body, sole_argument(sref.stmt)
    if argument is None or not isinstance(store, BufferStore):
        raise ScheduleError(
            f"block {sref.stmt.name_hint} must be one store of a value that depends on one element of 8 or 16 bits, "
            "and on nothing else",
            at=[sref.stmt],
        )
    code_type, name = f"uint{dtypes.bits(argument.dtype)}", f"{sref.stmt.name_hint}_table"
    code = IterVar(Range.from_min_extent(0, 1 << dtypes.bits(code_type)), Var("v_code"), AxisKind.SPATIAL)
    table = store.buffer.like(name, shape=[code.dom.extent])
    entry = Replacer({argument: ops.reinterpret(argument.dtype, ops.cast(code.var, code_type))}).expr(store.value)
    filling, filler = Tile([], {}, []).nest(name, [code], BufferStore(table, entry, (code.var,)))
    lookup = replace(store, value=table[ops.cast(ops.reinterpret(code_type, argument), "int32")])
    state.replace(sref, with_inferred_regions(replace(sref.stmt, body=lookup)))
    nest = state.sref(sref.stmt).path_from(scope.stmt)
    state.replace(nest, filling, nest.stmt)
    state.allocate(scope.stmt, table)
    return state.block_handle(filler)


def sole_argument(block: Block) -> BufferLoad | None:
    """The one narrow element that a block's value depends on."""
    if (
        not isinstance(store := block.body, BufferStore)
        or block.init is not None
        or dtypes.lanes(store.value.dtype) > 1
    ):
        return None
    loads = loads_in(store.value)
    if len(loads) != 1 or dtypes.lanes(loads[0].dtype) > 1 or loads[0].dtype == "bool":
        return None
    rest = Replacer({loads[0]: (stand_in := Var("x", loads[0].dtype))}).expr(store.value)
    return loads[0] if dtypes.bits(loads[0].dtype) in (8, 16) and rest.is_pure and rest.vars == {stand_in} else None
