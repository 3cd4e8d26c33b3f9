"""Element-by-element formulas with NumPy's broadcasting. Arithmetic on tensors and topi both rest on these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import expr, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.traversal import ordered_vars
from tvmlite.te import tags
from tvmlite.te.operations import compute
from tvmlite.te.reducers import as_tuple
from tvmlite.te.tensor import Operation, Tensor

_NODES = {
    "add": expr.Add, "multiply": expr.Mul, "divide": expr.Div, "mod": expr.Mod,
    "floor_divide": expr.FloorDiv, "floor_mod": expr.FloorMod, "maximum": expr.Max, "minimum": expr.Min,
    "equal": expr.EQ, "not_equal": expr.NE, "less": expr.LT, "less_equal": expr.LE, "greater": expr.GT,
    "greater_equal": expr.GE, "logical_and": expr.And, "logical_or": expr.Or,
}  # fmt: skip
BINARY: dict[str, Callable[..., PrimExpr]] = {
    **{name: partial(ops.binary, kind) for name, kind in _NODES.items()},
    **{name: partial(ops.intrinsic, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "atan2")},
    "left_shift": partial(ops.intrinsic, "shift_left"),
    "right_shift": partial(ops.intrinsic, "shift_right"),
    "logical_xor": lambda a, b: ops.binary(expr.NE, ops.condition(a), ops.condition(b)),
    "subtract": ops.subtract,
    "power": ops.power,
}


def tabulate(
    name: str, shape: Sequence[Any], formula: Callable[..., Any], axes: str = "ax", tag: str = "", /, **attrs: Any
) -> Tensor:
    """`compute` for a formula of any rank, with its loops named `axes` and a number. Gives the first output."""
    loops = [f"{axes}{n}" for n in range(len(shape))]
    op: Operation = as_tuple(compute(shape, lambda *index: formula(*index), name, "", attrs, loops))[0].op
    return replace(op, tag=tag or (tags.COMM_REDUCE if op.reduce_axis else tags.INJECTIVE)).output(0)


def map_elements(function: Callable[[PrimExpr], Any], tensor: Tensor) -> Tensor:
    return tabulate("compute", tensor.shape, lambda *index: function(tensor(*index)), "i", tags.ELEMWISE)


def narrowed(tensor: Tensor, dtype: str) -> Tensor:
    """A result that was worked out in a wider type, in the type that it should have."""
    if tensor.dtype == dtype:
        return tensor
    return tabulate(f"{tensor.name}_cast", tensor.shape, lambda *i: tensor(*i).astype(dtype), "i", tags.ELEMWISE)


def same_size(a: PrimExpr, b: PrimExpr) -> bool:
    return Analyzer().can_prove_equal(a, b)


def note_on_namesakes(*sizes: PrimExpr) -> str:
    """For an error about sizes that differ, but may print alike."""
    names = Counter(var.name for var in ordered_vars(*sizes))
    return "".join(f"; two different variables are named {name}" for name, count in names.items() if count > 1)


def broadcast_shape(name: str, *shapes: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Shapes line up at their ends, and a size of 1 stretches. A symbolic size matches only itself."""
    result = []
    for place in range(-max(map(len, shapes)), 0):
        sizes = [shape[place] for shape in shapes if len(shape) >= -place]
        first, *others = [size for size in sizes if ops.as_int(size) != 1] or sizes
        if not all(same_size(first, other) for other in others):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InvalidIRError(f"{name} cannot broadcast the shapes {listed} together{note_on_namesakes(*sizes)}")
        result.append(first)
    return result


def stretched(index: Sequence[PrimExpr], shape: Sequence[PrimExpr], source: Sequence[PrimExpr]) -> list[Any]:
    """Where the element `index` of a broadcast result lies in an operand of shape `source`."""
    skip = len(shape) - len(source)
    places = zip(index[skip:], shape[skip:], source, strict=True)
    return [0 if ops.as_int(own) == 1 and ops.as_int(size) != 1 else i for i, size, own in places]


def broadcast(name: str, function: Callable[..., PrimExpr], *operands: Any) -> Any:
    """The tensor of `function` over tensors and scalars; an expression if all are scalars."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    if not shapes:
        return function(*operands)
    shape = broadcast_shape(name, *shapes)

    def formula(*index: PrimExpr) -> PrimExpr:
        return function(*[x(*stretched(index, shape, x.shape)) if isinstance(x, Tensor) else x for x in operands])

    return tabulate(name, shape, formula, "ax", tags.BROADCAST)
