"""A function is cut between its top-level nests into pieces, which are lowered and compiled one by one.

Each piece is a function of its own. Pieces that differ only in names, as those of a model's layers do, are compiled
once, and a kernel with constants or with timers is put together from the pieces that are compiled already.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvmlite.analysis.context import shape_vars
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, decl_buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import PrimFunc, function_of, parameters_of, variable_of
from tvmlite.ir.stmt import For
from tvmlite.ir.traversal import walk
from tvmlite.ir.verify import size_vars
from tvmlite.lowering.flatten import without_overflow
from tvmlite.lowering.outline import Nest, Outline
from tvmlite.target import Cpu

_MOST_NESTS = 32  # in one piece, since LLVM's time and ours grow faster than the length of a function


@dataclass
class Region:
    """Memory that temporaries take turns in, from the first piece that uses one to the last."""

    size: PrimExpr  # in bytes
    tenants: list[Var]


@dataclass(frozen=True)
class Cut:
    pieces: Sequence[PrimFunc]  # in the order in which they run; their parameters are variables of the whole function
    regions: Sequence[Region]


def cut_into_pieces(func: PrimFunc, cpu: Cpu, *, each_nest: bool = False) -> Cut:
    """A temporary that one piece uses is its own. One that passes between pieces is a parameter of each."""
    outline = Outline(func)
    groups = [[n] for n in range(len(outline.nests))] if each_nest else _groups(outline, cpu)
    users: dict[Var, list[tuple[int, Nest]]] = {}
    for number, group in enumerate(groups):
        for nest in [outline.nests[n] for n in group]:
            for memory in [var for var in nest.mentions if var in outline.temporaries]:
                users.setdefault(memory, []).append((number, nest))
    shared = {
        memory: found
        for memory, found in users.items()
        if any(m != n and not a.excludes(b) for m, a in found for n, b in found)
    }
    outline.lay_out(shared)
    given: dict[Var, Buffer | Var] = {var: var for var in size_vars(func)}
    given |= {variable_of(p): p for p in [*parameters_of(func), *[outline.temporaries[memory] for memory in shared]]}
    pieces = [_piece(outline, [outline.nests[n] for n in group], given) for group in groups]
    lives = [(found[0][0], found[-1][0], m, _bytes(outline.temporaries[m], found)) for m, found in shared.items()]
    return Cut(pieces, _regions(lives))


def _groups(outline: Outline, cpu: Cpu) -> list[list[int]]:
    """Neighbours stay together if they share a temporary that could live in registers, or if neither has a loop."""
    small = {
        memory
        for memory, buffer in outline.temporaries.items()
        if (count := ops.as_int(buffer.span("int64"))) is not None
        and count * dtypes.size_in_bytes(buffer.dtype) <= cpu.vector_bytes * cpu.vector_registers
    }
    groups: list[list[int]] = []
    held: set[Var] = set()  # the small temporaries of the last group
    was_plain = False
    for n, nest in enumerate(outline.nests):
        own, is_plain = small.intersection(nest.mentions), not any(isinstance(part, For) for part in walk(nest.stmt))
        is_tied = bool(own & held or (is_plain and was_plain)) and nest.guards == outline.nests[n - 1].guards
        if not is_tied or len(groups[-1]) == _MOST_NESTS:
            groups.append([])
            held = set()
        groups[-1].append(n)
        held, was_plain = held | own, is_plain
    return groups


def _piece(outline: Outline, nests: Sequence[Nest], given: dict[Var, Buffer | Var]) -> PrimFunc:
    mentioned = dict.fromkeys(var for nest in nests for var in nest.mentions)
    own = [outline.temporaries[var] for var in mentioned if var in outline.temporaries and var not in given]
    parameters = [given[var] for var in mentioned if var in given]
    # Lowering knows that a size is not negative from its standing in a shape. Nothing is passed for this buffer.
    sizes = [var for var in mentioned if var in set(shape_vars(outline.func))]
    witness = [decl_buffer(sizes, name="sizes")] if sizes else []
    return function_of([*parameters, *witness], outline.body(nests, own))


def _bytes(buffer: Buffer, users: Sequence[tuple[int, Nest]]) -> PrimExpr:
    """Zero in a call that takes none of the branches that use it."""
    count = without_overflow(ops.cast(buffer.span("int64") + buffer.elem_offset, "int64"), buffer)
    guards = [guard for guard in users[0][1].guards if all(guard in nest.guards for _, nest in users)]
    size = count * dtypes.size_in_bytes(buffer.dtype)
    return ops.if_then_else(ops.all_of(guards), size, ops.const(0, "int64")) if guards else size


def _regions(lives: Sequence[tuple[int, int, Var, PrimExpr]]) -> list[Region]:
    """Each temporary takes the free region whose size is most like its own. `lives` are in order of birth."""
    regions: list[Region] = []
    ends: list[int] = []
    sizes: list[dict[PrimExpr, None]] = []
    for first, last, memory, size in lives:

        def difference(n: int, size: PrimExpr = size) -> tuple[bool, int]:
            return size not in sizes[n], abs((ops.as_int(regions[n].size) or 0) - (ops.as_int(size) or 0))

        free = [n for n, end in enumerate(ends) if end < first and bool(regions[n].size.vars) == bool(size.vars)]
        if (n := min(free, key=difference, default=len(regions))) == len(regions):
            regions.append(Region(size, []))
            ends.append(last)
            sizes.append({size: None})
        if size not in sizes[n]:
            regions[n].size, sizes[n][size] = ops.maximum(regions[n].size, size), None
        regions[n].tenants.append(memory)
        ends[n] = last
    return regions
