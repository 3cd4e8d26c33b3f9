"""How a stage's axes come from one another. This is bookkeeping only: no loop exists yet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import PrimExpr, node
from tvmlite.ir.stmt import AxisKind
from tvmlite.te.axes import Axis
from tvmlite.te.stages.calls import Call


@node
class ThreadAxis(Axis):
    """The index of a GPU block or thread, to bind an axis to."""

    thread_tag: str = ""


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    """`thread_axis("threadIdx.x")`, or with a range first, `thread_axis((0, 8), "threadIdx.x")`."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag or not isinstance(tag, str):
        raise InvalidIRError('a thread axis needs a tag, as in te.thread_axis("threadIdx.x")')
    if isinstance(dom, tuple | list) and len(dom) == 2:
        dom = Range.between(*dom)
    if not (dom is None or isinstance(dom, Range)):
        raise InvalidIRError(f"the range of the thread axis {tag} is a pair (start, stop), not {dom!r}")
    return ThreadAxis(name or tag, "int32", dom, AxisKind.THREAD, tag)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Step:
    """Some axes replaced by others: a split if it has `factors`, else a fuse."""

    call: Call
    old: tuple[Axis, ...]
    new: tuple[Axis, ...]
    factors: tuple[PrimExpr | None, ...] = ()


def position(axes: Iterable[Axis], axis: object) -> int | None:
    """`list.index` would compare with `==`, which builds an expression."""
    return next((n for n, other in enumerate(axes) if other is axis), None)


@dataclass(eq=False)
class Axes:
    """The axes that a stage began with, the steps since, and the axes that those leave, outermost first."""

    roots: tuple[Axis, ...]
    leaves: list[Axis]
    ordered_by: Call
    steps: list[Step] = field(default_factory=list)

    def place(self, axis: object, call: Call) -> int:
        if (found := position(self.leaves, axis)) is not None:
            return found
        listed = ", ".join(leaf.name for leaf in self.leaves) or "none"
        if not isinstance(axis, Axis):
            raise call.refusal(f"{axis!r:.60} is no axis; the stage's axes are: {listed}")
        step = self.consumer_of(axis)
        fate = f"was replaced by {step.call.text}" if step else "is not an axis of the stage"
        raise call.refusal(f"{axis.name} {fate}; the stage's axes are now: {listed}")

    def consumer_of(self, axis: Axis) -> Step | None:
        return next((step for step in self.steps if axis in set(step.old)), None)

    def heir(self, axis: Axis, piece: int) -> Axis:
        """The leaf that an axis has become part of, following the outer (0) or inner (-1) piece of each split."""
        while step := self.consumer_of(axis):
            axis = step.new[piece]
        return axis

    def split(self, call: Call, parent: Axis, factors: tuple[PrimExpr | None, PrimExpr | None]) -> tuple[Axis, Axis]:
        at, (given,) = self.place(parent, call), [factor for factor in factors if factor is not None]
        extents = [ops.ceildiv(parent.dom.extent, given) if factor is None else factor for factor in factors]
        outer, inner = (
            _axis(f"{parent.name}.{piece}", extent, parent.iter_type)
            for piece, extent in zip(("outer", "inner"), extents, strict=True)
        )
        self.leaves[at : at + 1] = outer, inner
        self.steps.append(Step(call, (parent,), (outer, inner), factors))
        return outer, inner

    def fuse(self, call: Call, axes: Sequence[Axis]) -> Axis:
        places = sorted(self.place(axis, call) for axis in axes)
        first = min(places, default=0)
        if places != list(range(first, first + len(places))):
            order = ", ".join(leaf.name for leaf in self.leaves)
            raise call.refusal(f"the axes must be distinct neighbours, but the order is {order}; reorder them first")
        parts = tuple(self.leaves[n] for n in places)
        if len(parts) == 1:
            return parts[0]
        name = ".".join([*[part.name for part in parts], "fused"]) if parts else "singleton"
        kind = max((part.iter_type for part in parts), default=AxisKind.SPATIAL)
        fused = _axis(name, ops.product(part.dom.extent for part in parts), kind)
        self.leaves[first : first + len(parts)] = [fused]
        self.steps.append(Step(call, parts, (fused,)))
        return fused

    def reorder(self, call: Call, axes: Sequence[Axis]) -> None:
        places = sorted({self.place(axis, call) for axis in axes})
        if len(places) < len(axes):
            raise call.refusal("an axis is named twice")
        for at, axis in zip(places, axes, strict=True):
            self.leaves[at] = axis
        self.ordered_by = call

    def leading_to(self, call: Call, axes: Sequence[Axis], without: Sequence[Step] = ()) -> Axes:
        """A fresh start from these axes. Only the steps that made them are kept."""
        roots, steps = list(axes), list[Step]()
        for step in reversed(self.steps):
            if step not in without and not set(roots).isdisjoint(step.new):
                roots = list(
                    dict.fromkeys(a for root in roots for a in (step.old if root in set(step.new) else [root]))
                )
                steps.insert(0, step)
        kept = (root for root in self.roots if root in set(roots))  # these stay in the order of the buffer's dimensions
        return Axes(tuple(next(kept) if root in set(self.roots) else root for root in roots), list(axes), call, steps)

    def family(self, axis: Axis) -> set[Axis]:
        """The axes, past and present, that splits and fuses connect with this one."""
        found, size = {axis}, 0
        while size < len(found):
            size = len(found)
            for step in self.steps:
                if not found.isdisjoint(members := (*step.old, *step.new)):
                    found.update(members)
        return found


def _axis(name: str, extent: PrimExpr, kind: AxisKind) -> Axis:
    return Axis(name, extent.dtype, Range.from_min_extent(0, extent), kind)
