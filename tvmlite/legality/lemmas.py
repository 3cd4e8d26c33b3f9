"""What was proved of one function holds for each run of nests that is that function under other names."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from tvmlite.analysis.annotations import anonymous_key, function_key
from tvmlite.analysis.context import shape_vars
from tvmlite.analysis.memory import has_second_names, touched
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import PrimFunc, variable_of
from tvmlite.ir.stmt import BlockRealize, Stmt, sequence, statements
from tvmlite.ir.traversal import layout_expressions
from tvmlite.legality.fragments import without_same_ends
from tvmlite.legality.verdict import Repeated

_origins: WeakKeyDictionary[PrimFunc, PrimFunc] = WeakKeyDictionary()


def remember(before: PrimFunc, after: PrimFunc) -> None:
    """The two were proved equivalent."""
    if (origin := _origins.get(before, before)) is not after:
        _origins[after] = origin


def is_repetition(before: PrimFunc, after: PrimFunc, hint: Repeated) -> bool:
    models = _origins.get(hint.scheduled, hint.scheduled), hint.scheduled
    bodies = [body for func in (before, after, *models) if (body := _root_body(func)) is not None]
    if len(bodies) < 4 or before.params is not after.params or before.buffer_map is not after.buffer_map:
        return False
    *runs, outside = map(sequence, without_same_ends(statements(bodies[0]), statements(bodies[1])))
    shared = {variable_of(argument) for argument in hint.arguments}
    visible = touched(outside).all | {buffer.data for buffer in before.buffers}
    layouts = [size for own in hint.arguments if isinstance(own, Buffer) for size in layout_expressions(own)]
    return (
        not any(map(has_second_names, bodies))
        and all(touched(run).all & visible <= shared for run in runs)
        and all(size.vars <= set(shape_vars(before)) for size in layouts)  # which the model took to be no less than 0
        and all(
            anonymous_key(list(hint.arguments), run) == function_key(model)
            for run, model in zip(runs, models, strict=True)
        )
    )


def _root_body(func: PrimFunc) -> Stmt | None:
    root = func.body
    if not isinstance(root, BlockRealize) or ops.as_int(root.predicate) != 1:
        return None
    return None if root.block.iter_vars or root.block.init or root.block.match_buffers else root.block.body
