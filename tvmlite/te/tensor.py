"""Tensors, and the operations that they come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, node
from tvmlite.ir.stmt import AssertStmt
from tvmlite.te.axes import Axis


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operation:
    """What defines one or more tensors."""

    name: str
    tag: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    axis: tuple[Axis, ...] = ()
    requirements: tuple[AssertStmt, ...] = ()  # on symbolic sizes

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return ()

    @property
    def input_tensors(self) -> Sequence[Tensor]:
        """The tensors that this operation reads, in order of first use."""
        return ()

    def output_buffers(self) -> Sequence[Buffer]:
        """The shape and type of each output."""
        raise NotImplementedError

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        buffers = self.output_buffers()
        names = [self.name] if len(buffers) == 1 else [f"{self.name}.v{n}" for n in range(len(buffers))]
        return tuple(
            Tensor(**buffer.like(names[n]).__getstate__(), op=self, value_index=n) for n, buffer in enumerate(buffers)
        )

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@node
class Tensor(Buffer):
    """A buffer that knows how it is computed. Arithmetic on tensors broadcasts, and gives another tensor."""

    op: Operation = field(kw_only=True)
    value_index: int = 0
    __array_ufunc__: ClassVar[None] = None  # NumPy scalars defer to our reflected operators

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> PrimExpr:
        return BufferLoad(self, indices)

    def __getitem__(self, key: Any) -> Any:
        """An element or, with a slice, `None` or `...` among the indices, a tensor."""
        from tvmlite.te.slicing import sliced

        indices = tuple(key) if isinstance(key, tuple | list) else (key,)
        if any(index is None or index is Ellipsis or isinstance(index, slice) for index in indices):
            return sliced(self, indices)
        return TensorSlice(self, indices) if len(indices) < self.ndim else self(*indices)

    def as_expr(self) -> PrimExpr:
        """A tensor of no dimensions stands for its one element."""
        return self()

    def __repr__(self) -> str:
        return f"Tensor(shape={list(self.shape)}, op.name={self.op.name})"

    def astype(self, dtype: str) -> Tensor:
        from tvmlite.te.elementwise import map_elements

        return map_elements(lambda element: ops.cast(element, dtype), self)

    @property
    def T(self) -> Tensor:  # noqa: N802
        from tvmlite.te.elementwise import tabulate

        return tabulate("T_transpose", self.shape[::-1], lambda *index: self(*index[::-1]))

    def __matmul__(self, other: Any) -> Any:
        from tvmlite.te.products import matmul

        return matmul(self, other) if isinstance(other, Tensor) else NotImplemented

    def _binary(self, name: str, a: Any, b: Any) -> Any:
        from tvmlite.te.elementwise import BINARY, broadcast

        function = ops.true_divide if name == "divide" else BINARY[name]  # only topi.divide truncates integers
        if not self.shape and any(isinstance(side, PrimExpr) for side in (a, b)):  # a scalar inside a formula
            return function(ops.convert(a), ops.convert(b))
        return broadcast(f"T_{name}", function, a, b)

    # fmt: off
    def __add__(self, other: Any) -> Any: return self._binary("add", self, other)
    def __radd__(self, other: Any) -> Any: return self._binary("add", other, self)
    def __sub__(self, other: Any) -> Any: return self._binary("subtract", self, other)
    def __rsub__(self, other: Any) -> Any: return self._binary("subtract", other, self)
    def __mul__(self, other: Any) -> Any: return self._binary("multiply", self, other)
    def __rmul__(self, other: Any) -> Any: return self._binary("multiply", other, self)
    def __truediv__(self, other: Any) -> Any: return self._binary("divide", self, other)
    def __rtruediv__(self, other: Any) -> Any: return self._binary("divide", other, self)
    def __floordiv__(self, other: Any) -> Any: return self._binary("floor_divide", self, other)
    def __rfloordiv__(self, other: Any) -> Any: return self._binary("floor_divide", other, self)
    def __mod__(self, other: Any) -> Any: return self._binary("floor_mod", self, other)
    def __rmod__(self, other: Any) -> Any: return self._binary("floor_mod", other, self)
    def __pow__(self, other: Any) -> Any: return self._binary("power", self, other)
    def __rpow__(self, other: Any) -> Any: return self._binary("power", other, self)
    def __lt__(self, other: Any) -> Any: return self._binary("less", self, other)
    def __le__(self, other: Any) -> Any: return self._binary("less_equal", self, other)
    def __gt__(self, other: Any) -> Any: return self._binary("greater", self, other)
    def __ge__(self, other: Any) -> Any: return self._binary("greater_equal", self, other)
    def __neg__(self) -> Any: return self * -1
    # fmt: on


@dataclass(frozen=True, eq=False)
class TensorSlice:
    """A tensor with its first indices given: the `A[i]` of `A[i][j]`."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[(*self.indices, *(key if isinstance(key, tuple | list) else (key,)))]

    def as_expr(self, *other_operand: object) -> PrimExpr:
        """Always an error, which says how many indices are missing."""
        return self.tensor(*self.indices)

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __iter__ = as_expr


def tensors_among(buffers: Iterable[Buffer]) -> tuple[Tensor, ...]:
    return tuple(dict.fromkeys(buffer for buffer in buffers if isinstance(buffer, Tensor)))


def producers_first(wanted: Iterable[Operation]) -> list[Operation]:
    """These operations and all that they read, each after its inputs."""
    order: dict[Operation, None] = {}
    pending = list(wanted)[::-1]
    while pending:
        if waiting := [tensor.op for tensor in pending[-1].input_tensors if tensor.op not in order]:
            pending += reversed(waiting)
        else:
            order[pending.pop()] = None
    return list(order)


def __getattr__(name: str) -> Any:
    """TVM keeps the kinds of operation in this module, so scripts write `te.tensor.ComputeOp`."""
    if name not in ("ComputeOp", "ExternOp", "PlaceholderOp", "ScanOp"):
        raise AttributeError(f"te.tensor has no name {name!r}")
    from tvmlite import te

    return getattr(te, name)
