"""The three ways to define a tensor: as an input, by a formula, or by statements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, Range, decl_buffer
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.promotion import keeping_digits
from tvmlite.ir.stmt import Evaluate, Stmt, sequence
from tvmlite.ir.traversal import loads_in, subexpressions
from tvmlite.te.axes import Axis
from tvmlite.te.reducers import Reduce, as_tuple
from tvmlite.te.tags import current_tag
from tvmlite.te.tensor import Operation, Tensor, tensors_among


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlaceholderOp(Operation):
    shape: tuple[PrimExpr, ...]
    dtype: str
    body: tuple[()] = ()

    def output_buffers(self) -> Sequence[Buffer]:
        return [decl_buffer(self.shape, self.dtype)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComputeOp(Operation):
    """A formula for each output: all plain, or the components of one reduction in order."""

    body: tuple[PrimExpr, ...]

    @property
    def is_reduction(self) -> bool:
        return isinstance(self.body[0], Reduce)

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self.body[0].axis if isinstance(self.body[0], Reduce) else ()

    @cached_property
    def input_tensors(self) -> Sequence[Tensor]:
        return tensors_among(load.buffer for load in loads_in(*self.body))

    def output_buffers(self) -> Sequence[Buffer]:
        return [decl_buffer([axis.dom.extent for axis in self.axis], formula.dtype) for formula in self.body]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExternOp(Operation):
    """A statement over placeholder buffers, which stand for the inputs and outputs."""

    inputs: tuple[Tensor, ...]
    input_placeholders: tuple[Buffer, ...]
    output_placeholders: tuple[Buffer, ...]
    body: Stmt

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        return tensors_among(self.inputs)

    def output_buffers(self) -> Sequence[Buffer]:
        return self.output_placeholders


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input."""
    buffer = decl_buffer(shape, dtype)
    return PlaceholderOp(name=name, shape=buffer.shape, dtype=buffer.dtype).output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`; a tuple of tensors if that is several values."""
    # Scripts divide sizes with `/`, as in (N / 32, K, 32).
    sizes = decl_buffer([int(n) if isinstance(n, float) and n.is_integer() else n for n in as_tuple(shape)]).shape
    names = _index_names(fcompute, len(sizes), varargs_names, name)
    axis = tuple(Axis(n, size.dtype, Range.from_min_extent(0, size)) for n, size in zip(names, sizes, strict=True))
    body = keeping_digits(lambda: tuple(ops.convert(formula) for formula in as_tuple(fcompute(*axis))))
    if not body or not all(dtypes.is_number(formula.dtype) for formula in body):
        raise InvalidIRError(f"the formula of {name} must give one or more numbers")
    if any(isinstance(part, Reduce) for formula in body for part in subexpressions(*formula.operands)):
        raise InvalidIRError(f"a reduction must be the whole formula of {name}; compute the rest in another tensor")
    wanted = list(range(len(body)))
    if reductions := [formula for formula in body if isinstance(formula, Reduce)]:
        if len(reductions) < len(body) or any(other.combiner is not reductions[0].combiner for other in reductions):
            raise InvalidIRError(
                f"the outputs of {name} must all come from one reduction; "
                "use a comm_reducer over a tuple, or a te.compute for each"
            )
        wanted = [reduction.value_index for reduction in reductions]  # the others are computed all the same
        body = tuple(replace(reductions[0], value_index=n) for n in range(len(reductions[0].source)))
    op = ComputeOp(name=name, tag=tag or current_tag.get(), attrs=dict(attrs or {}), axis=axis, body=body)
    return op.output(wanted[0]) if len(wanted) == 1 else tuple(op.output(n) for n in wanted)


def _index_names(fcompute: Callable[..., Any], rank: int, varargs_names: Sequence[str] | None, name: str) -> list[str]:
    signature = inspect.signature(fcompute)
    try:
        bound = signature.bind(*range(rank)).arguments
    except TypeError:
        raise InvalidIRError(f"{name} has {rank} dimension(s), but its formula takes {signature}") from None
    names = [parameter for parameter, value in bound.items() if isinstance(value, int)]
    unnamed = rank - len(names)
    if unnamed and varargs_names is not None and len(varargs_names) != unnamed:
        raise InvalidIRError(f"{name} needs {unnamed} varargs_names, not {len(varargs_names)}")
    return [*names, *(varargs_names or [f"i{n}" for n in range(unnamed)])[:unnamed]]


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Any],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    in_buffers: Buffer | Sequence[Buffer] | None = None,
    out_buffers: Buffer | Sequence[Buffer] | None = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor that `fcompute(input_buffers, output_buffers)` fills, by a call or by statements.

    A list of shapes gives a list of tensors. The type is by default that of the inputs.
    """
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise InvalidIRError(f"the inputs of {name} must be tensors")
    several = isinstance(shape, tuple | list) and shape and isinstance(shape[0], tuple | list)
    shapes = shape if several else [shape]
    ins = [tensor.like(tensor.name) for tensor in inputs] if in_buffers is None else list(as_tuple(in_buffers))
    if out_buffers is None:
        types = as_tuple(dtype) if dtype else tuple({tensor.dtype for tensor in inputs})
        if len(types) != 1 and not (dtype and len(types) == len(shapes)):
            raise InvalidIRError(f"give {name} a dtype=, or one for each of its {len(shapes)} output(s)")
        outs = [decl_buffer(sizes, types[n % len(types)], name) for n, sizes in enumerate(shapes)]
    else:
        outs = list(as_tuple(out_buffers))
    if (len(ins), len(outs)) != (len(inputs), len(shapes)):
        raise InvalidIRError(f"{name} needs {len(inputs)} in_buffers and {len(shapes)} out_buffers")
    parts = as_tuple(fcompute(list(ins), list(outs)))
    if not all(isinstance(part, Stmt | PrimExpr) for part in parts):
        raise InvalidIRError(f"the function of {name} must return a call, a statement or a list of them")
    op = ExternOp(
        name=name,
        tag=tag or current_tag.get(),
        attrs=dict(attrs or {}),
        inputs=tuple(inputs),
        input_placeholders=tuple(ins),
        output_placeholders=tuple(outs),
        body=sequence(part if isinstance(part, Stmt) else Evaluate(part) for part in parts),
    )
    return op.output(0) if len(outs) == 1 else list(op.outputs)
