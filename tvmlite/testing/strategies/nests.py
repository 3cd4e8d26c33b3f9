"""A block in its loops, as text, and the irregular ways in which people write one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tvmlite.testing.strategies.writer import Extent, ProgramWriter


@dataclass
class Axis:
    loop: str
    extent: Extent
    is_reduce: bool
    binding: str
    start: int = 0  # of its domain

    @property
    def declaration(self) -> str:
        domain = f"({self.start}, {self.extent} + {self.start})" if self.start else self.extent
        return f"v{self.loop} = T.axis.{'reduce' if self.is_reduce else 'spatial'}({domain}, {self.binding})"

    @property
    def header(self) -> str:
        return f"for {self.loop} in range({self.extent}):"


@dataclass
class Nest:
    name: str
    axes: list[Axis]
    around: list[str]  # loops, ifs and lets, outermost first
    where: list[str]
    init: list[str]
    body: list[str]
    windows: list[str] = field(default_factory=list)
    is_bare: bool = False  # whether it has no block

    def lines(self) -> list[str]:
        lines = self._statements() if self.is_bare else [f'with T.block("{self.name}"):', *indented(self._block())]
        for line in reversed(self.around):
            lines = [line, *(indented(lines) if line.endswith(":") else lines)]
        return lines

    def _block(self) -> list[str]:
        where = [f"T.where({' and '.join(self.where)})"] if self.where else []
        init = ["with T.init():", *indented(self.init)] if self.init else []
        return [*[axis.declaration for axis in self.axes], *where, *self.windows, *init, *self.body]

    def _statements(self) -> list[str]:
        is_first = " and ".join(f"v{axis.loop} == 0" for axis in self.axes if axis.is_reduce)
        lines = [f"if {is_first}:", *indented(self.init), *self.body] if self.init else self.body
        lines = [f"if {' and '.join(self.where)}:", *indented(lines)] if self.where else lines
        return [*[f"v{axis.loop} = {axis.binding}" for axis in self.axes], *lines]

    def use(self, stand_in: str, axis: Axis) -> None:
        """Put something in the place of the last use of an axis."""
        self.body[-1] = stand_in.join(self.body[-1].rsplit(f"v{axis.loop}", 1))

    def put_inside(self, axis: Axis, line: str) -> None:
        self.around.insert(self.around.index(axis.header) + 1, line)


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def shifted(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """The loop starts above zero."""
    nest.around[nest.around.index(axis.header)] = f"for {axis.loop} in range(2, {axis.extent} + 2):"
    axis.binding = f"{axis.loop} - 2"
    nest.where = [test.replace(axis.loop, f"({axis.binding})") for test in nest.where]


def backwards(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    if not axis.is_reduce:  # the init would no longer come first
        axis.binding = f"{axis.extent} - 1 - {axis.loop}"


def borrowing(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """The body uses the loop's variable, or a let of it, in place of the axis."""
    stand_in = writer.choose([axis.loop, "at"])
    if stand_in == "at":
        nest.put_inside(axis, f"at = {axis.loop}")
    nest.use(stand_in, axis)


