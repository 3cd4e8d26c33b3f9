"""Softmax and its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmlite import te
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import float_type
from tvmlite.te.tensor import Tensor
from tvmlite.topi.nn.normalization import Formula, ignoring, in_working_type
from tvmlite.topi.utils import checked_axes


def _over_rows(name: str, reducer: Callable[..., Any], x: Tensor, axis: int, element: Formula) -> Formula:
    k = te.reduce_axis((0, x.shape[axis]), "k")
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return ignoring([axis], tabulate(name, shape, lambda *i: reducer(element(*i[:axis], k, *i[axis:]), axis=k), "i"))


def _below_the_top(x: Tensor, axis: int) -> Formula:
    """Each element less the greatest of its row, whose exponential cannot overflow."""

    def finite_max(value: PrimExpr, axis: Any) -> Any:
        """TVM's start. It is as good as -inf here, and stays finite through elements that a mask has made -inf."""
        return te.max(value, axis=axis, init=ops.min_value(value.dtype))

    element = in_working_type(x)
    top = _over_rows("T_softmax_maxelem", finite_max, x, axis, element)
    return lambda *i: element(*i) - top(*i)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    (axis,) = checked_axes(axis, x.ndim)
    shifted, dtype = _below_the_top(x, axis), float_type(x.dtype)
    exp = tabulate("T_softmax_exp", x.shape, lambda *i: te.exp(shifted(*i)), "i")
    total = _over_rows("T_softmax_expsum", te.sum, x, axis, exp)
    return tabulate("T_softmax_norm", x.shape, lambda *i: (exp(*i) / total(*i)).astype(dtype), "i", axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    (axis,) = checked_axes(axis, x.ndim)
    shifted, dtype = _below_the_top(x, axis), float_type(x.dtype)
    total = _over_rows("compute", te.sum, x, axis, lambda *i: te.exp(shifted(*i)))
    return tabulate("compute", x.shape, lambda *i: (shifted(*i) - te.log(total(*i))).astype(dtype), "i", axis=axis)
