"""The strides that a block asks for the buffers it writes."""

from __future__ import annotations

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir.stmt import Block

ALIGNMENT = "buffer_dim_align"


def alignments(block: Block) -> dict[tuple[int, int], tuple[int, int]]:
    """(index among the block's writes, axis) -> (factor, offset): that stride is to be `offset` modulo `factor`."""
    noted, found = block.annotations.get(ALIGNMENT, ()), {}
    for entry in noted if isinstance(noted, tuple | list) else [noted]:
        match [n if isinstance(n, int) else ops.as_int(n) for n in entry] if isinstance(entry, tuple | list) else None:
            case [int(index), int(axis), int(factor), int(offset)] if factor > 0:
                found[index, axis] = (factor, offset)
            case _:
                raise InvalidIRError(
                    f"{ALIGNMENT} of block {block.name_hint} must be a list of [write index, axis, factor, offset] "
                    f"with positive factors, not {noted!r:.60}"
                )
    return found
