"""Scheduling a run of top-level nests as a function of its own, so that a model's like layers are scheduled once."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tvmlite.analysis.annotations import function_key, with_fetches_renamed
from tvmlite.analysis.context import shape_vars
from tvmlite.analysis.memory import has_second_names, touched_by_children
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.fingerprint import fingerprint
from tvmlite.ir.function import PrimFunc, function_of, parameters_of, variable_of
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, BlockRealize, Stmt, root_block, sequence, statements
from tvmlite.ir.traversal import Renewer, layout_expressions, map_statements, walk
from tvmlite.legality.verdict import Repeated
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.primitive import Steps, primitive
from tvmlite.schedule.sref import keys_within
from tvmlite.schedule.state import State
from tvmlite.schedule.trace import Trace


class _Run(NamedTuple):
    root: Block
    span: slice  # among the root's statements
    func: PrimFunc


def get_part(sch: Steps, first: BlockLike, last: BlockLike) -> PrimFunc:
    """The top-level nests from that of `first` to that of `last`, as a function of what they share with the rest."""
    return _run(sch._state(), first, last).func


@primitive("AdoptPart")
def adopt_part(state: State, first: BlockLike, last: BlockLike, part: Steps | PrimFunc, trace: str = "") -> None:
    """Give those nests what another schedule made of a function that is their `get_part`, but for its names.

    A trace keeps that function and the other schedule's trace, as JSON text, and passes them in its place.
    """
    run = _run(state, first, last)
    other = _replayed(part, trace) if isinstance(part, PrimFunc) and isinstance(trace, str) else part
    if not isinstance(other, Steps) or len(other.mod.functions) != 1:
        raise ScheduleError(f"expected a Schedule of a function from get_part, not {part!r:.60}")
    (model,), (scheduled,) = other._first_functions.values(), other.mod.functions.values()
    if function_key(model) != function_key(run.func) or not isinstance(scheduled.body, BlockRealize):
        raise ScheduleError("the other schedule began with a function that differs from these nests in more than names")
    state.recorded.update(part=model, trace=json.dumps(other.trace.as_json()))
    if scheduled is model:
        return
    new, parts = _renamed(scheduled, model, run.func), list(statements(run.root.body))
    parts[run.span] = statements(new.body)
    kept = [buffer for buffer in run.root.alloc_buffers if buffer not in _root_of(run.func).alloc_buffers]
    root = replace(run.root, body=sequence(parts), alloc_buffers=(*kept, *new.alloc_buffers))
    state.func = state.func.with_body(state.func.body.with_children([root]))
    state.hint = Repeated(scheduled, parameters_of(run.func))


def _replayed(func: PrimFunc, trace: str) -> Steps:
    from tvmlite.schedule.schedule import Schedule  # which lists this primitive

    try:
        Trace.apply_json_to_schedule(json.loads(trace), sch := Schedule(func))
    except ValueError as error:
        raise ScheduleError(f"the part's trace cannot be read: {error}") from None
    return sch


def _run(state: State, first: BlockLike, last: BlockLike) -> _Run:
    ends = [state.block(block).stmt for block in (first, last)]
    if (key := (ends[0], ends[1])) not in (found := _runs_of(state.func)):
        found[key] = _run_between(state.func, ends)
    return found[key]


@cached_on_node
def _runs_of(func: PrimFunc) -> dict[tuple[Block, Block], _Run]:
    """`adopt_part` usually follows `get_part`."""
    return {}


def _run_between(func: PrimFunc, ends: Sequence[Block]) -> _Run:
    root = _root_of(func)
    parts = statements(root.body)
    places = [n for end in ends for n, part in enumerate(parts) if end.uid in keys_within(part)]
    if len(places) < 2 or places[0] > places[1] or has_second_names(root.body):
        raise ScheduleError(
            "a part runs from one block to a later one, in a function with no windows or pointers", at=ends
        )
    span = slice(places[0], places[1] + 1)
    body, used = sequence(parts[span]), touched_by_children(root.body) if len(parts) > 1 else []
    others = frozenset().union(*[own.all for own in (*used[: span.start], *used[span.stop :])])
    mentioned = fingerprint(body, with_names=False).parts
    given, allocated = set(func.buffers), set(root.alloc_buffers)
    buffers = [part for part in mentioned if isinstance(part, Buffer) and (part in given or part in allocated)]
    shared = [buffer for buffer in buffers if buffer in given or buffer.data in others]
    sizes = {size for buffer in shared for size in layout_expressions(buffer)}
    outer = {*func.params, *shape_vars(func)} - sizes
    scalars = [part for part in mentioned if isinstance(part, Var) and part in outer]
    own = function_of([*shared, *scalars], root_block(body, [buffer for buffer in buffers if buffer not in shared]))
    return _Run(root, span, replace(own, attrs=func.without_attr("global_symbol").attrs))


def _root_of(func: PrimFunc) -> Block:
    if not isinstance(func.body, BlockRealize):
        raise ScheduleError("the function has no root block")
    return func.body.block


def _renamed(scheduled: PrimFunc, model: PrimFunc, own: PrimFunc) -> Block:
    """The root of `scheduled`, in the terms of `own`. A name that a step made from another keeps its ending."""
    given = list(zip(parameters_of(scheduled), parameters_of(own), strict=True))
    buffers = {old: new for old, new in given if isinstance(old, Buffer) and isinstance(new, Buffer)}
    variables = {variable_of(old): variable_of(new) for old, new in given}
    for old, new in buffers.items():
        sizes = zip(layout_expressions(old), layout_expressions(new), strict=False)
        variables |= {size: other for size, other in sizes if isinstance(size, Var) and isinstance(other, Var)}
    block_names, buffer_names = (
        dict(zip(names(model), names(own), strict=True)) for names in (_block_names, _buffer_names)
    )

    def rename(stmt: Stmt) -> Stmt:
        return replace(stmt, name_hint=_translated(stmt.name_hint, block_names)) if isinstance(stmt, Block) else stmt

    root = _Copier(variables, buffers, buffer_names).stmt(scheduled.body)
    root = with_fetches_renamed(map_statements(root, rename), lambda _, name: [_translated(name, buffer_names)])
    return _root_of(scheduled.with_body(root))


def _block_names(func: PrimFunc) -> Sequence[str]:
    return [stmt.name_hint for stmt in walk(func.body) if isinstance(stmt, Block)]


def _buffer_names(func: PrimFunc) -> Sequence[str]:
    return [buffer.name for buffer in (*func.buffers, *_root_of(func).alloc_buffers)]


def _translated(name: str, names: Mapping[str, str]) -> str:
    stem = max([old for old in names if f"{name}_".startswith(f"{old}_")], key=len, default=None)
    return name if stem is None else names[stem] + name[len(stem) :]


class _Copier(Renewer):
    def __init__(
        self, variables: Mapping[Var, Var], buffers: Mapping[Buffer, Buffer], names: Mapping[str, str]
    ) -> None:
        super().__init__(variables, buffers)
        self.names = names

    def declare_buffer(self, buffer: Buffer) -> Buffer:
        self.buffers[buffer] = replace(super().declare_buffer(buffer), name=_translated(buffer.name, self.names))
        return self.buffers[buffer]
