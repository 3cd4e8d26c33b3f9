"""The kinds of stage in a random program. Each reads the tensor `x`, and adds blocks to the draft."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from tvmlite.ir import dtypes
from tvmlite.testing.strategies.draft import MAX_ELEMENTS, MAX_RANK, Draft, Extent, Tensor, elements

V = TypeVar("V")
Stage = Callable[[Draft, Tensor], object]

_LONGEST = 64  # no extent is expected to be longer


def _put(items: Sequence[V], at: int, *new: V) -> list[V]:
    return [*items[:at], *new, *items[at + 1 :]]


def _plus(size: Extent, more: int) -> Extent:
    return size + more if isinstance(size, int) else f"({size} + {more})"


def _times(size: Extent, factor: int) -> Extent:
    return size * factor if isinstance(size, int) else f"({size} * {factor})"


def _ceildiv(size: Extent, divisor: int) -> Extent:
    return -(-size // divisor) if isinstance(size, int) else f"(({size} + {divisor - 1}) // {divisor})"


def _along_an_axis(stage: Callable[[Draft, Tensor, int], object]) -> Stage:
    """Draw the dimension for a stage to work along. A scalar has none, so it is broadcast first."""

    def run(draft: Draft, x: Tensor) -> None:
        x = x if x.shape else broadcast(draft, x)
        stage(draft, x, draft.choose(range(len(x.shape))))

    run.__name__ = run.__qualname__ = stage.__name__
    return run


def _combined(draft: Draft, dtype: str, a: str, b: str) -> str:
    forms = ["{} + {}", "{} - {}", "{} * {}", "T.max({}, {})", "T.Select({0} < {1}, {1} - {0}, {0})"]
    if dtypes.is_integer(dtype):
        forms += ["{} // {}", "{} % {}", "{} ^ {}", "{} << {}", "{} >> {}"]
    return draft.choose(["{} != {}", "{} and {}", "{} or {}"] if dtype == "bool" else forms).format(a, b)


def elementwise(draft: Draft, x: Tensor) -> None:
    draft.compute(x.shape, x.dtype, x.operand_magnitude + 1, f"{x.read(x.axes)} - {x.constant(1)}")


def binary(draft: Draft, x: Tensor) -> None:
    """The second operand may lack leading dimensions, as a bias does."""
    skipped = draft.choose(range(len(x.shape) + 1))
    y = draft.partner(x, x.shape[skipped:])
    value = _combined(draft, x.dtype, x.read(x.axes), y.read(x.axes[skipped:]))
    draft.compute(x.shape, x.dtype, (x.operand_magnitude + 1) * (y.operand_magnitude + 1), value)


def cast(draft: Draft, x: Tensor) -> None:
    dtype = draft.choose(draft.dtypes)
    magnitude = x.operand_magnitude if dtypes.is_float(x.dtype) else math.inf
    draft.compute(x.shape, dtype, magnitude, f'T.Cast("{dtype}", {x.read(x.axes)})')


def broadcast(draft: Draft, x: Tensor) -> Tensor:
    shape = [*x.shape, draft.extent(beside=x.shape)][:MAX_RANK]
    return draft.compute(shape, x.dtype, x.operand_magnitude, x.read(x.axes))


def transpose(draft: Draft, x: Tensor) -> None:
    draft.compute([*x.shape[1:], *x.shape[:1]], x.dtype, x.operand_magnitude, x.read([*x.axes[-1:], *x.axes[:-1]]))


@_along_an_axis
def reshape(draft: Draft, x: Tensor, d: int) -> None:
    """Merge two dimensions, or cut one in two."""
    size, axes = x.shape[d], ["vi", "vj", "vl"]
    cuts = [n for n in (2, 3, 4) if isinstance(size, int) and size % n == 0 and len(x.shape) < MAX_RANK]
    if cuts and isinstance(size, int):
        cut = draft.choose(cuts)
        shape = _put(x.shape, d, size // cut, cut)
        indices = [*axes[:d], f"{axes[d]} * {cut} + {axes[d + 1]}", *axes[d + 2 : len(shape)]]
    elif d > 0:
        outer = x.shape[d - 1]
        merged = outer * size if isinstance(outer, int) and isinstance(size, int) else f"({outer} * {size})"
        shape = [*x.shape[: d - 1], merged, *x.shape[d + 1 :]]
        indices = _put(axes[: len(shape)], d - 1, f"{axes[d - 1]} // {size}", f"{axes[d - 1]} % {size}")
    else:
        shape, indices = list(x.shape), _put(x.axes, d, f"({axes[d]} + 1) % {size}")
    draft.compute(shape, x.dtype, x.operand_magnitude, x.read(indices))


@_along_an_axis
def strided(draft: Draft, x: Tensor, d: int) -> None:
    size, v = x.shape[d], x.axes[d]
    options = [(_ceildiv(size, 2), f"{v} * 2"), (size, f"{size} - 1 - {v}"), (_ceildiv(size, 3), f"{v} * 3")]
    if 2 * elements(x.shape) <= MAX_ELEMENTS:
        options.append((_times(size, 2), f"{v} // 2"))
    extent, index = draft.choose(options)
    draft.compute(_put(x.shape, d, extent), x.dtype, x.operand_magnitude, x.read(_put(x.axes, d, index)))


@_along_an_axis
def stencil(draft: Draft, x: Tensor, d: int) -> None:
    """Where there is no room for the window, its far end is clamped to the edge."""
    size, v, reach = x.shape[d], x.axes[d], draft.choose([1, 2])
    shape, far = list(x.shape), f"T.min({v} + {reach}, {size} - 1)"
    if isinstance(size, int) and size > reach:
        shape[d], far = size - reach, f"{v} + {reach}"
    draft.compute(shape, x.dtype, 2 * x.operand_magnitude, f"{x.read(x.axes)} - {x.read(_put(x.axes, d, far))}")


@_along_an_axis
def pad(draft: Draft, x: Tensor, d: int) -> Tensor:
    v, inside = x.axes[d], x.read(_put(x.axes, d, f"{x.axes[d]} - 1"))
    value = f"T.if_then_else(1 <= {v} and {v} < {_plus(x.shape[d], 1)}, {inside}, {x.constant(0)})"
    return draft.compute(_put(x.shape, d, _plus(x.shape[d], 2)), x.dtype, x.operand_magnitude, value)


@_along_an_axis
def gather(draft: Draft, x: Tensor, d: int) -> None:
    count = draft.extent(beside=_put(x.shape, d))
    index = f"{draft.input([count], 'int32').read([x.axes[d]])} % {x.shape[d]}"
    draft.compute(_put(x.shape, d, count), x.dtype, x.operand_magnitude, x.read(_put(x.axes, d, index)))


def _fold(draft: Draft, out: Tensor, term: str, reduce: Sequence[Extent], condition: str = "") -> None:
    """Reduce `term` into `out`. The last forms of each list depend on the order of the terms."""
    forms = ["{} + {}", "{} + {}", "{1} + {0}", "T.max({}, {})", "T.min({}, {})", "{1} - {0}"]
    if dtypes.is_integer(out.dtype):
        forms += ["{} * {}", "{} ^ {}", "{} * 3 + {}"]
    form = draft.choose(["{} or {}", "{} and {}", "not {} and {}"] if out.dtype == "bool" else forms)
    target = out.at(out.axes)
    body = [f"{target} = {form.format(target, f'({term})')}"]
    body = [f"if {condition}:", f"    {body[0]}"] if condition else body
    seed = f"{target} = {out.constant(draft.choose([0, 0, 1, 3]))}"
    if draft.rarely():  # as te's `init=` gives
        seed, out.magnitude = f"{target} = {draft.input(out.shape, out.dtype).read(out.axes)}", out.magnitude + 8
    if draft.rarely():
        draft.block(out, out.shape, [seed])
        draft.block(out, out.shape, body, reduce=reduce)
    else:
        draft.block(out, out.shape, body, reduce=reduce, init=[seed])


@_along_an_axis
def reduction(draft: Draft, x: Tensor, d: int) -> None:
    """Over one dimension or all of them, and sometimes over only the terms that a test, as te's `where=`, lets in."""
    whole = draft.rarely()
    out = draft.result([] if whole else _put(x.shape, d), x.dtype, x.operand_magnitude * elements(x.shape) + 3)
    indices = ["vk", "vr", "vs"][: len(x.shape)] if whole else [*out.axes[:d], "vk", *out.axes[d:]]
    tests = ["vk >= 1", f"{x.at(indices)} != {x.constant(1)}", *["vk <= vi"] * 2 * bool(out.shape)]
    condition = draft.choose(tests) if draft.rarely() else ""
    _fold(draft, out, x.read(indices), x.shape if whole else [x.shape[d]], condition)


