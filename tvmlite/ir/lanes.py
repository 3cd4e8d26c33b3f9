"""What the operations that move lanes about mean."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, PrimExpr, Ramp


def picked_lanes(call: Call) -> list[tuple[PrimExpr, int]] | None:
    """For each lane of a shuffle's result, the vector and lane that it comes from; None for any other call."""
    if call.op not in ("shuffle", "vectorlow", "vectorhigh", "vectorcombine"):
        return None
    count = dtypes.lanes(call.dtype)
    vectors = call.args[1:-count] if call.op == "shuffle" else call.args
    row = [(vector, lane) for vector in vectors for lane in range(dtypes.lanes(vector.dtype))]
    first = len(row) // 2 if call.op == "vectorhigh" else 0
    picks = map(ops.as_int, call.args[-count:]) if call.op == "shuffle" else range(first, first + count)
    found = [row[pick] for pick in picks if pick is not None and 0 <= pick < len(row)]
    if len(found) < count or any(dtypes.element(vector.dtype) != dtypes.element(call.dtype) for vector in vectors):
        raise InvalidIRError(f"`{call}` must pick constant lanes that its operands have, of the type of its result")
    return found


def runs_over_rows(buffer: Buffer, indices: Sequence[PrimExpr]) -> bool:
    """Whether a vector access is plainly too long for its row, and so goes on into the next rows of a dense buffer."""
    if len(indices) < 2 or buffer.strides or not isinstance(ramp := indices[-1], Ramp):
        return False
    last = (ops.as_int(ramp.base) or 0) + (ops.as_int(ramp.stride) or 0) * (ramp.lanes - 1)
    return 0 < (ops.as_int(buffer.shape[-1]) or 0) <= last


def lane_indices(buffer: Buffer, indices: Sequence[PrimExpr], lane: PrimExpr) -> list[PrimExpr]:
    """The element that one lane of an access at a Ramp is."""
    *outer, ramp = indices
    assert isinstance(ramp, Ramp)
    found = [*outer, ramp.base + lane * ramp.stride]
    for n in range(len(outer), 0, -1) if runs_over_rows(buffer, indices) else ():
        found[n - 1 : n + 1] = found[n - 1] + found[n] // buffer.shape[n], found[n] % buffer.shape[n]
    return found
