"""Resizing images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import PrimExpr, Select
from tvmlite.te.elementwise import tabulate
from tvmlite.te.precision import float_type, working_type
from tvmlite.te.requirements import require, requiring
from tvmlite.te.tensor import Tensor
from tvmlite.topi.utils import require_choice, require_rank, require_same_sizes, spatial_axes

__all__ = ["resize2d"]

_METHODS = ("nearest_neighbor", "linear", "cubic")
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn")
_ROUNDINGS = ("floor", "ceil", "round", "round_prefer_floor", "round_prefer_ceil")


def resize2d(
    data: Tensor,
    roi: Any,
    size: Sequence[Any],
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    bicubic_alpha: float = -0.5,
    bicubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    output_shape: Any = None,
) -> Tensor:
    """The image at another (height, width). `roi` and `extrapolation_value` serve only a cropping mode of TVM's."""
    require_rank("resize2d", 4, data)
    require_choice("method", method, _METHODS)
    require_choice("coordinate_transformation_mode", mode := coordinate_transformation_mode, _COORDINATES)
    rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
    require_choice("rounding_method", rounding, _ROUNDINGS)
    if len(size) != 2:
        raise InvalidIRError(f"the size of resize2d is (height, width), not {size}")
    wanted = {n: ops.integer(length, "a size") for n, length in zip(spatial_axes(layout, 2), size, strict=True)}
    shape = [wanted.get(n, old) for n, old in enumerate(data.shape)]
    if output_shape is not None:
        require_same_sizes("output_shape and the resized shape", list(map(ops.convert, output_shape)), shape)
    dtype, working = out_dtype or data.dtype, working_type(float_type(data.dtype))

    def sample(index: Sequence[PrimExpr], axes: Sequence[int]) -> PrimExpr:
        """The value at `index`, which along `axes` is still that of the result."""
        if not axes:
            return data(*index) if method == "nearest_neighbor" else data(*index).astype(working)
        n, last = axes[0], data.shape[axes[0]] - 1
        numerator, denominator = _coordinate(mode, index[n], data.shape[n], wanted[n])

        def pixel(place: PrimExpr) -> PrimExpr:
            return sample([*index[:n], ops.maximum(ops.minimum(place, last), 0), *index[n + 1 :]], axes[1:])

        if method == "nearest_neighbor":
            return pixel(_rounded(rounding, numerator, denominator))
        below, past = numerator // denominator, (numerator % denominator).astype(working) / denominator.astype(working)
        if method == "linear":
            return pixel(below) * (1 - past) + pixel(below + 1) * past
        weights = {step: _cubic_weight(step, past, bicubic_alpha) for step in range(-1, 3)}
        if bicubic_exclude:  # the pixels outside the image give their weight to the others
            weights = {s: ops.all_of([below + s >= 0, below + s <= last]) * w for s, w in weights.items()}
        total = reduce(ops.add, [pixel(below + step) * weight for step, weight in weights.items()])
        return total / reduce(ops.add, weights.values()) if bicubic_exclude else total

    def formula(*index: PrimExpr) -> PrimExpr:
        value = sample(index, list(wanted))
        return (value if dtypes.is_float(dtype) else ops.intrinsic("round", value)).astype(dtype)

    checks = require(ops.all_of(data.shape[n] > 0 for n in wanted), f"resize2d needs a pixel in {data.name}")
    return requiring(checks, tabulate("resize", shape, formula, "i"))


def _coordinate(mode: str, place: PrimExpr, old: PrimExpr, new: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
    """Where a pixel of the result lies in the input, as an exact fraction."""
    if not 0 < (ops.as_int(old) or 0) * (ops.as_int(new) or 0) < 1 << 28:
        place, old, new = (part.astype("int64") for part in (place, old, new))
    if mode == "align_corners":
        return place * (old - 1), ops.maximum(new - 1, 1)
    if mode == "asymmetric":
        return place * old, new
    centre = (2 * place + 1) * old
    if mode == "tf_half_pixel_for_nn":
        return centre, 2 * new
    return (ops.if_then_else(new > 1, centre - new, 0) if mode == "pytorch_half_pixel" else centre - new), 2 * new


def _rounded(rounding: str, numerator: PrimExpr, denominator: PrimExpr) -> PrimExpr:
    if rounding in ("floor", "ceil"):
        return (ops.floordiv if rounding == "floor" else ops.ceildiv)(numerator, denominator)
    up = (2 * numerator + denominator) // (2 * denominator)
    down = ops.ceildiv(2 * numerator - denominator, 2 * denominator)  # they differ only at a half
    return {"round_prefer_ceil": up, "round_prefer_floor": down, "round": Select((up % 2).equal(0), up, down)}[rounding]


def _cubic_weight(step: int, past: PrimExpr, alpha: float) -> PrimExpr:
    """Keys's kernel, for the pixel `step` after the one that the point lies `past`."""
    distance = past - step if step < 1 else step - past
    if step in (0, 1):
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * alpha
