"""The kinds of stage in a random program. Each reads the tensor `x`, and adds blocks to the program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from tvmlite.ir import dtypes
from tvmlite.testing.strategies.writer import MAX_ELEMENTS, MAX_RANK, Extent, ProgramWriter, Tensor, elements

V = TypeVar("V")
Stage = Callable[[ProgramWriter, Tensor], object]

_LONGEST = 64  # no extent is expected to be longer
_WRAPPING = (
    "{} * 1103515245 + 12345",
    'T.Cast("int32", T.Cast("int8", {} * 50))',
    'T.Cast("int32", T.Cast("int64", {}) + T.int64(6442450940))',
)


def _put(items: Sequence[V], at: int, *new: V) -> list[V]:
    return [*items[:at], *new, *items[at + 1 :]]


def _plus(size: Extent, more: int) -> Extent:
    return size + more if isinstance(size, int) else f"({size} + {more})"


def _times(size: Extent, factor: int) -> Extent:
    return size * factor if isinstance(size, int) else f"({size} * {factor})"


def _ceildiv(size: Extent, divisor: int) -> Extent:
    return -(-size // divisor) if isinstance(size, int) else f"(({size} + {divisor - 1}) // {divisor})"


def _along_an_axis(stage: Callable[[ProgramWriter, Tensor, int], object]) -> Stage:
    """Draw the dimension for a stage to work along. A scalar has none, so it is broadcast first."""

    def run(writer: ProgramWriter, x: Tensor) -> None:
        x = x if x.shape else broadcast(writer, x)
        stage(writer, x, writer.choose(range(len(x.shape))))

    run.__name__ = run.__qualname__ = stage.__name__
    return run


def _combined(writer: ProgramWriter, dtype: str, a: str, b: str) -> str:
    forms = ["{} + {}", "{} - {}", "{} * {}", "T.max({}, {})", "T.Select({0} < {1}, {1} - {0}, {0})"]
    if dtypes.is_integer(dtype):
        forms += ["{} // {}", "{} % {}", "{} ^ {}", "{} << {}", "{} >> {}"]
    return writer.choose(["{} != {}", "{} and {}", "{} or {}"] if dtype == "bool" else forms).format(a, b)


def elementwise(writer: ProgramWriter, x: Tensor) -> None:
    writer.compute(x.shape, x.dtype, x.operand_magnitude + 1, f"{x.read(x.axes)} - {x.constant(1)}")


def binary(writer: ProgramWriter, x: Tensor) -> None:
    """The second operand may lack leading dimensions, as a bias does."""
    skipped = writer.choose(range(len(x.shape) + 1))
    y = writer.partner(x, x.shape[skipped:])
    value = _combined(writer, x.dtype, x.read(x.axes), y.read(x.axes[skipped:]))
    writer.compute(x.shape, x.dtype, (x.operand_magnitude + 1) * (y.operand_magnitude + 1), value)


def scaled(writer: ProgramWriter, x: Tensor) -> None:
    """Integers by a factor under which they wrap, and floats by a fraction."""
    if dtypes.is_integer(x.dtype):
        large = x.constant(dtypes.integer_range(x.dtype)[1] // writer.choose([1, 3]))
        writer.compute(x.shape, x.dtype, math.inf, f"{x.read(x.axes)} * {large} // {x.constant(writer.choose([1, 7]))}")
    else:  # a half takes one more bit, as a doubling does
        factor = "0.5" if x.dtype in ("float32", "float64") else x.constant(1)
        writer.compute(x.shape, x.dtype, 2 * x.operand_magnitude, f"{x.read(x.axes)} * {factor}")


def cast(writer: ProgramWriter, x: Tensor) -> None:
    dtype = writer.choose(writer.dtypes)
    magnitude = x.operand_magnitude if dtypes.is_float(x.dtype) else math.inf
    writer.compute(x.shape, dtype, magnitude, f'T.Cast("{dtype}", {x.read(x.axes)})')


def broadcast(writer: ProgramWriter, x: Tensor) -> Tensor:
    shape = [*x.shape, writer.extent(beside=x.shape)][:MAX_RANK]
    return writer.compute(shape, x.dtype, x.operand_magnitude, x.read(x.axes))


def transpose(writer: ProgramWriter, x: Tensor) -> None:
    writer.compute([*x.shape[1:], *x.shape[:1]], x.dtype, x.operand_magnitude, x.read([*x.axes[-1:], *x.axes[:-1]]))


@_along_an_axis
def reshape(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Merge two dimensions, or cut one in two."""
    size, axes = x.shape[d], ["vi", "vj", "vl"]
    cuts = [n for n in (2, 3, 4) if isinstance(size, int) and size % n == 0 and len(x.shape) < MAX_RANK]
    if cuts and isinstance(size, int):
        cut = writer.choose(cuts)
        shape = _put(x.shape, d, size // cut, cut)
        indices = [*axes[:d], f"{axes[d]} * {cut} + {axes[d + 1]}", *axes[d + 2 : len(shape)]]
    elif d > 0:
        outer = x.shape[d - 1]
        merged = outer * size if isinstance(outer, int) and isinstance(size, int) else f"({outer} * {size})"
        shape = [*x.shape[: d - 1], merged, *x.shape[d + 1 :]]
        indices = _put(axes[: len(shape)], d - 1, f"{axes[d - 1]} // {size}", f"{axes[d - 1]} % {size}")
    else:
        shape, indices = list(x.shape), _put(x.axes, d, f"({axes[d]} + 1) % {size}")
    writer.compute(shape, x.dtype, x.operand_magnitude, x.read(indices))


@_along_an_axis
def strided(writer: ProgramWriter, x: Tensor, d: int) -> None:
    size, v = x.shape[d], x.axes[d]
    options = [(_ceildiv(size, 2), f"{v} * 2"), (size, f"{size} - 1 - {v}"), (_ceildiv(size, 3), f"{v} * 3")]
    if 2 * elements(x.shape) <= MAX_ELEMENTS:
        options.append((_times(size, 2), f"{v} // 2"))
    extent, index = writer.choose(options)
    writer.compute(_put(x.shape, d, extent), x.dtype, x.operand_magnitude, x.read(_put(x.axes, d, index)))


@_along_an_axis
def stencil(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Where there is no room for the window, its far end is clamped to the edge."""
    size, v, reach = x.shape[d], x.axes[d], writer.choose([1, 2])
    shape, far = list(x.shape), f"T.min({v} + {reach}, {size} - 1)"
    if isinstance(size, int) and size > reach:
        shape[d], far = size - reach, f"{v} + {reach}"
    writer.compute(shape, x.dtype, 2 * x.operand_magnitude, f"{x.read(x.axes)} - {x.read(_put(x.axes, d, far))}")


@_along_an_axis
def pad(writer: ProgramWriter, x: Tensor, d: int) -> Tensor:
    v, inside = x.axes[d], x.read(_put(x.axes, d, f"{x.axes[d]} - 1"))
    value = f"T.if_then_else(1 <= {v} and {v} < {_plus(x.shape[d], 1)}, {inside}, {x.constant(0)})"
    return writer.compute(_put(x.shape, d, _plus(x.shape[d], 2)), x.dtype, x.operand_magnitude, value)


@_along_an_axis
def gather(writer: ProgramWriter, x: Tensor, d: int) -> None:
    count = writer.extent(beside=_put(x.shape, d))
    index = f"{writer.input([count], 'int32').read([x.axes[d]])} % {x.shape[d]}"
    writer.compute(_put(x.shape, d, count), x.dtype, x.operand_magnitude, x.read(_put(x.axes, d, index)))


@_along_an_axis
def hashed(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """An index that wraps on its way into range."""
    wrapping = writer.choose(_WRAPPING).format(x.axes[d])
    writer.compute(x.shape, x.dtype, x.operand_magnitude, x.read(_put(x.axes, d, f"({wrapping}) % {x.shape[d]}")))


def _fold(writer: ProgramWriter, out: Tensor, term: str, reduce: Sequence[Extent], condition: str = "") -> None:
    """Reduce `term` into `out`. The last forms of each list depend on the order of the terms."""
    forms = ["{} + {}", "{} + {}", "{1} + {0}", "T.max({}, {})", "T.min({}, {})", "{0} - {1}", "{1} - {0}"]
    if dtypes.is_integer(out.dtype):
        forms += ["{} * {}", "{} ^ {}", "{0} + {1} + {0} * {1}", "T.Select({0} < {1}, {1}, {0})", "{} * 3 + {}"]
    form = writer.choose(["{} or {}", "{} and {}", "not {} and {}"] if out.dtype == "bool" else forms)
    target = out.at(out.axes)
    body = [f"{target} = {form.format(target, f'({term})')}"]
    body = [f"if {condition}:", f"    {body[0]}"] if condition else body
    seed = f"{target} = {out.constant(writer.choose([0, 0, 1, 3]))}"
    if writer.rarely():  # as te's `init=` gives
        seed, out.magnitude = f"{target} = {writer.input(out.shape, out.dtype).read(out.axes)}", out.magnitude + 8
    if writer.rarely():
        writer.block(out, out.shape, [seed])
        writer.block(out, out.shape, body, reduce=reduce)
    else:
        writer.block(out, out.shape, body, reduce=reduce, init=[seed])


@_along_an_axis
def reduction(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Over one dimension or all of them, and sometimes over only the terms that a test, as te's `where=`, lets in."""
    whole = writer.rarely()
    out = writer.result([] if whole else _put(x.shape, d), x.dtype, x.operand_magnitude * elements(x.shape) + 3)
    indices = ["vk", "vr", "vs"][: len(x.shape)] if whole else [*out.axes[:d], "vk", *out.axes[d:]]
    tests = ["vk >= 1", f"{x.at(indices)} != {x.constant(1)}", *["vk <= vi"] * 2 * bool(out.shape)]
    condition = writer.choose(tests) if writer.rarely() else ""
    _fold(writer, out, x.read(indices), x.shape if whole else [x.shape[d]], condition)


@_along_an_axis
def contraction(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """A matrix product along one dimension."""
    columns = writer.extent(beside=[*_put(x.shape, d), _ceildiv(x.shape[d], 4)])
    weights = writer.partner(x, [x.shape[d], columns])
    magnitude = x.operand_magnitude * weights.operand_magnitude * _LONGEST
    term = f"{x.read(_put(x.axes, d, 'vk'))} * {weights.read(['vk', x.axes[d]])}"
    _fold(writer, writer.result(_put(x.shape, d, columns), x.dtype, magnitude), term, [x.shape[d]])


def dense(writer: ProgramWriter, x: Tensor) -> None:
    """A matrix product and its bias."""
    contraction(writer, x)
    product = writer.latest
    bias = writer.partner(product, product.shape[-1:]).read(product.axes[-1:])
    writer.compute(product.shape, x.dtype, product.operand_magnitude + 256, f"{product.read(product.axes)} + {bias}")


def blur(writer: ProgramWriter, x: Tensor) -> None:
    """A temporary that a stencil or a window then reads several times."""
    elementwise(writer, x)
    writer.choose([stencil, window])(writer, writer.latest)


@_along_an_axis
def window(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Pooling, or with weights a convolution."""
    size, width, step = x.shape[d], writer.choose([2, 3]), writer.choose([1, 2])
    index = f"{x.axes[d]} * {step} + vk"
    if isinstance(size, int) and size >= width:
        extent: Extent = (size - width) // step + 1
    else:
        extent, index = _ceildiv(size, step), f"({index}) % {size}"
    term = x.read(_put(x.axes, d, index))
    if writer.choose([False, True]):
        term += f" * {writer.input([width], x.dtype).read(['vk'])}"
    _fold(writer, writer.result(_put(x.shape, d, extent), x.dtype, x.operand_magnitude * _LONGEST), term, [width])


@_along_an_axis
def argmax(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Two results from one block. Ties go to the lower index: explicitly, or by the order of the loop."""
    shape = _put(x.shape, d)
    outputs = [writer.result(shape, "int32", _LONGEST), writer.result(shape, x.dtype, x.operand_magnitude)]
    axes = outputs[0].axes
    (index, best), new = (out.at(axes) for out in outputs), x.read([*axes[:d], "vk", *axes[d:]])
    keeps = writer.choose([f"{best} >= {new}", f"{best} > {new} or ({best} == {new} and {index} < vk)"])
    body = [
        f"index: T.int32 = T.Select({keeps}, {index}, vk)",
        f"best: T.{x.dtype} = T.Select({best} > {new}, {best}, {new})",
        f"{index} = index",
        f"{best} = best",
    ]
    if writer.rarely():
        body = [f"if not ({keeps}):", f"    {index} = vk", f"    {best} = {new}"]
    elif writer.rarely():  # a tuple reducer whose parts have nothing to do with each other
        body[0] = f"index: T.int32 = {index} + vk"
    init = [f"{index} = -1", f"{best} = {x.constant(0)}"]
    writer.block(outputs[1], shape, body, reduce=[x.shape[d]], init=init)
    outputs[0].is_parameter |= outputs[1].is_parameter


@_along_an_axis
def two_writers(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Two blocks fill one tensor: side by side, interleaved, or the second over part of the first."""
    size, v, y = x.shape[d], x.axes[d], writer.partner(x, x.shape)
    options = [(size, v, v)]
    if 2 * elements(x.shape) <= MAX_ELEMENTS:
        options += [(_times(size, 2), v, f"{v} + {size}"), (_times(size, 2), f"{v} * 2", f"{v} * 2 + 1")]
    extent, first, second = writer.choose(options)
    out = writer.result(_put(x.shape, d, extent), x.dtype, max(x.operand_magnitude, y.operand_magnitude) + 1)
    writer.block(out, x.shape, [f"{out.at(_put(x.axes, d, first))} = {x.read(x.axes)}"])
    body = [f"{out.at(_put(x.axes, d, second))} = {y.read(x.axes)} - {x.constant(1)}"]
    guard = writer.choose([f"{v} % 2 == 0", f"{v} < 2", f"{x.axes[0]} <= {x.axes[-1]}"]) if first == second else ""
    if guard and writer.choose([True, False]):
        body, guard = [f"if {guard}:", f"    {body[0]}"], ""
    writer.block(out, x.shape, body, where=guard.replace("v", ""))


def _overwrite(writer: ProgramWriter, x: Tensor, spatial: Sequence[Extent], store: str, growth: int) -> None:
    writer.block(x, spatial, [store])
    x.magnitude, writer.latest = (x.operand_magnitude + 1) * growth, x


def update(writer: ProgramWriter, x: Tensor) -> None:
    y = writer.partner(x, x.shape)
    value = _combined(writer, x.dtype, x.read(x.axes), y.read(x.axes))
    _overwrite(writer, x, x.shape, f"{x.at(x.axes)} = {value}", int(min(y.operand_magnitude, 256)) + 1)


@_along_an_axis
def recurrence(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """A scan or a wavefront: each element takes in a neighbour, which may have been updated already."""
    steps = [writer.choose([-1, 1, -2] if n == d else [0, 1, -1]) for n in range(len(x.shape))]
    spatial, here, there = [], [], []
    for size, v, step in zip(x.shape, x.axes, steps, strict=True):
        has_room = isinstance(size, int) and size > abs(step)
        spatial.append(_plus(size, -abs(step)) if has_room else size)
        here.append(f"{v} + {max(0, -step)}" if has_room else v)
        there.append(f"{v} + {max(0, step)}" if has_room else f"({v} + {step}) % {size}")
    _overwrite(writer, x, spatial, f"{x.at(here)} = {x.read(there)} - {x.read(here)}", _LONGEST)


@_along_an_axis
def coupled_reduction(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """A reduction whose init or terms read a neighbouring result, finished or not."""
    out = writer.result(x.shape, x.dtype, math.inf)
    out.is_parameter, target = True, out.at(out.axes)
    neighbour = out.at(_put(out.axes, d, f"T.min({out.axes[d]} + 1, {x.shape[d]} - 1)"))
    seed, term = writer.choose([(neighbour, x.read(x.axes)), (x.read(x.axes), neighbour)])
    writer.block(
        out,
        x.shape,
        [
            f"{target} = {target} - {term}"
            if term is neighbour and x.dtype != "bool"
            else f"{target} = T.max({target}, {term})"
        ],
        reduce=[2],
        init=[f"{target} = {seed}"],
    )


@_along_an_axis
def scatter(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """Store or add at indices that come from data, and may repeat."""
    shape = _put(x.shape, d, writer.extent(beside=_put(x.shape, d)))
    target = x.at(_put(x.axes, d, f"{writer.input([shape[d]], 'int32').read([x.axes[d]])} % {x.shape[d]}"))
    value = writer.input(shape, x.dtype).read(x.axes)
    adds = x.magnitude <= x.operand_limit and writer.choose([False, True])
    x.magnitude = max(x.magnitude, 8)
    writer.block(x, shape, [f"{target} = {target} + {value}" if adds else f"{target} = {value}"])
    x.magnitude, writer.latest = x.magnitude + 8 * _LONGEST * adds, x


def histogram(writer: ProgramWriter, x: Tensor) -> None:
    """Counts, added to what the bins held."""
    bins, count = writer.input([writer.choose([3, 5])], "int32"), writer.extent()
    target = bins.at([f"{writer.input([count], 'int32').read(['vk'])} % {bins.shape[0]}"])
    writer.block(bins, [], [f"{target} = {target} + 1"], reduce=[count])
    bins.magnitude = 8 + _LONGEST


@_along_an_axis
def softmax_sums(writer: ProgramWriter, x: Tensor, d: int) -> None:
    """The largest score of each row, the sum of the weights, and a weighted mean. Only ever last, since it rounds."""
    score, v = f'T.Cast("float32", {x.read(x.axes)})', x.axes[d]
    mask = writer.choose(["", f"{v} <= {x.axes[d - 1]}", f"{v} < 3"])
    lowest = writer.choose(['T.float32("-inf")', 'T.min_value("float32")'])
    score = f"T.max(T.min({score}, 9.0), -9.0)"
    scores = writer.compute(x.shape, "float32", 9, f"T.if_then_else({mask}, {score}, {lowest})" if mask else score)
    top, total, mean = (writer.result(_put(x.shape, d), "float32", 9) for _ in range(3))
    element = [*top.axes[:d], "vk", *top.axes[d:]]
    weight = f"T.exp(({scores.read(element)} - {top.read(top.axes)}) * {writer.choose(['1.0', '0.5'])})"
    factor = f'T.Cast("float32", vk) / {total.read(top.axes)}'
    for out, start, form in (
        (top, lowest, f"T.max({{}}, {scores.read(element)})"),
        (total, "0.0", f"{{}} + {weight}"),
        (mean, "0.0", f"{{}} + {weight} * {factor}"),
    ):
        at = out.at(out.axes)
        writer.block(out, out.shape, [f"{at} = {form.format(at)}"], reduce=[x.shape[d]], init=[f"{at} = {start}"])


def inexact_maths(writer: ProgramWriter, x: Tensor) -> None:
    """Only ever the last stage, since a later comparison or cast could magnify a rounding difference."""
    if dtypes.is_float(x.dtype):
        form = writer.choose(["{} / 3", "T.sigmoid({})", "T.sqrt(T.abs({}))", "T.tanh({})", "T.exp(-T.abs({}))"])
        writer.compute(x.shape, x.dtype, math.inf, form.format(x.read(x.axes)))


STAGES: tuple[Stage, ...] = (
    elementwise, binary, reduction, contraction, stencil, window, transpose, broadcast, strided, reshape, pad, cast,
    two_writers, gather, argmax, dense, blur, scaled, hashed,
)  # fmt: skip
IN_PLACE_STAGES: tuple[Stage, ...] = (update, recurrence, scatter, coupled_reduction, histogram)