@_along_an_axis
def contraction(draft: Draft, x: Tensor, d: int) -> None:
    """A matrix product along one dimension."""
    columns = draft.extent(beside=[*_put(x.shape, d), _ceildiv(x.shape[d], 4)])
    weights = draft.partner(x, [x.shape[d], columns])
    magnitude = x.operand_magnitude * weights.operand_magnitude * _LONGEST
    term = f"{x.read(_put(x.axes, d, 'vk'))} * {weights.read(['vk', x.axes[d]])}"
    _fold(draft, draft.result(_put(x.shape, d, columns), x.dtype, magnitude), term, [x.shape[d]])


@_along_an_axis
def window(draft: Draft, x: Tensor, d: int) -> None:
    """Pooling, or with weights a convolution."""
    size, width, step = x.shape[d], draft.choose([2, 3]), draft.choose([1, 2])
    index = f"{x.axes[d]} * {step} + vk"
    if isinstance(size, int) and size >= width:
        extent: Extent = (size - width) // step + 1
    else:
        extent, index = _ceildiv(size, step), f"({index}) % {size}"
    term = x.read(_put(x.axes, d, index))
    if draft.choose([False, True]):
        term += f" * {draft.input([width], x.dtype).read(['vk'])}"
    _fold(draft, draft.result(_put(x.shape, d, extent), x.dtype, x.operand_magnitude * _LONGEST), term, [width])


