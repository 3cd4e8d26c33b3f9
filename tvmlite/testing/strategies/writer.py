"""A random program while it is being written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from tvmlite.testing.strategies.nests import (
    ENCLOSURES,
    IRREGULARITIES,
    Axis,
    Nest,
    displaced,
    guarded,
    indented,
    repeated,
)
from tvmlite.testing.strategies.scene import Pick

V = TypeVar("V")
Extent = int | str  # a constant, or an expression in n and m

MAX_RANK = 3
MAX_ELEMENTS = 160
TYPICAL_N = 8
_EXTENTS = (2, 4, 3, 1, 6, 8, 5, 7, 12, 13, 16)
_INPUT_MAGNITUDE = 8


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple[Extent, ...]
    dtype: str
    magnitude: float  # no element is larger
    is_parameter: bool = False
    is_read: bool = False

    @property
    def axes(self) -> list[str]:
        return [f"v{name}" for name in "ijl"[: len(self.shape)]]

    @property
    def layout(self) -> str:
        """The shape and type, as a declaration takes them."""
        return f'({"".join(f"{size}, " for size in self.shape)}), "{self.dtype}"'

    @property
    def operand_limit(self) -> float:
        """A reduction over products of two values this large is still exact."""
        return {"float16": 8, "float32": 256, "float64": 256}.get(self.dtype, math.inf)

    @property
    def operand_magnitude(self) -> float:
        return min(self.magnitude, self.operand_limit)

    def at(self, indices: Sequence[object]) -> str:
        return f"{self.name}[{', '.join(map(str, indices)) or '()'}]"

    def read(self, indices: Sequence[object]) -> str:
        """An element as an operand, clamped if arithmetic on it could round."""
        self.is_read = True
        if self.magnitude <= self.operand_limit:
            return self.at(indices)
        limit = int(self.operand_limit)
        return f"T.max(T.min({self.at(indices)}, {self.constant(limit)}), {self.constant(-limit)})"

    def constant(self, value: int) -> str:
        return f"T.{self.dtype}({bool(value) if self.dtype == 'bool' else value})"


def elements(shape: Sequence[Extent]) -> int:
    return math.prod(size if isinstance(size, int) else TYPICAL_N for size in shape)


class ProgramWriter:
    """Every choice is drawn so that its first option gives the shortest program."""

    def __init__(self, pick: Pick, dtypes: Sequence[str], symbolic: bool) -> None:
        self.pick, self.dtypes = pick, dtypes
        self.extents: list[Extent] = [*_EXTENTS, *(["n"] * 5 if symbolic and self.rarely() else [])]
        self.is_irregular = self.choose([False, False, True])
        self.flags: Tensor | None = None
        self.tensors: list[Tensor] = []
        self.lines: list[str] = []
        self.block_names: list[str] = []
        shape: list[Extent] = []
        for _ in range(self.choose([1, 2, 2, 2, 3])):
            shape.append(self.extent(beside=shape))
        if "n" in self.extents and "n" not in shape:  # the first input's shape is what gives n its value
            shape[self.choose(range(len(shape)))] = "n"
        if "n" in shape and len(shape) > 1 and self.choose([False, True]):
            shape[shape.index("n") - 1] = "m"
            self.extents += ["m"] * 3
        self.latest = self.input(shape, self.choose(dtypes))

    def choose(self, options: Sequence[V]) -> V:
        return options[self.pick(len(options))]

    def rarely(self) -> bool:
        return self.choose([False, False, False, False, True])

    def extent(self, beside: Sequence[Extent] = ()) -> Extent:
        """An extent that keeps a tensor with these other extents small."""
        return self.choose([size for size in self.extents if elements([*beside, size]) <= MAX_ELEMENTS] or [1])

    def source(self) -> Tensor:
        """What the next stage reads: usually the last result, which makes a pipeline."""
        return self.choose(self.tensors) if self.rarely() else self.latest

    def input(self, shape: Sequence[Extent], dtype: str) -> Tensor:
        tensor = self.tensor(shape, dtype, _INPUT_MAGNITUDE)
        tensor.is_parameter = True
        return tensor

    def partner(self, like: Tensor, shape: Sequence[Extent]) -> Tensor:
        """A second operand: an earlier tensor that fits, which makes a diamond, or a new input."""
        fitting = [t for t in self.tensors if t.shape == tuple(shape) and t.dtype == like.dtype]
        return self.choose([*fitting, None]) or self.input(shape, like.dtype)

    def tensor(self, shape: Sequence[Extent], dtype: str, magnitude: float) -> Tensor:
        letters, count = "ABCDEFGHJKLMNPQRSUVWXYZ", len(self.tensors)
        name = letters[count] if count < len(letters) else f"X{count}"
        self.tensors.append(tensor := Tensor(name, tuple(shape), dtype, magnitude))
        return tensor

    def result(self, shape: Sequence[Extent], dtype: str, magnitude: float) -> Tensor:
        self.latest = self.tensor(shape, dtype, magnitude)
        self.latest.is_parameter = self.rarely()
        return self.latest

    def compute(self, shape: Sequence[Extent], dtype: str, magnitude: float, value: str) -> Tensor:
        """A new tensor with one formula, in its axes, for all elements."""
        out = self.result(shape, dtype, magnitude)
        self.block(out, shape, [f"{out.at(out.axes)} = {value}"])
        return out

    def block(
        self,
        out: Tensor,
        spatial: Sequence[Extent],
        body: Sequence[str],
        *,
        reduce: Sequence[Extent] = (),
        init: Sequence[str] = (),
        where: str = "",
    ) -> None:
        """A block in its own loops. The axes are vi, vj and vl, and to reduce over, vk, vr and vs."""
        loops = [*zip("ijl", spatial, strict=False), *zip("krs", reduce, strict=False)]
        count = self.block_names.count(out.name)
        self.block_names.append(out.name)
        nest = Nest(
            f"{out.name}{f'_{count}' if count else ''}",
            [Axis(name, size, name in "krs", binding=name) for name, size in loops],
            [f"for {name} in range({size}):" for name, size in loops],
            [where] if where else [],
            list(init),
            list(body),
        )
        if len(loops) > 1 and self.rarely():
            nest.around.insert(0, nest.around.pop())
        if loops and self.is_irregular and self.choose([False, True]):
            irregularity = self.choose(IRREGULARITIES)
            if not (irregularity is repeated and out.dtype == "float16"):  # its sums would round
                irregularity(nest, self.choose(nest.axes), self)
            if irregularity in (repeated, guarded, displaced):  # what it leaves is not what the stage had in mind
                out.is_parameter, out.magnitude = True, math.inf
        self.lines += nest.lines()

    def flag(self, index: str) -> str:
        """A test that depends on data."""
        self.flags = self.flags or self.input([3], "int32")
        return f"{self.flags.at([f'{index} % 3'])} % 2 == 0"

    def enclose(self) -> None:
        """Put the whole program in a time loop, under a test, or behind a view."""
        if all(tensor.dtype != "float16" for tensor in self.tensors):
            self.lines = self.choose(ENCLOSURES)(self.lines, self)

    def script(self) -> str:
        parameters, declarations = [], []
        for tensor in self.tensors:
            layout = tensor.layout
            if tensor.is_read and not tensor.is_parameter and tensor is not self.latest:
                declarations.append(f"{tensor.name} = T.alloc_buffer({layout})")
            elif all(isinstance(size, int) for size in tensor.shape):
                parameters.append(f"{tensor.name}: T.Buffer({layout})")
            else:
                parameters.append(f"{tensor.name}_handle: T.handle")
                declarations.insert(0, f"{tensor.name} = T.match_buffer({tensor.name}_handle, {layout})")
        declarations[:0] = [f"{size} = T.int32()" for size in ("n", "m") if size in self.extents]
        body = indented([*declarations, *self.lines])
        return "\n".join(["@T.prim_func", f"def main({', '.join(parameters)}):", *body, ""])
