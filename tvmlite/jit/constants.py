"""Binding parameters to constants. What depends on them alone runs once, and its results become constants too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tvmlite import cache
from tvmlite.compiler import compile_kernels
from tvmlite.error import ArgumentTypeError, ArgumentValueError
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.node import room_to_recurse
from tvmlite.lowering.constants import hoist_constants
from tvmlite.runtime.arguments import Parameters, Signature, layout_for, snapshot
from tvmlite.runtime.arrays import aligned_array
from tvmlite.runtime.compiled import Compiled, PieceInfo, Source
from tvmlite.runtime.dlpack import torch_of
from tvmlite.runtime.kernel import Kernel, Loaded
from tvmlite.target import Cpu


class Split(NamedTuple):
    """A function compiled as the work on its constants, if any, and the rest. The positions are as in `Hoisted`."""

    compiled: Compiled
    once_takes: tuple[int, ...]
    rest_takes: tuple[int, ...]


def with_constants(kernel: Kernel, named: Mapping[str, Any]) -> Kernel:
    source, earlier = kernel._source and kernel._source(), kernel._parameters.constants
    views = checked_constants(kernel._info.signature, named, earlier)
    lender, positions = kernel._loaded.lender or kernel._loaded, sorted(views)
    if source is not None:
        cpu, lent = lender.compiled.cpu, lender.compiled.pieces
        question = ("with_constants", source, positions, cpu, list(lent))
        if split := cache.remembered(question, lambda: compile_split(source, positions, cpu, lent)):
            return bind(split, Loaded(split.compiled, lender), views, lambda: rest_of(source, positions), earlier)
    return Kernel(kernel._loaded, kernel._info, kernel._source, _snapshots(kernel._info.signature, views, earlier))


def positions_of(signature: Signature, names: Collection[str], taken: Collection[int] = ()) -> list[int]:
    """Where the parameters of these names stand. Each must be there once, and be only read."""
    open_ = {n: parameter.name for n, parameter in enumerate(signature.parameters) if n not in taken}
    positions = []
    for name in names:
        found = [n for n, own in open_.items() if own == name]
        if len(found) != 1:
            problem = f"{len(found)} parameters" if found else "no parameter"
            raise ArgumentTypeError(
                f"{signature.name} has {problem} named {name!r}; it takes {', '.join(open_.values())}"
            )
        if found[0] in signature.written:
            raise ArgumentValueError(f"{name} is written, so it cannot be a constant")
        positions += found
    return positions


def checked_constants(signature: Signature, named: Mapping[str, Any], earlier: Mapping[int, Any]) -> dict[int, Any]:
    """The earlier constants and the named ones by position, as views that fit their parameters."""
    parameters, views = Parameters(signature, {}), dict(earlier)
    for position, value in zip(positions_of(signature, named, earlier), named.values(), strict=True):
        parameter, view = parameters.declared[position], parameters.view(position, _resolved(value))
        is_dense = isinstance(parameter, Buffer) and not parameter.strides
        views[position] = np.asarray(view, order="C") if is_dense else view
    Parameters(signature, views)
    return views


def _resolved(value: Any) -> Any:
    return value.resolve_neg() if torch_of(value) else value


def compile_split(
    source: Source, positions: Sequence[int], cpu: Cpu, lent: Mapping[str, PieceInfo] | None = None
) -> Split | None:
    """None if no work depends on the constants alone."""
    with room_to_recurse():
        hoisted = hoist_constants(source.func, positions)
    if hoisted is None:
        return None
    compiled = compile_kernels([replace(source, func=func) for func in (hoisted.once, hoisted.rest)], cpu, lent)
    return Split(compiled, hoisted.once_takes, hoisted.rest_takes)


def rest_of(source: Source, positions: Sequence[int]) -> Source:
    with room_to_recurse():
        hoisted = hoist_constants(source.func, positions)
    return replace(source, func=hoisted.rest) if hoisted else source


def bind(
    split: Split, loaded: Loaded, views: Mapping[int, Any], source: Callable[[], Source], copied: Collection[int] = ()
) -> Kernel:
    """Run the work on the constants, and return the rest with what that needs. `copied` are snapshots already."""
    *early, rest_info = split.compiled.kernels
    results = []
    for info in early:
        once = Kernel(loaded, info, None, dict(enumerate(views[n] for n in split.once_takes)))
        buffers = [
            buffer for buffer in info.signature.parameters[len(split.once_takes) :] if isinstance(buffer, Buffer)
        ]
        results = [aligned_array(*layout_for(buffer, once._parameters.known)) for buffer in buffers]
        for result in results:
            result.fill(0)  # idle lanes read the padding of a packed operand, and a denormal there would be slow
        once(*results)
    places = {new: old for new, old in enumerate(split.rest_takes) if old in views}
    kept = {new: views[old] for new, old in places.items()}
    kept = _snapshots(rest_info.signature, kept, [new for new, old in places.items() if old in copied])
    return Kernel(loaded, rest_info, source, kept | dict(enumerate(results, len(split.rest_takes))))


def _snapshots(signature: Signature, views: Mapping[int, Any], copied: Collection[int]) -> dict[int, Any]:
    strided = {n for n, parameter in enumerate(signature.parameters) if getattr(parameter, "strides", ())}
    return {n: v if n in copied else snapshot(v, v.strides if n in strided else ()) for n, v in views.items()}