@_along_an_axis
def argmax(draft: Draft, x: Tensor, d: int) -> None:
    """Two results from one block. Ties go to the lower index: explicitly, or by the order of the loop."""
    shape = _put(x.shape, d)
    outputs = [draft.result(shape, "int32", _LONGEST), draft.result(shape, x.dtype, x.operand_magnitude)]
    axes = outputs[0].axes
    (index, best), new = (out.at(axes) for out in outputs), x.read([*axes[:d], "vk", *axes[d:]])
    keeps = draft.choose([f"{best} >= {new}", f"{best} > {new} or ({best} == {new} and {index} < vk)"])
    body = [
        f"index: T.int32 = T.Select({keeps}, {index}, vk)",
        f"best: T.{x.dtype} = T.Select({best} > {new}, {best}, {new})",
        f"{index} = index",
        f"{best} = best",
    ]
    if draft.rarely():
        body = [f"if not ({keeps}):", f"    {index} = vk", f"    {best} = {new}"]
    elif draft.rarely():  # a tuple reducer whose parts have nothing to do with each other
        body[0] = f"index: T.int32 = {index} + vk"
    init = [f"{index} = -1", f"{best} = {x.constant(0)}"]
    draft.block(outputs[1], shape, body, reduce=[x.shape[d]], init=init)
    outputs[0].is_parameter |= outputs[1].is_parameter


@_along_an_axis
def two_writers(draft: Draft, x: Tensor, d: int) -> None:
    """Two blocks fill one tensor: side by side, interleaved, or the second over part of the first."""
    size, v, y = x.shape[d], x.axes[d], draft.partner(x, x.shape)
    options = [(size, v, v)]
    if 2 * elements(x.shape) <= MAX_ELEMENTS:
        options += [(_times(size, 2), v, f"{v} + {size}"), (_times(size, 2), f"{v} * 2", f"{v} * 2 + 1")]
    extent, first, second = draft.choose(options)
    out = draft.result(_put(x.shape, d, extent), x.dtype, max(x.operand_magnitude, y.operand_magnitude) + 1)
    draft.block(out, x.shape, [f"{out.at(_put(x.axes, d, first))} = {x.read(x.axes)}"])
    body = [f"{out.at(_put(x.axes, d, second))} = {y.read(x.axes)} - {x.constant(1)}"]
    guard = draft.choose([f"{v} % 2 == 0", f"{v} < 2", f"{x.axes[0]} <= {x.axes[-1]}"]) if first == second else ""
    if guard and draft.choose([True, False]):
        body, guard = [f"if {guard}:", f"    {body[0]}"], ""
    draft.block(out, x.shape, body, where=guard.replace("v", ""))


