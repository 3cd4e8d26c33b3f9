"""Normalization layers. Each works in at least float32, and takes the variance about the finished mean."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import float_type, working_type
from tvmlite.te.tensor import Tensor
from tvmlite.topi.reduction import reduce_along
from tvmlite.topi.utils import checked_axes, require_same_sizes

Formula = Callable[..., PrimExpr]


def ignoring(axes: Sequence[int], reduced: Formula) -> Formula:
    """A tensor that lacks these axes, read by indices that have them."""
    return lambda *index: reduced(*[i for n, i in enumerate(index) if n not in axes])


def in_working_type(data: Tensor) -> Formula:
    return lambda *index: data(*index).astype(working_type(float_type(data.dtype)))


def _mean(name: str, shape: Sequence[PrimExpr], element: Formula, axes: Sequence[int]) -> Formula:
    """The mean along `axes`, read by the indices of the other axes."""
    total = reduce_along(name, te.sum, shape, element, axes)
    count = ops.product(shape[n] for n in axes).astype(total.dtype)
    return lambda *index: total(*index) / count


def _moments(name: str, shape: Sequence[PrimExpr], element: Formula, axes: Sequence[int]) -> tuple[Formula, Formula]:
    """The mean and the variance, read likewise."""
    kept = [size for n, size in enumerate(shape) if n not in axes]
    mean = tabulate(f"{name}_mean", kept, _mean(f"{name}_sum", shape, element, axes))

    def square(*index: PrimExpr) -> PrimExpr:
        centred = element(*index) - ignoring(axes, mean)(*index)
        return centred * centred

    return mean, _mean(f"{name}_var_sum", shape, square, axes)


def _standardized(name: str, shape: Sequence[PrimExpr], element: Formula, axes: Sequence[int], epsilon: Any) -> Formula:
    mean, variance = (ignoring(axes, moment) for moment in _moments(name, shape, element, axes))
    return lambda *i: (element(*i) - mean(*i)) * ops.intrinsic("rsqrt", variance(*i) + epsilon)


def _scaled(
    name: str, data: Tensor, normal: Formula, gamma: Tensor | None, beta: Tensor | None, axes: Sequence[int]
) -> Tensor:
    """`normal * gamma + beta`, where those two run along `axes` of the data."""
    for scale in filter(None, (gamma, beta)):
        require_same_sizes(
            f"the shape of {scale.name} and the sizes it scales", scale.shape, [data.shape[n] for n in axes]
        )

    def formula(*index: PrimExpr) -> PrimExpr:
        own, value = [index[n] for n in axes], normal(*index).astype(float_type(data.dtype))
        value = value if gamma is None else value * gamma(*own)
        return value if beta is None else value + beta(*own)

    return tabulate(name, data.shape, formula)


def layer_norm(data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """`(data - mean) / sqrt(variance + epsilon) * gamma + beta` along `axis`."""
    axes = sorted(checked_axes(axis, data.ndim))
    normal = _standardized(data.op.name, data.shape, in_working_type(data), axes, epsilon)
    return _scaled("T_layer_norm", data, normal, gamma, beta, axes)


def rms_norm(data: Tensor, weight: Tensor | None, axis: Any, epsilon: float = 1e-5) -> Tensor:
    """`data / sqrt(mean(data ** 2) + epsilon) * weight` along `axis`."""
    axes, x = sorted(checked_axes(axis, data.ndim)), in_working_type(data)
    mean_square = ignoring(axes, _mean(f"{data.op.name}_square_sum", data.shape, lambda *i: x(*i) * x(*i), axes))
    return _scaled("T_rms_norm", data, lambda *i: x(*i) * te.rsqrt(mean_square(*i) + epsilon), weight, None, axes)


def instance_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, channel_axis: int, axis: Any, epsilon: float = 1e-5
) -> Tensor:
    """Normalizes along `axis`, and then scales each channel."""
    normal = _standardized(data.op.name, data.shape, in_working_type(data), checked_axes(axis, data.ndim), epsilon)
    return _scaled("T_instance_norm", data, normal, gamma, beta, checked_axes(channel_axis, data.ndim))


def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalizes along `axes` and each group of channels, and then scales each channel."""
    at, *others = checked_axes([channel_axis, *axes], data.ndim)
    if num_groups < 1 or ops.as_int(data.shape[at] % num_groups) != 0:
        raise InvalidIRError(f"the {data.shape[at]} channels of {data.name} cannot form {num_groups} equal group(s)")
    each, x = data.shape[at] // num_groups, in_working_type(data)
    normal = _standardized(
        data.op.name,
        [*data.shape[:at], ops.convert(num_groups), each, *data.shape[at + 1 :]],
        lambda *i: x(*i[:at], i[at] * each + i[at + 1], *i[at + 2 :]),
        [at + 1, *[n + (n > at) for n in others]],
        epsilon,
    )
    return _scaled(
        "T_group_norm", data, lambda *i: normal(*i[:at], i[at] // each, i[at] % each, *i[at + 1 :]), gamma, beta, [at]
    )


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[Tensor]:
    """The normalized data, the moving mean and the moving variance.

    In `training` the batch's own statistics normalize it, and the moving ones go a share `momentum` toward them.
    """
    (at,) = checked_axes(1 if axis is None else axis, data.ndim)
    channels, x = [data.shape[at]], in_working_type(data)
    for moving in (moving_mean, moving_var):
        require_same_sizes(f"the shape of {moving.name} and the channels of {data.name}", moving.shape, channels)
    mean, variance = in_working_type(moving_mean), in_working_type(moving_var)
    if training:
        mean, variance = _moments(data.op.name, data.shape, x, [n for n in range(data.ndim) if n != at])
    floor, share = 1e-5 if epsilon is None else epsilon, 0.1 if momentum is None else momentum
    factor = tabulate("T_batch_norm_factor", channels, lambda c: te.rsqrt(variance(c) + floor))
    result = _scaled(
        "T_batch_norm",
        data,
        lambda *i: (x(*i) - mean(i[at])) * factor(i[at]),
        gamma if scale is None or scale else None,
        beta if center is None or center else None,
        [at],
    )

    def moved(name: str, old: Tensor, new: Formula) -> Tensor:
        return tabulate(
            name, channels, lambda c: (old(c) * (1 - share) + new(c) * share).astype(old.dtype) if training else old(c)
        )

    return [result, moved("T_moving_mean", moving_mean, mean), moved("T_moving_var", moving_var, variance)]
