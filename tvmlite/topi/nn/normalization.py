"""Softmax and layer normalization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmlite import te
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.reducers import Reducer
from tvmlite.te.tensor import Tensor
from tvmlite.topi.reduction import reduce_along
from tvmlite.topi.utils import checked_axes, require_same_sizes

Formula = Callable[..., PrimExpr]


def _ignoring(axes: Sequence[int], reduced: Tensor) -> Formula:
    """A tensor that lacks these axes, read by indices that have them."""
    return lambda *index: reduced(*[i for n, i in enumerate(index) if n not in axes])


def _over_rows(name: str, reducer: Reducer, x: Tensor, axis: int, element: Formula) -> Formula:
    k = te.reduce_axis((0, x.shape[axis]), "k")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return _ignoring([axis], tabulate(name, shape, lambda *i: reducer(element(*i[:axis], k, *i[axis:]), axis=k), "i"))


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    (axis,) = checked_axes(axis, x.ndim)
    top = _over_rows("T_softmax_maxelem", te.max, x, axis, x)
    exp = tabulate("T_softmax_exp", x.shape, lambda *i: te.exp(x(*i) - top(*i)), "i")
    total = _over_rows("T_softmax_expsum", te.sum, x, axis, exp)
    return tabulate("T_softmax_norm", x.shape, lambda *i: exp(*i) / total(*i), "i", axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    (axis,) = checked_axes(axis, x.ndim)
    top = _over_rows("T_softmax_maxelem", te.max, x, axis, x)
    total = _over_rows("compute", te.sum, x, axis, lambda *i: te.exp(x(*i) - top(*i)))
    return tabulate("compute", x.shape, lambda *i: x(*i) - top(*i) - te.log(total(*i)), "i", axis=axis)


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta` along `axis`. float16 is worked in float32."""
    axes = sorted(checked_axes(axis, data.ndim))
    sizes = [data.shape[n] for n in axes]
    for scale in (gamma, beta or gamma):
        require_same_sizes(f"the shape of {scale.name} and the normalized sizes", scale.shape, sizes)
    dtype, name = "float64" if data.dtype == "float64" else "float32", data.op.name
    count = ops.cast(ops.product(sizes), dtype)
    total = reduce_along(f"{name}_sum", te.sum, data.shape, lambda *i: data(*i).astype(dtype), axes)
    mean = _ignoring(axes, tabulate(f"{name}_mean", total.shape, lambda *i: total(*i) / count))

    def centred(*index: PrimExpr) -> PrimExpr:
        return data(*index).astype(dtype) - mean(*index)

    squares = reduce_along(f"{name}_var_sum", te.sum, data.shape, lambda *i: centred(*i) * centred(*i), axes)

    def formula(*index: PrimExpr) -> PrimExpr:
        own = [index[n] for n in axes]
        spread = ops.intrinsic("rsqrt", _ignoring(axes, squares)(*index) / count + epsilon)
        scaled = (centred(*index) * spread).astype(data.dtype) * gamma(*own)
        return scaled if beta is None else scaled + beta(*own)

    return tabulate("T_layer_norm", data.shape, formula)
