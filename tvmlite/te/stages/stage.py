"""`s[T]`: the calls that schedule one operation. They are recorded here, and replayed by `to_tir`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.traversal import unchanged
from tvmlite.te.axes import Axis
from tvmlite.te.operations import PlaceholderOp
from tvmlite.te.scans import ScanOp
from tvmlite.te.stages.axes import Axes, ThreadAxis
from tvmlite.te.stages.calls import Call
from tvmlite.te.stages.intrinsics import TensorIntrin
from tvmlite.te.tensor import Operation, Tensor


@dataclass(frozen=True, eq=False)
class Note:
    """A call to replay later, with its arguments."""

    call: Call
    arguments: tuple[Any, ...] = ()


class Stage:
    """The schedule of one operation. `cache_write` and `rfactor` give a stage a new `op`; `origin_op` stays."""

    def __init__(self, op: Operation, made_by: Call) -> None:
        self.op = self.origin_op = op
        self.axes = Axes(roots := (*op.axis, *op.reduce_axis), list(roots), made_by)
        self.placement: Note | None = None  # compute_at or compute_inline
        self.kinds: dict[Axis, Note] = {}  # parallel, vectorize, unroll or bind
        self.pragmas: list[Note] = []
        self.prefetches: list[Note] = []
        self.storage: list[Note] = []  # set_scope, storage_align and double_buffer
        self.store_predicate: Note | None = None
        self.intrinsic: Note | None = None

    @property
    def name(self) -> str:
        return f"s[{self.origin_op.name}]"

    @property
    def leaf_iter_vars(self) -> list[Axis]:
        return list(self.axes.leaves)

    @property
    def is_scheduled(self) -> bool:
        """Whether any call has placed the stage or changed its loops."""
        is_reshaped = bool(self.axes.steps) or not unchanged(self.axes.roots, self.axes.leaves)
        return is_reshaped or bool(self.placement or self.kinds or self.pragmas or self.prefetches or self.intrinsic)

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"stage({self.origin_op.name})"

    def _call(self, method: str, *arguments: object, **keywords: object) -> Call:
        call = Call.of(self.name, method, *arguments, **keywords)
        if isinstance(self.op, PlaceholderOp):
            raise call.refusal(f"{self.op.name} is an input, which nothing computes; cache_read gives a stage for it")
        if isinstance(self.op, ScanOp):
            raise call.refusal(f"the steps of {self.op.name} run in order; schedule its init and its update instead")
        return call

    # Loops

    def split(self, parent: Axis, factor: Any = None, nparts: Any = None) -> tuple[Axis, Axis]:
        """An outer and an inner axis: the inner of extent `factor`, or the outer of extent `nparts`."""
        call = self._call("split", parent, factor=factor, nparts=nparts)
        if (factor is None) == (nparts is None):
            raise call.refusal("give either factor or nparts")
        factors = (None, _count(call, factor)) if nparts is None else (_count(call, nparts), None)
        return self.axes.split(call, parent, factors)

    def fuse(self, *args: Axis) -> Axis:
        """One axis for several neighbours."""
        return self.axes.fuse(self._call("fuse", *args), args)

    def reorder(self, *args: Axis) -> None:
        """Put these axes in this order. The others keep their places."""
        self.axes.reorder(self._call("reorder", *args), args)

    def tile(self, x_parent: Axis, y_parent: Axis, x_factor: Any, y_factor: Any) -> tuple[Axis, Axis, Axis, Axis]:
        """Split two axes, and give the outer pieces and then the inner ones, now in that order."""
        call = self._call("tile", x_parent, y_parent, x_factor, y_factor)
        x_count, y_count = _count(call, x_factor), _count(call, y_factor)
        if self.axes.place(x_parent, call) == self.axes.place(y_parent, call):
            raise call.refusal("an axis is named twice")
        x_outer, x_inner = self.axes.split(call, x_parent, (None, x_count))
        y_outer, y_inner = self.axes.split(call, y_parent, (None, y_count))
        self.axes.reorder(call, order := (x_outer, y_outer, x_inner, y_inner))
        return order

    # Where the stage is computed

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Compute, in each iteration of an axis of a consumer, what that iteration reads."""
        call = self._call("compute_at", parent, scope)
        if not isinstance(parent, Stage):
            raise call.refusal("the first argument is a stage, such as s[C]")
        if not (isinstance(scope, Axis) and parent.axes.consumer_of(scope)):
            parent.axes.place(scope, call)
        self.placement = Note(call, (parent, scope))

    def compute_inline(self) -> None:
        """Put the formula into the stages that read it."""
        self.placement = Note(self._call("compute_inline"))

    def compute_root(self) -> None:
        """Compute all of the tensor before its consumers, as at first."""
        self.placement = None

    # How an axis runs

    def parallel(self, var: Axis) -> None:
        self._set_kind("parallel", var)

    def vectorize(self, var: Axis) -> None:
        self._set_kind("vectorize", var)

    def unroll(self, var: Axis) -> None:
        self._set_kind("unroll", var)

    def bind(self, ivar: Axis, thread_ivar: ThreadAxis) -> None:
        if not isinstance(thread_ivar, ThreadAxis):
            raise self._call("bind", ivar, thread_ivar).refusal("the second argument comes from te.thread_axis")
        self._set_kind("bind", ivar, thread_ivar)

    def _set_kind(self, method: str, axis: Axis, *arguments: object) -> None:
        self.axes.place(axis, call := self._call(method, axis, *arguments))
        self.kinds[axis] = Note(call, arguments)

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotate an axis's loop with `pragma_<pragma_type>`."""
        self.axes.place(var, call := self._call("pragma", var, pragma_type))
        if not isinstance(pragma_type, str):
            raise call.refusal('the type of a pragma is text, such as "auto_unroll_max_step"')
        if pragma_type in ("unroll", "vectorize"):
            self._set_kind(pragma_type, var)
        else:
            self.pragmas.append(Note(call, (var, f"pragma_{pragma_type}", 1 if pragma_value is None else pragma_value)))

    def prefetch(self, tensor: Tensor, var: Axis, offset: Any) -> None:
        """Have each iteration of an axis fetch the part of `tensor` that is read `offset` iterations later."""
        self.axes.place(var, call := self._call("prefetch", tensor, var, offset))
        if not isinstance(tensor, Tensor):
            raise call.refusal("the first argument is a tensor that the stage reads")
        self.prefetches.append(Note(call, (tensor, var, offset)))

    def tensorize(self, var: Axis, tensor_intrin: TensorIntrin) -> None:
        """Replace the nest from this axis inward by an intrinsic that computes the same."""
        self.axes.place(var, call := self._call("tensorize", var, tensor_intrin))
        if not isinstance(tensor_intrin, TensorIntrin):
            raise call.refusal("the second argument comes from te.decl_tensor_intrin")
        self.intrinsic = Note(call, (var, tensor_intrin))

    # The tensor's memory

    def set_scope(self, scope: str) -> None:
        self.storage.append(Note(self._call("set_scope", scope), (scope or "global",)))

    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        """Ask for the stride of a dimension to be `offset` more than a multiple of `factor`."""
        call = self._call("storage_align", axis, factor, offset)
        self.storage.append(Note(call, (Axes((), list(self.op.axis), call).place(axis, call), factor, offset)))

    def double_buffer(self) -> None:
        self.storage.append(Note(self._call("double_buffer")))

    def set_store_predicate(self, predicate: Any) -> None:
        """Say which of the threads that share a reduction stores its result."""
        call = self._call("set_store_predicate", predicate)
        with call.blamed():
            self.store_predicate = Note(call, (ops.condition(predicate),))


def _count(call: Call, value: Any) -> PrimExpr:
    with call.blamed():
        count = ops.integer(value, "an extent")
    if (number := ops.as_int(count)) is not None and number < 1:
        raise call.refusal(f"an extent must be positive, not {number}")
    return count
