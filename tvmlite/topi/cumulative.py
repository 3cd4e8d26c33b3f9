"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable

from tvmlite import te
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import total_type, working_type
from tvmlite.te.tensor import Tensor
from tvmlite.topi.transform import flattened
from tvmlite.topi.utils import checked_axes


def cumsum(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None) -> Tensor:
    """Each element plus those before it, or with `exclusive` only those before it. No axis flattens the data."""
    return _running("cumsum", ops.add, 0, data, axis, dtype, bool(exclusive))


def cumprod(data: Tensor, axis: int | None = None, dtype: str | None = None, exclusive: bool | None = None) -> Tensor:
    """The same for products."""
    return _running("cumprod", ops.multiply, 1, data, axis, dtype, bool(exclusive))


def _running(
    name: str,
    combine: Callable[[PrimExpr, PrimExpr], PrimExpr],
    identity: int,
    data: Tensor,
    axis: int | None,
    dtype: str | None,
    exclusive: bool,
) -> Tensor:
    """A scan whose row `t` holds the first `t` elements combined."""
    if axis is None:
        data, axis = flattened(data), 0
    (at,) = checked_axes(axis, data.ndim)
    result_type = dtypes.normalize(dtype or total_type(data.dtype))
    working, others = working_type(result_type), data.shape[:at] + data.shape[at + 1 :]
    state = te.placeholder((data.shape[at] + 1, *others), working, f"{name}_state")

    def step(t: PrimExpr, *rest: PrimExpr) -> PrimExpr:
        return combine(state(t - 1, *rest), data(*rest[:at], t - 1, *rest[at:]).astype(working))

    first = tabulate(f"{name}_init", (1, *others), lambda *_: ops.const(identity, working))
    rows = te.scan(first, tabulate(f"{name}_update", state.shape, step), state, name=f"{name}_scan")
    return tabulate(
        f"T_{name}", data.shape, lambda *i: rows(i[at] + int(not exclusive), *i[:at], *i[at + 1 :]).astype(result_type)
    )
