"""Element-by-element formulas with NumPy's broadcasting. Arithmetic on tensors and topi both rest on these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tvmlite.arith import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import expr, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.operations import compute
from tvmlite.te.tensor import Tensor

_NODES = {
    "add": expr.Add, "subtract": expr.Sub, "multiply": expr.Mul, "divide": expr.Div, "mod": expr.Mod,
    "floor_divide": expr.FloorDiv, "floor_mod": expr.FloorMod, "maximum": expr.Max, "minimum": expr.Min,
    "equal": expr.EQ, "not_equal": expr.NE, "less": expr.LT, "less_equal": expr.LE, "greater": expr.GT,
    "greater_equal": expr.GE, "logical_and": expr.And, "logical_or": expr.Or,
}  # fmt: skip
BINARY: dict[str, Callable[..., PrimExpr]] = {
    **{name: partial(ops.binary, kind) for name, kind in _NODES.items()},
    "power": partial(ops.intrinsic, "pow"),
}


def tabulate(name: str, shape: Sequence[Any], formula: Callable[..., Any], axes: str = "ax", **attrs: Any) -> Tensor:
    """`compute` for a formula of any rank and one output, with its loops named `axes` and a number."""
    tensor: Tensor = compute(
        shape,
        lambda *index: formula(*index),
        name,
        attrs=attrs,
        varargs_names=[f"{axes}{n}" for n in range(len(shape))],
    )
    return tensor


def map_elements(function: Callable[[PrimExpr], Any], tensor: Tensor) -> Tensor:
    return tabulate("compute", tensor.shape, lambda *index: function(tensor(*index)), axes="i")


def same_size(a: PrimExpr, b: PrimExpr) -> bool:
    return Analyzer().can_prove_equal(a, b)


def broadcast_shape(name: str, *shapes: Sequence[PrimExpr]) -> list[PrimExpr]:
    """Shapes line up at their ends, and a size of 1 stretches. A symbolic size matches only itself."""
    result = []
    for place in range(-max(map(len, shapes)), 0):
        sizes = [shape[place] for shape in shapes if len(shape) >= -place]
        first, *others = [size for size in sizes if ops.as_int(size) != 1] or sizes
        if not all(same_size(first, other) for other in others):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InvalidIRError(f"{name} cannot broadcast the shapes {listed} together")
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

    return tabulate(name, shape, formula)
