"""Deciding which loops really run on threads or in lanes. Running a loop in order instead is always right."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

from tvmlite.analysis.memory import touched
from tvmlite.analysis.operations import Operation, by_loop, by_memory, operations
from tvmlite.arith.integer_sets import UndecidedError
from tvmlite.ir import ops
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import For, ForKind, Stmt
from tvmlite.ir.traversal import walk, with_children
from tvmlite.legality.races import race_on

_MOST_ROWS = 16  # of vectors, that a vectorized loop around another is unrolled into


def settle_loop_kinds(func: PrimFunc) -> PrimFunc:
    """GPU blocks become threads and GPU threads plain loops; so does a parallel loop inside an unordered one."""
    if not any(isinstance(loop, For) and loop.is_unordered for loop in walk(func.body)):
        return func
    inside = by_loop(operations(func, touched(func.body).writes))

    def settle(stmt: Stmt, on_threads: bool, in_lanes: bool) -> Stmt:
        if isinstance(stmt, For) and stmt.is_unordered:
            kind = ForKind.PARALLEL if (stmt.thread_binding or "").startswith("blockIdx") else stmt.kind
            is_taken = in_lanes or kind == ForKind.THREAD_BINDING or (kind == ForKind.PARALLEL and on_threads)
            has_inner_lanes = kind == ForKind.VECTORIZED and any(
                isinstance(s, For) and s.kind == kind for s in walk(stmt.body)
            )
            if has_inner_lanes or (is_taken and kind == ForKind.VECTORIZED):
                kind = ForKind.UNROLLED if (ops.as_int(stmt.extent) or 0) <= _MOST_ROWS else ForKind.SERIAL
            elif is_taken or ops.as_int(stmt.extent) == 1 or not _is_safe(func, stmt, inside.get(stmt.uid, [])):
                kind = ForKind.SERIAL
            stmt = replace(stmt, kind=kind, thread_binding=None)
            on_threads, in_lanes = on_threads or kind == ForKind.PARALLEL, in_lanes or kind == ForKind.VECTORIZED
        return with_children(stmt, [settle(child, on_threads, in_lanes) for child in stmt.children])

    return func.with_body(settle(func.body, False, False))


def _is_safe(func: PrimFunc, loop: For, inside: Sequence[Operation]) -> bool:
    """Where nothing can be proved about a parameter, such as for a scatter, a hand-written loop is believed."""
    parameters, users = {buffer.data for buffer in func.buffers}, by_memory(inside)
    for memory in dict.fromkeys(access.buffer.data for op in inside for access in op.writes):  # beneath any window
        try:
            race = race_on(func, loop, memory, users[memory], may_privatize=False)
            is_doubtful = race is not None
        except UndecidedError:
            race, is_doubtful = None, True
        if race and race.is_certain and memory in parameters:
            warnings.warn(f"loop {loop.loop_var} runs in order, because {race.text}", stacklevel=2)
            return False
        if is_doubtful and (memory not in parameters or loop.kind == ForKind.VECTORIZED):
            return False
    return True


def is_independent(func: PrimFunc, loop: For) -> bool:
    """Whether it is proved that no two iterations touch the same element of what either writes."""
    written = touched(loop).writes
    marked = replace(loop, kind=ForKind.PARALLEL)
    try:
        users = by_memory(operations(func, written))
        return not any(
            race_on(func, marked, memory, users[memory], may_privatize=False) for memory in users if memory in written
        )
    except UndecidedError:
        return False
