"""The steps between layers."""

from __future__ import annotations

from tvmlite import te
from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.expr import Select
from tvmlite.te.elementwise import map_elements
from tvmlite.te.tensor import Tensor
from tvmlite.topi.transform import unravel


def relu(x: Tensor) -> Tensor:
    return map_elements(lambda value: ops.maximum(value, 0), x)


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return map_elements(lambda value: Select(value > 0, value, value * alpha), x)


def flatten(data: Tensor) -> Tensor:
    """A matrix with one row for each item of the batch."""
    if not data.shape:
        raise InvalidIRError(f"flatten needs a batch axis, but {data.name} has no dimensions")
    batch, *item = data.shape
    rows: Tensor = te.compute((batch, ops.product(item)), lambda i, j: data(i, *unravel(j, item)))
    return rows
