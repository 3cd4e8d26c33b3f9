"""Tensors, each defined by a formula for one element."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tvmlite.analysis.reductions import Combiner
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var, node
from tvmlite.ir.traversal import loads_in, subexpressions


@node
class Axis(Var):
    """An index with a range: an axis of a tensor, or one that is reduced over."""

    dom: Range = None  # type: ignore[assignment]

    @property
    def var(self) -> Var:
        return self


@node
class Reduce(PrimExpr):
    """`source` combined over all the values of `axis`, starting from `identity`."""

    combiner: Combiner
    identity: PrimExpr
    source: PrimExpr
    axis: tuple[Axis, ...]
    has_identity: ClassVar[bool] = True

    @property
    def dtype(self) -> str:
        return self.source.dtype

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class ComputeOp:
    name: str
    axis: tuple[Axis, ...]
    body: PrimExpr

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self.body.axis if isinstance(self.body, Reduce) else ()

    @property
    def input_tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(load.buffer for load in loads_in(self.body) if isinstance(load.buffer, Tensor)))


@node
class Tensor(Buffer):
    """A buffer that knows how it is computed. A placeholder has no `op`."""

    op: ComputeOp | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        return BufferLoad(self, indices)


def _tensor(shape: Any, dtype: str | None, name: str, op: ComputeOp | None) -> Tensor:
    return Tensor(**decl_buffer(shape, dtype, name).__getstate__(), op=op)


def placeholder(shape: Any, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input."""
    return _tensor(shape, dtype, name, None)


def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """An index to reduce over, from `dom[0]` up to `dom[1]`."""
    span = dom if isinstance(dom, Range) else Range.between(*dom)
    return Axis(name, span.min.dtype, span)


def compute(shape: Any, fcompute: Callable[..., Any], name: str = "compute") -> Tensor:
    """The tensor whose element at each index is `fcompute(*index)`."""
    sizes = decl_buffer(shape).shape
    names = inspect.getfullargspec(fcompute).args[: len(sizes)]
    names += [f"i{n}" for n in range(len(sizes) - len(names))]
    axis = tuple(Axis(n, size.dtype, Range.from_min_extent(0, size)) for n, size in zip(names, sizes, strict=True))
    body = ops.convert(fcompute(*axis))
    if any(isinstance(part, Reduce) for part in subexpressions(*body.operands)):
        raise InvalidIRError(f"a reduction must be the whole formula of {name}; compute the rest in another tensor")
    return _tensor(sizes, body.dtype, name, ComputeOp(name, axis, body))