def _overwrite(draft: Draft, x: Tensor, spatial: Sequence[Extent], store: str, growth: int) -> None:
    draft.block(x, spatial, [store])
    x.magnitude, draft.latest = (x.operand_magnitude + 1) * growth, x


def update(draft: Draft, x: Tensor) -> None:
    y = draft.partner(x, x.shape)
    value = _combined(draft, x.dtype, x.read(x.axes), y.read(x.axes))
    _overwrite(draft, x, x.shape, f"{x.at(x.axes)} = {value}", int(min(y.operand_magnitude, 256)) + 1)


@_along_an_axis
def recurrence(draft: Draft, x: Tensor, d: int) -> None:
    """A scan or a wavefront: each element takes in a neighbour, which may have been updated already."""
    steps = [draft.choose([-1, 1, -2] if n == d else [0, 1, -1]) for n in range(len(x.shape))]
    spatial, here, there = [], [], []
    for size, v, step in zip(x.shape, x.axes, steps, strict=True):
        has_room = isinstance(size, int) and size > abs(step)
        spatial.append(_plus(size, -abs(step)) if has_room else size)
        here.append(f"{v} + {max(0, -step)}" if has_room else v)
        there.append(f"{v} + {max(0, step)}" if has_room else f"({v} + {step}) % {size}")
    _overwrite(draft, x, spatial, f"{x.at(here)} = {x.read(there)} - {x.read(here)}", _LONGEST)


@_along_an_axis
def coupled_reduction(draft: Draft, x: Tensor, d: int) -> None:
    """A reduction whose init or terms read a neighbouring result, finished or not."""
    out = draft.result(x.shape, x.dtype, math.inf)
    out.is_parameter, target = True, out.at(out.axes)
    neighbour = out.at(_put(out.axes, d, f"T.min({out.axes[d]} + 1, {x.shape[d]} - 1)"))
    seed, term = draft.choose([(neighbour, x.read(x.axes)), (x.read(x.axes), neighbour)])
    draft.block(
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
def scatter(draft: Draft, x: Tensor, d: int) -> None:
    """Store or add at indices that come from data, and may repeat."""
    shape = _put(x.shape, d, draft.extent(beside=_put(x.shape, d)))
    target = x.at(_put(x.axes, d, f"{draft.input([shape[d]], 'int32').read([x.axes[d]])} % {x.shape[d]}"))
    value = draft.input(shape, x.dtype).read(x.axes)
    adds = x.magnitude <= x.operand_limit and draft.choose([False, True])
    x.magnitude = max(x.magnitude, 8)
    draft.block(x, shape, [f"{target} = {target} + {value}" if adds else f"{target} = {value}"])
    x.magnitude, draft.latest = x.magnitude + 8 * _LONGEST * adds, x


def inexact_maths(draft: Draft, x: Tensor) -> None:
    """Only ever the last stage, since a later comparison or cast could magnify a rounding difference."""
    if dtypes.is_float(x.dtype):
        form = draft.choose(["{} / 3", "T.sigmoid({})", "T.sqrt(T.abs({}))", "T.tanh({})", "T.exp(-T.abs({}))"])
        draft.compute(x.shape, x.dtype, math.inf, form.format(x.read(x.axes)))


STAGES: tuple[Stage, ...] = (
    elementwise, binary, reduction, contraction, stencil, window, transpose, broadcast, strided, reshape, pad, cast,
    two_writers, gather, argmax,
)  # fmt: skip
IN_PLACE_STAGES: tuple[Stage, ...] = (update, recurrence, scatter, coupled_reduction)
