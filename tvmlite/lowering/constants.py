"""The top-level nests that depend on constant parameters alone move to a function that runs once."""

from __future__ import annotations

from collections.abc import Collection, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from tvmlite.analysis.memory import touched, with_sources
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, Var
from tvmlite.ir.function import PrimFunc, function_of, parameters_of, variable_of
from tvmlite.ir.traversal import all_expressions, layout_expressions
from tvmlite.ir.verify import size_vars
from tvmlite.lowering.outline import Nest, Outline

_CALLS_WITH_EFFECTS = ("call_extern", "call_llvm_intrin")


class Hoisted(NamedTuple):
    """Each function takes the original's parameters at the given positions, and then the results of `once`."""

    once: PrimFunc
    once_takes: tuple[int, ...]
    rest: PrimFunc
    rest_takes: tuple[int, ...]


def hoist_constants(func: PrimFunc, positions: Collection[int]) -> Hoisted | None:
    """None if no nest depends only on the parameters at `positions`."""
    outline, parameters = Outline(func), parameters_of(func)
    once_takes = _self_contained(parameters, positions)
    fixed = {var for n in once_takes for var in [variable_of(parameters[n]), *_layout_vars(parameters[n])]}
    early = _constant_nests(outline, {*map(variable_of, parameters), *size_vars(func)} - fixed)
    if not early:
        return None
    late = [n for n in range(len(outline.nests)) if n not in early]
    used_early, used_late = ({var for n in part for var in outline.nests[n].mentions} for part in (early, late))
    passed = [memory for memory in outline.temporaries if memory in used_early and memory in used_late]
    outline.lay_out(passed)

    def function(takes: Sequence[int], nests: Sequence[int], own: Set[Var]) -> PrimFunc:
        body = outline.body([outline.nests[n] for n in nests], [b for m, b in outline.temporaries.items() if m in own])
        results = [outline.temporaries[memory] for memory in passed]
        return replace(function_of([*[parameters[n] for n in takes], *results], body), attrs=func.attrs)

    rest_takes = tuple(
        n for n, p in enumerate(parameters) if n not in positions or variable_of(p) in used_late or _layout_vars(p)
    )
    return Hoisted(
        function(once_takes, sorted(early), used_early - used_late),
        once_takes,
        function(rest_takes, late, used_late - used_early),
        rest_takes,
    )


def _layout_vars(parameter: Buffer | Var) -> set[Var]:
    sizes = layout_expressions(parameter) if isinstance(parameter, Buffer) else [parameter]
    return {var for size in sizes for var in size.vars}


def _self_contained(parameters: Sequence[Buffer | Var], positions: Collection[int]) -> tuple[int, ...]:
    """Those of `positions` whose sizes follow from their own arguments. That leaves out a lone shape of `n + 1`."""
    chosen = [parameters[n] for n in positions]
    known = {size for p in chosen for size in (layout_expressions(p) if isinstance(p, Buffer) else [p])}
    kept = tuple(n for n in sorted(positions) if _layout_vars(parameters[n]) <= known)
    return kept if len(kept) == len(positions) else _self_contained(parameters, kept)


def _constant_nests(outline: Outline, varying: Set[Var]) -> set[int]:
    """The most nests that can run first and once: no other writes what they use, or uses it before they are done."""
    writes = [with_sources(touched(nest.stmt).writes, nest.stmt) for nest in outline.nests]
    users: dict[Var, list[int]] = {}
    for n, nest in enumerate(outline.nests):
        for memory in nest.mentions.keys() & outline.temporaries.keys():
            users.setdefault(memory, []).append(n)
    early = {n for n, nest in enumerate(outline.nests) if varying.isdisjoint(nest.mentions) and not _has_effects(nest)}
    pending = set(users)
    while pending:
        memory = pending.pop()
        last_write = max([n for n in users[memory] if memory in writes[n]], default=-1)
        if any(n not in early and n <= last_write for n in users[memory]):
            for n in early.intersection(users[memory]):
                early.remove(n)
                pending.update(outline.nests[n].mentions.keys() & users.keys())
    return early


def _has_effects(nest: Nest) -> bool:
    return any(isinstance(part, Call) and part.op in _CALLS_WITH_EFFECTS for part in all_expressions(nest.stmt))
