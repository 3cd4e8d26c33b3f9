"""Variants of a loop, of which a test chooses one when the kernel runs."""

from __future__ import annotations

import ast
import itertools
from dataclasses import replace

from tvmlite.analysis.memory import has_second_names, touched
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.error import DiagnosticError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, Evaluate, For, IfThenElse, Stmt, sequence
from tvmlite.ir.traversal import Renewer, map_statements, substitute, walk, with_children
from tvmlite.ir.verify import size_vars
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import ExprRV, LoopRV
from tvmlite.schedule.primitive import primitive
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import State
from tvmlite.script.text import from_source


@primitive("Specialize")
def specialize(state: State, loop: LoopRV, condition: PrimExpr | str) -> list[LoopRV]:
    """Two copies of a loop: for when a test on sizes or outer loops holds, and for when it does not.

    Each knows its case. The blocks of the first get `_special` after their names, and so do its copies of the
    temporaries that only the loop uses. The test may be given as text.
    """
    sref = state.loop(loop)
    names = {var.name: var for var in (*size_vars(state.func), *state.func.params) if var.dtype != "handle"}
    names |= {own.loop_var.name: own.loop_var for own in sref.context.loops}
    test = _test(condition, names, sref)
    if not test.vars.isdisjoint(own.loop_var for own in sref.context.loops):
        state.recorded["condition"] = str(test)  # a replay has other variables for its loops

    blocks = [part.name_hint for part in walk(sref.stmt) if isinstance(part, Block)]
    endings = (f"_special{f'_{n}' * (n > 1)}" for n in itertools.count(1))
    ending = next(own for own in endings if not any(state.find(name + own) for name in blocks))

    def renamed(stmt: Stmt) -> Stmt:
        return stmt.fresh(name_hint=stmt.name_hint + ending) if isinstance(stmt, Block) else stmt.fresh()

    is_for_whole_call = not sref.context.loops and sref.scope is not None
    own = {b: b.like(b.name + ending) for b in _scratch_of(sref) if is_for_whole_call}
    special = map_statements(Renewer(buffers=own).stmt(sref.stmt), renamed)
    cases = [_in_case(case, sref.known.assuming(fact)) for case, fact in ((special, test), (sref.stmt, negated(test)))]
    for branches in ((special, sref.stmt), (cases[0], sref.stmt), cases):
        state.replace(sref, IfThenElse(test, *branches))
        if own:
            state.allocate(state.scope_of(sref).stmt, *own.values())
        state.pass_through(state.func)
    return [state.loop_handle(case) for case in cases if isinstance(case, For)]


def _scratch_of(sref: StmtSRef[For]) -> list[Buffer]:
    """The temporaries that nothing but the loop uses."""
    if sref.scope is None:
        return []
    unused = touched(sref.stmt).all - touched(sref.replaced(sequence())).all
    is_plain = not has_second_names(sref.stmt)
    return [
        buffer for buffer in sref.scope.stmt.alloc_buffers if buffer.data in unused and is_plain and not buffer.strides
    ]


def _test(condition: PrimExpr | str, names: dict[str, Var], sref: StmtSRef[For]) -> PrimExpr:
    if isinstance(condition, str):
        condition = _parsed(condition, names)
    if not isinstance(condition, PrimExpr) or condition.dtype != "bool" or not condition.is_pure or not condition.vars:
        raise ScheduleError(f"the condition is a test of sizes or outer loops, such as n < 4, not {condition!r:.60}")
    around = {own.loop_var for own in sref.context.loops}
    values: dict[Var, PrimExpr] = {}
    for var in condition.vars - around:
        if not isinstance(var, ExprRV) and var.name not in names:
            raise ScheduleError(f"{var} is neither a size nor a loop around loop {sref.stmt.loop_var}", at=[sref.stmt])
        values[var] = ops.const(var.value) if isinstance(var, ExprRV) else names[var.name]
    return substitute(condition, values)


def _parsed(text: str, names: dict[str, Var]) -> PrimExpr:
    """As the test of a function that has these names for parameters."""
    usable = [var for name, var in names.items() if name.isidentifier() and name in text]
    parameters = ", ".join(f"{var.name}: T.{var.dtype}" for var in usable)
    try:
        ast.parse(text.strip(), mode="eval")  # one expression, and so nothing that could close the call below
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ScheduleError(f"the condition {text!r:.60} is not one expression, such as n < 4") from None
    try:
        func = from_source(f"@T.prim_func\ndef test({parameters}):\n    T.evaluate({' '.join(text.split())})")
    except DiagnosticError as error:
        raise ScheduleError(f"the condition {text!r:.60} cannot be read: {error.message}") from None
    found = [stmt.value for stmt in walk(func.body) if isinstance(stmt, Evaluate)]
    return substitute(found[0], dict(zip(func.params, usable, strict=True))) if found else ops.const(0)


def _in_case(stmt: Stmt, known: Analyzer) -> Stmt:
    """With the extents that are constant now, and without the guards that always hold."""
    if isinstance(stmt, BlockRealize):
        guards = ops.conjuncts(stmt.predicate)
        kept = [guard for guard in guards if not (guard.is_pure and known.can_prove(guard))]
        return stmt if len(kept) == len(guards) else replace(stmt, predicate=ops.all_of(kept))
    if isinstance(stmt, For):
        extent = known.constant(stmt.extent) if stmt.extent.vars and stmt.extent.is_pure else None
        stmt = stmt if extent is None else replace(stmt, extent=ops.const(extent, stmt.extent.dtype))
        known = known.inside(stmt)
    return with_children(stmt, [_in_case(child, known) for child in stmt.children])