def negative(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """The loop and the axis both start below zero."""
    nest.around[nest.around.index(axis.header)] = f"for {axis.loop} in range(-3, {axis.extent} - 3):"
    axis.start = -3
    for lines in (nest.where, nest.init, nest.body):
        lines[:] = [re.sub(rf"\bv?{axis.loop}\b", r"(\g<0> + 3)", line) for line in lines]


def bare(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    nest.is_bare = True


def counted(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """A scalar counts the loop's iterations. The body uses it, or what it held earlier, in place of the axis."""
    count = f"count_{nest.name}"
    nest.around.insert(nest.around.index(axis.header), f"{count} = 0")
    nest.put_inside(axis, f"{count} = {count} + 1")
    nest.put_inside(axis, f"earlier = {count}")
    nest.use(writer.choose(["earlier", f"({count} - 1)"]), axis)


def displaced(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """An index depends on a let that loads, outside the loops or inside one."""
    if "if_then_else" in nest.body[-1]:  # its test may be what keeps the axis in bounds
        return
    let = f"shift_{nest.name} = T.Select({writer.flag('1')}, 1, 0)"
    nest.around.insert(writer.choose([0, nest.around.index(axis.header) + 1]), let)
    nest.use(f"((v{axis.loop} + shift_{nest.name}) % {axis.extent})", axis)


def asserted(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """An assert that always holds, though only its input shows that, stands before the loops or inside one."""
    test = f'assert {writer.flag("2")} or {writer.flag("2").replace("== 0", "== 1")}, "{nest.name}"'
    nest.around.insert(writer.choose([0, nest.around.index(axis.header) + 1]), test)


def guarded(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """Some instances are skipped, by an `if` or by T.where, on a test that is affine, is not, or reads memory."""
    test = writer.choose([f"{axis.loop} != 1", f"{axis.loop} * {axis.loop} < 5", ""]) or writer.flag(axis.loop)
    if writer.choose([True, False]):
        nest.where.append(test)
    else:
        nest.put_inside(axis, f"if {test}:")


def repeated(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """A loop that no axis is bound to. It may run a number of times that depends on another loop or on data."""
    count = writer.choose(["2", "2", axis.loop + " % 3", ""]) or f"T.Select({writer.flag(axis.loop)}, 2, 0)"
    nest.put_inside(axis, f"for again in range({count}):")


def windowed(nest: Nest, axis: Axis, writer: ProgramWriter) -> None:
    """The block reaches a tensor through a window of its own."""
    window, nest.body = _through_view(nest.body, writer, f"{nest.name}_window", _WINDOW)
    nest.windows.append(window)


def _through_view(lines: list[str], writer: ProgramWriter, name: str, declaration: str) -> tuple[str, list[str]]:
    """Declare a second name for one of the tensors in `lines`, and use it for all of the accesses or for some."""
    tensor = writer.choose([t for t in writer.tensors if any(re.search(rf"\b{t.name}\[", line) for line in lines)])
    is_mixed = writer.choose([False, True])

    def renamed(access: re.Match[str]) -> str:
        return access[0] if is_mixed and writer.choose([False, True]) else f"{name}["

    whole = tensor.at([f"0:{size}" for size in tensor.shape])
    view = declaration.format(whole=whole, layout=tensor.layout, name=tensor.name)
    return f"{name} = {view}", [re.sub(rf"\b{tensor.name}\[", renamed, line) for line in lines]


_WINDOW, _ALIAS = "T.match_buffer({whole}, {layout})", "T.decl_buffer({layout}, data={name}.data)"

IRREGULARITIES: tuple[Callable[[Nest, Axis, ProgramWriter], None], ...] = (
    shifted, backwards, borrowing, guarded, guarded, repeated, windowed, negative, bare, bare, counted, displaced,
    asserted,
)  # fmt: skip


def time_loop(lines: list[str], writer: ProgramWriter) -> list[str]:
    return ["for t in range(2):", *indented(lines)]


def while_loop(lines: list[str], writer: ProgramWriter) -> list[str]:
    count = writer.input([], "int32").at([])
    return [f"while {count} % 3 != 0:", *indented([*lines, f"{count} = {count} - 1"])]


def branch(lines: list[str], writer: ProgramWriter) -> list[str]:
    return [f"if {writer.flag('0')}:", *indented(lines)]


def window_block(lines: list[str], writer: ProgramWriter) -> list[str]:
    window, lines = _through_view(lines, writer, "window", _WINDOW)
    return ['with T.block("outer"):', *indented([window, *lines])]


def alias(lines: list[str], writer: ProgramWriter) -> list[str]:
    view, lines = _through_view(lines, writer, "alias", _ALIAS)
    return [view, *lines]


ENCLOSURES: tuple[Callable[[list[str], ProgramWriter], list[str]], ...] = (
    time_loop,
    while_loop,
    branch,
    window_block,
    alias,
)
