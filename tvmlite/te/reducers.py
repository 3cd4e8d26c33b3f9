"""Reducers: sum, max, min, and those that users define."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import And, Or, PrimExpr, Var, node
from tvmlite.ir.traversal import loads_in
from tvmlite.te.axes import Axis, is_reduce_axis
from tvmlite.te.precision import element_of, may_have_a_fraction


@dataclass(frozen=True, eq=False)
class CommReducer:
    """A combiner as formulas: `result` is the next accumulator, given the last (`lhs`) and a new element (`rhs`)."""

    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[PrimExpr, ...]
    identity_element: tuple[PrimExpr, ...]


@node
class Reduce(PrimExpr):
    """Component `value_index` of `source`, combined over the values of `axis` at which `condition` holds.

    It starts from `init`, or from the combiner's identity if `init` is empty.
    """

    combiner: CommReducer
    source: tuple[PrimExpr, ...]
    axis: tuple[Axis, ...]
    condition: PrimExpr
    init: tuple[PrimExpr, ...]
    value_index: int
    has_identity: ClassVar[bool] = True

    @property
    def dtype(self) -> str:
        return self.source[self.value_index].dtype

    @property
    def start(self) -> tuple[PrimExpr, ...]:
        return self.init or self.combiner.identity_element

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        bounds = [bound for axis in self.axis for bound in (axis.dom.min, axis.dom.extent)]
        return *self.source, *self.start, *self.combiner.result, self.condition, *bounds

    def script(self, *style: object, **options: object) -> str:
        tensors = ", ".join(dict.fromkeys(load.buffer.name for load in loads_in(*self.source)))
        parts = f"{list(self.source)}, axis={list(self.axis)}, where={self.condition}, tensors=[{tensors}]"
        return f"reduce({parts})[{self.value_index}]"


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


@dataclass(frozen=True)
class Reducer:
    """What `comm_reducer` returns."""

    fcombine: Callable[[Any, Any], Any]
    fidentity: Callable[..., Any]
    name: str

    def __call__(self, expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        """Reduce `expr` over `axis`, which may also come second. With no axis, combine the operands."""
        if axis is None and others and self._is_axis(others[0], expr):
            axis, where, init = (*others, *(where, init)[len(others) - 1 :])
        elif axis is None and others and where is None and init is None:
            return reduce(self.fcombine, others, expr)
        elif axis is None or others:
            raise InvalidIRError(f"write {self.name}(value, axis=k) to reduce, or {self.name}(a, b) to combine values")
        axes = as_tuple(axis)
        if not all(map(is_reduce_axis, axes)) or len(set(axes)) < len(axes):
            raise InvalidIRError(f"{self.name} reduces over distinct axes made by te.reduce_axis, not {list(axes)}")
        is_tuple = isinstance(expr, tuple | list)
        source = tuple(ops.convert(part) for part in as_tuple(expr))
        if self.fcombine is ops.add and source[0].dtype == "bool":  # as in NumPy, a sum of bools counts
            source = (source[0].astype("int32"), *source[1:])
        lhs, rhs = (tuple(Var(name, part.dtype) for part in source) for name in "xy")
        result = self.fcombine(lhs, rhs) if is_tuple else self.fcombine(lhs[0], rhs[0])
        identity = self.fidentity(*[part.dtype for part in source])
        combiner = CommReducer(
            lhs, rhs, self._like(source, result, "combiner"), self._like(source, identity, "identity")
        )
        start = () if init is None else self._like(source, init, "init")
        condition = ops.condition(True if where is None else where)
        parts = tuple(Reduce(combiner, source, axes, condition, start, n) for n in range(len(source)))
        return parts if is_tuple else parts[0]

    def _is_axis(self, second: Any, first: Any) -> bool:
        """In `max(i, k)` the reduce axis is an operand: the max of `i` over `k` would be just `i`."""
        if is_reduce_axis(second) and self.fcombine in (ops.maximum, ops.minimum):
            return second in ops.convert(first).vars
        return is_reduce_axis(second) or isinstance(second, tuple | list)

    def _like(self, source: Sequence[PrimExpr], given: Any, role: str) -> tuple[PrimExpr, ...]:
        values = as_tuple(given)
        if len(values) != len(source):
            raise InvalidIRError(f"{self.name} reduces {len(source)} value(s), but its {role} gives {len(values)}")
        pairs = [(value, part.dtype) for value, part in zip(values, source, strict=True)]
        if role == "identity":  # scripts write -1 for "no index" and a huge float for "worst", whatever the type
            return tuple(ops.cast(value, dtype) for value, dtype in pairs)
        for value, dtype in pairs:
            if not dtypes.is_float(dtype) and may_have_a_fraction(value):
                raise InvalidIRError(
                    f"{self.name} reduces {dtype} values, so its {role} `{value}` would be truncated; "
                    "cast the values to a float type"
                )
        return tuple(element_of(dtype, value, f"the {role} of {self.name}") for value, dtype in pairs)


def comm_reducer(fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce") -> Reducer:
    """A reducer that starts at `fidentity(*dtypes)` and takes in each element by `fcombine(so_far, element)`.

    Both may use indices and other tensors, and work on tuples. Elements come in rising order, and a schedule
    changes that order only for a combiner that is known to allow it.
    """
    return Reducer(fcombine, fidentity, name)


def lowest(dtype: str) -> PrimExpr:
    """The value that no other of the type is below."""
    return ops.const(-math.inf, dtype) if dtypes.is_float(dtype) else ops.min_value(dtype)


def highest(dtype: str) -> PrimExpr:
    return ops.const(math.inf, dtype) if dtypes.is_float(dtype) else ops.max_value(dtype)


sum = comm_reducer(ops.add, lambda dtype: 0, "sum")
max = comm_reducer(ops.maximum, lowest, "max")
min = comm_reducer(ops.minimum, highest, "min")
prod = comm_reducer(ops.multiply, lambda dtype: 1, "prod")
every = comm_reducer(partial(ops.binary, And), lambda dtype: True, "all")
some = comm_reducer(partial(ops.binary, Or), lambda dtype: False, "any")
