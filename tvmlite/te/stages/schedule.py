"""`te.create_schedule`: the stages of a computation, and the calls that add stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.ir.buffer import Buffer, Range, decl_buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.schedule import Schedule as BlockSchedule
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.operations import ComputeOp
from tvmlite.te.reducers import as_tuple
from tvmlite.te.stages import formulas
from tvmlite.te.stages.calls import Call
from tvmlite.te.stages.insertions import CacheRead, CacheWrite, Insertion, RFactor
from tvmlite.te.stages.stage import Stage
from tvmlite.te.stages.translate import translate
from tvmlite.te.tensor import Operation, Tensor, producers_first
from tvmlite.te.to_prim_func import Binds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DerivedOp(Operation):
    """A copy or a part of a reduction. Its formula only describes it: a block primitive will write the code."""

    reduced: tuple[Axis, ...] = ()
    inputs: tuple[Tensor, ...]
    body: tuple[PrimExpr, ...]

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self.reduced

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        return self.inputs

    def output_buffers(self) -> Sequence[Buffer]:
        return [decl_buffer([axis.dom.extent for axis in self.axis], formula.dtype) for formula in self.body]


def _body(stage: Stage) -> tuple[PrimExpr, ...]:
    assert isinstance(stage.op, ComputeOp | DerivedOp)
    return stage.op.body


def create_schedule(ops: Operation | Sequence[Operation]) -> Schedule:
    """A stage schedule for these operations and all that they read."""
    return Schedule(ops)


class Schedule:
    """A record of stage calls. `to_tir` replays them as block primitives, which check and apply them."""

    def __init__(self, ops: Operation | Sequence[Operation]) -> None:
        call = Call.of("te", "create_schedule", ops)
        self.outputs = [op.op if isinstance(op, Tensor) else op for op in as_tuple(ops)]
        if not all(isinstance(op, Operation) for op in self.outputs):
            raise call.refusal("give an operation, such as C.op, or a list of them")
        self.stages = [Stage(op, call) for op in producers_first(self.outputs)]  # producers stay first
        self.stage_map = {stage.op: stage for stage in self.stages}
        self._insertions: list[Insertion] = []

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self.stage_map:
            names = ", ".join(stage.origin_op.name for stage in self.stages)
            raise ScheduleError(f"{key!r:.80} has no stage in this schedule, whose stages are: {names}")
        return self.stage_map[op]

    def normalize(self) -> Schedule:
        """Scripts call this before lowering by hand. The record needs no normal form."""
        return self

    def to_tir(self, args: Sequence[Tensor | Var], binds: Binds | None = None) -> BlockSchedule:
        """The block schedule of `te.create_prim_func(args)` that this stands for. Its trace is the migrated script."""
        tensors = {buffer: tensor for tensor, buffer in (binds or {}).items()}  # a script may list either
        listed: list[Any] = [tensors.get(arg, arg) if isinstance(arg, Buffer) else arg for arg in as_tuple(args)]
        return translate(self.stages, self._insertions, listed, binds)

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor` in `scope`, which `readers` read in its place."""
        call = Call.of("s", "cache_read", tensor, scope, readers)
        with call.blamed():
            if not isinstance(tensor, Tensor) or not as_tuple(readers):
                raise ScheduleError("give a tensor, a scope and the tensors that read it")
            source, stages = self[tensor], [self[reader] for reader in as_tuple(readers)]
        axes = tuple(Axis(f"ax{n}", s.dtype, Range.from_min_extent(0, s)) for n, s in enumerate(tensor.shape))
        op = DerivedOp(name=f"{tensor.name}.{scope}", axis=axes, inputs=(tensor,), body=(tensor(*axes),))
        cache = self._add(op, self.stages.index(source) + 1, call)
        self._insertions.append(CacheRead(call, source, cache, tensor.value_index, scope, stages))
        return op.output(0)

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A tensor in `scope` that takes over the computation and its axes. `tensor` becomes a copy of it."""
        call = Call.of("s", "cache_write", tensor, scope)
        stage = self._computed(tensor, call)
        axes = stage.axes
        body = formulas.over_axes(_body(stage), axes, {leaf: leaf for leaf in axes.leaves})
        place = formulas.place_among_leaves(axes)
        cache = self._take_over(
            stage, f"{stage.origin_op.name}.{scope}", axes.leaves, body, (), lambda new: [t(*place) for t in new], call
        )
        cache.axes, cache.intrinsic, stage.intrinsic = axes, stage.intrinsic, None
        self._insertions.append(CacheWrite(call, stage, cache, scope, stage.axes.roots))
        return cache.op.output(tensor.value_index) if isinstance(tensor, Tensor) else list(cache.op.outputs)

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """A tensor of partial results, with the reduce axis `axis` as its dimension `factor_axis`.

        `tensor` becomes their total, whose one reduce axis is `s[tensor].op.reduce_axis[0]`.
        """
        call = Call.of("s", "rfactor", tensor, axis, factor_axis)
        stage = self._computed(tensor, call)
        axes, spatial = stage.axes, list(stage.op.axis)
        axes.place(axis, call)
        family = axes.family(axis)
        if not is_reduce_axis(axis):
            raise call.refusal(f"{axis.name} is not a reduce axis")
        for step in axes.steps:
            if len({old.iter_type for old in step.old}) > 1:
                raise call.refusal(f"{step.call.text} has mixed spatial and reduce axes")
        if not isinstance(factor_axis, int) or not -len(spatial) - 1 <= factor_axis <= len(spatial):
            raise call.refusal(f"factor_axis must be from {-len(spatial) - 1} to {len(spatial)}")
        factor_axis %= len(spatial) + 1
        lane = Axis(axis.name, axis.dtype, axis.dom)
        spatial.insert(factor_axis, lane)
        rest = [leaf for leaf in axes.leaves if is_reduce_axis(leaf) and leaf is not axis]
        summed = Axis(f"{axis.name}.v", axis.dtype, axis.dom, axis.iter_type)
        whole, place = _body(stage), [summed if other is lane else other for other in spatial]
        reduced = axes.leading_to(call, list(filter(is_reduce_axis, axes.leaves)))
        body = formulas.over_axes(whole, reduced, {leaf: lane if leaf is axis else leaf for leaf in reduced.leaves})
        partial = self._take_over(
            stage,
            f"{stage.origin_op.name}.rf",
            [*spatial, *rest],
            formulas.without_init(body),
            (summed,),
            lambda new: formulas.total_of(whole[0], [tensor(*place) for tensor in new], summed),
            call,
        )
        before = [step for step in axes.steps if step.new[0] in family]  # the other steps follow the block primitive
        partial.axes = axes.leading_to(call, partial.axes.leaves, without=before)
        self._insertions.append(RFactor(call, stage, partial, before, axis, factor_axis, lane, summed))
        return partial.op.output(0) if partial.op.num_outputs == 1 else list(partial.op.outputs)

    def _computed(self, tensors: Tensor | Sequence[Tensor], call: Call) -> Stage:
        with call.blamed():
            stages = {self[tensor] for tensor in as_tuple(tensors) if isinstance(tensor, Tensor)}
        if len(stages) != 1 or not isinstance((stage := stages.pop()).op, ComputeOp | DerivedOp):
            raise call.refusal("give a tensor made by te.compute, or the outputs of one such")
        return stage

    def _take_over(
        self,
        stage: Stage,
        name: str,
        axes: Sequence[Axis],
        body: tuple[PrimExpr, ...],
        reduced: tuple[Axis, ...],
        finish: Callable[[Sequence[Tensor]], Sequence[PrimExpr]],
        call: Call,
    ) -> Stage:
        """A new stage that computes `body` over `axes`. `stage` starts afresh, as `finish` of the new tensors."""
        old = stage.op
        op = DerivedOp(
            name=name,
            tag=old.tag,
            axis=tuple(axis for axis in axes if not is_reduce_axis(axis)),
            reduced=tuple(filter(is_reduce_axis, axes)),
            inputs=tuple(old.input_tensors),
            body=body,
        )
        left = tuple(finish(op.outputs))
        rest = DerivedOp(name=old.name, tag=old.tag, axis=old.axis, reduced=reduced, inputs=op.outputs, body=left)
        stage.op, stage.axes = rest, stage.axes.leading_to(call, (*old.axis, *reduced))
        self.stage_map[rest] = stage
        new = self._add(op, self.stages.index(stage), call)
        new.kinds = {axis: stage.kinds.pop(axis) for axis in axes if axis in stage.kinds.keys() - set(old.axis)}
        return new

    def _add(self, op: Operation, place: int, call: Call) -> Stage:
        self.stage_map[op] = stage = Stage(op, call)
        self.stages.insert(place, stage)
        return stage
