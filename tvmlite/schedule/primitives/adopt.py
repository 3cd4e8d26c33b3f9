"""Taking a function that was edited or written by hand. It is the primitive that gives the judge no hint."""

from __future__ import annotations

from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.stmt import Stmt
from tvmlite.ir.traversal import map_statements
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.state import State


@primitive("Adopt")
def adopt(state: State, func: PrimFunc | IRModule) -> None:
    """Replace the function by `func`, if that provably computes the same. Parameters match by position.

    The function keeps its global symbol. Its old loops and blocks are gone, so get new handles.
    """
    state.select()
    if isinstance(func, IRModule) and (len(func.functions) == 1 or state.name in func.functions):
        func = func.functions.get(state.name or "") or next(iter(func.functions.values()))
    if not isinstance(func, PrimFunc):
        raise ScheduleError(f"expected a PrimFunc, as from from_source or T.prim_func, not a {type(func).__name__}")
    state.recorded["func"] = func
    symbol = {key: value for key, value in state.before.attrs.items() if key == "global_symbol"}
    state.func = func.without_attr("global_symbol").with_attr(symbol).with_body(map_statements(func.body, Stmt.fresh))
