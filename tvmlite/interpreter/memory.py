"""The interpreter's memory: allocations, buffers as views of them, and values that are undefined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvmlite.error import TVMError


class ExecutionError(TVMError):
    """A fault in an interpreted run: an access out of bounds, a race, an unwritten value or a failed assertion."""


@dataclass(frozen=True, slots=True)
class Undefined:
    """A value that cannot be relied on. It spreads through arithmetic, and is a fault only where it matters."""

    cause: str

    def fault(self, use: str) -> ExecutionError:
        return ExecutionError(f"{self.cause}; {use}")


@dataclass(eq=False, slots=True)
class Memory:
    """One allocation, a lane to a cell. A cell that was never written holds None."""

    number: int  # the same in every run of a program on the same inputs
    dtype: str
    cells: list[Any]
    is_temporary: bool


@dataclass(frozen=True, slots=True)
class View:
    """Where a buffer's elements are. Offsets and strides count elements of the buffer's own type."""

    memory: Memory
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    valid: tuple[range, ...]  # narrower than the shape where a window hangs over the edge of its source

    @staticmethod
    def of(memory: Memory, offset: int, shape: Sequence[int], strides: Sequence[int]) -> View:
        return View(memory, offset, tuple(shape), tuple(strides or row_major(shape)), tuple(map(range, shape)))

    def window(self, starts: Sequence[int], shape: Sequence[int]) -> View:
        """The part from `starts` on. A window of lower rank lies along the last dimensions."""
        dropped = len(starts) - len(shape)
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        valid = tuple(
            range(max(0, outer.start - start), min(size, outer.stop - start))
            for start, size, outer in zip(starts[dropped:], shape, self.valid[dropped:], strict=True)
        )
        exists = all(start in outer for start, outer in zip(starts[:dropped], self.valid, strict=False))
        memory = self.memory if exists else Memory(-1, self.memory.dtype, [], is_temporary=True)
        return View(memory, offset, tuple(shape), self.strides[dropped:], valid)


def row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[n + 1 :]) for n in range(len(shape))]


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory lie from a buffer's first element to its last."""
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides or row_major(shape), strict=True))
    return reach + 1 if all(size > 0 for size in shape) else 0


def element_name(buffer: str, indices: Sequence[object]) -> str:
    return f"{buffer}[{', '.join(map(str, indices)) or '()'}]"
