"""The formulas that a stage shows after `cache_write` or `rfactor`. They are for reading: primitives make the code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.traversal import substitute
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.reducers import Reduce
from tvmlite.te.stages.axes import Axes


def over_axes(body: Sequence[PrimExpr], axes: Axes, new: Mapping[Var, Axis]) -> tuple[PrimExpr, ...]:
    """`body` in terms of other axes. `new` gives the one that stands for each leaf."""
    values: dict[Var, PrimExpr] = dict(new)
    inside: list[PrimExpr] = []
    for step in reversed(axes.steps):
        place = ops.const(0)
        for axis in step.new:
            place = place * axis.dom.extent + values[axis]
        if step.factors:
            inside.append(place < step.old[0].dom.extent)
        for n, axis in enumerate(step.old):
            digit = place // ops.product(later.dom.extent for later in step.old[n + 1 :])
            values[axis] = axis.dom.min + (digit % axis.dom.extent if n else digit)
    known = Analyzer().with_ranges((axis, axis.dom) for axis in new.values())
    first = body[0]
    if not isinstance(first, Reduce):
        return tuple(substitute(formula, values) for formula in body)
    reduction = replace(
        first,
        source=tuple(substitute(term, values) for term in first.source),
        axis=tuple(filter(is_reduce_axis, new.values())),
        condition=ops.all_of([substitute(first.condition, values), *map(known.simplify, inside)]),
    )
    return _components(reduction)


def place_among_leaves(axes: Axes) -> list[PrimExpr]:
    """The value of each spatial leaf, in terms of the axes that the stage began with."""
    values: dict[Var, PrimExpr] = {root: root - root.dom.min for root in axes.roots}
    for step in axes.steps:
        place = ops.const(0)
        for axis in step.old:
            place = place * axis.dom.extent + values[axis]
        inner = step.new[-1].dom.extent
        values.update(zip(step.new, (place // inner, place % inner) if step.factors else (place,), strict=True))
    return [values[leaf] for leaf in axes.leaves if not is_reduce_axis(leaf)]


def total_of(reduction: PrimExpr, partials: Sequence[PrimExpr], axis: Axis) -> tuple[PrimExpr, ...]:
    """The reduction over `axis` of its own partial results."""
    assert isinstance(reduction, Reduce)
    return _components(replace(reduction, source=tuple(partials), axis=(axis,), condition=ops.const(True)))


def without_init(body: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
    """Partial results start from the identity, so that the total takes the init in only once."""
    return tuple(replace(formula, init=()) if isinstance(formula, Reduce) else formula for formula in body)


def _components(reduction: Reduce) -> tuple[PrimExpr, ...]:
    return tuple(replace(reduction, value_index=n) for n in range(len(reduction.source)))
