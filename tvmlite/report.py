"""Why a schedule is slow: what each block recomputes, how wide it runs, and how large the temporaries are."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from tvmlite.analysis.annotations import JAM, STREAM_STORES, TRANSPOSE_SQUARES
from tvmlite.analysis.context import Context
from tvmlite.analysis.counting import count_iterations
from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.driver import public_functions
from tvmlite.error import BuildError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Block, BufferStore, For, ForKind, Stmt
from tvmlite.ir.traversal import Rewriter, vars_used, walk
from tvmlite.ir.verify import size_vars
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.lowering.marks import JAMMED, SQUARE, STREAM
from tvmlite.lowering.passes import lower, settle_schedule
from tvmlite.runtime import num_threads
from tvmlite.schedule.sref import StmtSRef, root_sref
from tvmlite.script.display import show
from tvmlite.target import Cpu
from tvmlite.target.options import Target, TargetLike

__all__ = ["BlockReport", "Report", "TemporaryReport"]


@dataclass(frozen=True)
class BlockReport:
    """A count is None where it depends on a symbolic size."""

    name: str
    runs: int | None
    is_exact: bool  # or else `runs` is an upper bound
    needed: int | None  # how many of the runs compute something that no other does
    lanes: int  # that are at work, on average
    threads: int
    notes: tuple[str, ...] = ()  # what lowering does to it, as the annotations that would ask for that

    @property
    def recomputation(self) -> float | None:
        return self.runs / self.needed if self.runs is not None and self.needed else None


@dataclass(frozen=True)
class TemporaryReport:
    name: str
    declared: Buffer
    compacted: Buffer

    @property
    def bytes(self) -> int | None:
        count = _product(self.compacted.shape)
        return None if count is None else count * dtypes.size_in_bytes(self.compacted.dtype)


@dataclass(frozen=True, repr=False)
class Report:
    """Prints as two tables."""

    blocks: tuple[BlockReport, ...]
    temporaries: tuple[TemporaryReport, ...]

    def __repr__(self) -> str:
        has_notes = any(block.notes for block in self.blocks)
        blocks = [
            [
                block.name,
                ("" if block.is_exact or block.runs is None else "<= ") + figure_text(block.runs),
                figure_text(block.needed),
                "?" if block.recomputation is None else f"{block.recomputation:.2f}x",
                str(block.lanes),
                str(block.threads),
                *[", ".join(block.notes)] * has_notes,
            ]
            for block in self.blocks
        ]
        temporaries = [
            [t.name, _shape(t.declared), _shape(t.compacted), figure_text(t.bytes)] for t in self.temporaries
        ]
        tables = [
            table_text(["block", "runs", "needed", "ratio", "lanes", "threads", *["lowering"] * has_notes], blocks)
        ]
        tables += [table_text(["temporary", "declared", "compacted", "bytes"], temporaries)] if temporaries else []
        return "\n\n".join(tables)

    def show(self) -> None:
        show(repr(self), "text")


def report(mod: IRModule, target: TargetLike = None, sizes: Mapping[str, int] | None = None) -> Report:
    """Lowering decides the lanes, threads and sizes, so they are read from its work and not from the loops' marks."""
    cpu, keys = Target(target).cpu, public_functions(mod)
    values = _values_of(mod, sizes or {})
    blocks: list[BlockReport] = []
    temporaries: list[TemporaryReport] = []
    with room_to_recurse():
        for key in keys:
            prefix, func = f"{key}." if len(keys) > 1 else "", inline_calls(mod, key)
            notes, sized = _notes_by_store(func, cpu), Rewriter(values)
            written, settled = (sized.stmt(own.body) for own in (func, settle_schedule(func, cpu)))
            pairs = zip(*[_blocks(root_sref(func.with_body(body))) for body in (written, settled)], strict=True)
            blocks += [_describe(prefix, sref, final.context, notes) for sref, final in pairs]
            declared = _allocations(written)
            temporaries += [
                TemporaryReport(prefix + buffer.name, declared.get(memory, buffer), buffer)
                for memory, buffer in _allocations(settled).items()
            ]
    return Report(tuple(blocks), tuple(temporaries))


def _values_of(mod: IRModule, sizes: Mapping[str, int]) -> dict[Var, int]:
    given = {getattr(key, "name", key): value for key, value in sizes.items()}
    symbols = [
        var for func in mod.functions.values() for var in (*size_vars(func), *func.params) if var.dtype != "handle"
    ]
    for name, value in given.items():
        if name not in (names := [var.name for var in symbols]):
            raise ValueError(f"there is no size {name!r}; the sizes are {', '.join(names) or 'all fixed'}")
        if not isinstance(value, numbers.Integral) or value < 0:
            raise ValueError(f"the size {name} must be a whole number, not {value!r:.60}")
    return {var: int(given[var.name]) for var in symbols if var.name in given}


def _notes_by_store(func: PrimFunc, cpu: Cpu) -> dict[object, set[str]]:
    notes: dict[object, set[str]] = {}
    with suppress(BuildError), warnings.catch_warnings(action="ignore"):
        for loop in [part for part in walk(lower(func, cpu).body) if isinstance(part, For)]:
            for mark, key in ((JAMMED, JAM), (STREAM, STREAM_STORES), (SQUARE, TRANSPOSE_SQUARES)):
                for part in walk(loop) if mark in loop.annotations else ():
                    notes.setdefault(part.uid, set()).add(f"{key}={loop.annotations[mark]}")
    return notes


def _allocations(body: Stmt) -> dict[Var, Buffer]:
    return {memory: buffer for part in walk(body) for memory, buffer in allocated_by(part).items()}


def _blocks(sref: StmtSRef[Stmt]) -> Iterator[StmtSRef[Block]]:
    if isinstance(block := sref.stmt, Block) and (block.iter_vars or block.name_hint != "root"):
        yield cast("StmtSRef[Block]", sref)
    for position in range(len(sref.stmt.children)):
        yield from _blocks(sref.child(position))


def _describe(prefix: str, sref: StmtSRef[Block], settled: Context, notes: Mapping[object, set[str]]) -> BlockReport:
    block, around = sref.stmt, sref.context
    known = around.known_at(len(around.loops))
    runs = count_iterations(around.loops, around.guards, known)
    needed = count_iterations(around.loops, around.guards, known, _instance(sref)).number
    if needed is None or runs.number is None:
        needed = _product([axis.dom.extent for axis in block.iter_vars]) if runs.number is None else runs.number
    tasks = _product([loop.extent for loop in settled.loops if loop.kind == ForKind.PARALLEL])
    threads = 1 if tasks == 1 else min(tasks or num_threads(), num_threads())
    own = sorted({note for part in walk(block) for note in notes.get(part.uid, ())})
    return BlockReport(prefix + block.name_hint, *runs, needed, _busy_lanes(settled), threads, tuple(own))


def _instance(sref: StmtSRef[Block]) -> list[PrimExpr]:
    """What tells the runs of a block apart: its axes, the outer variables that it uses, and the steps of time loops."""
    around, block = sref.context, sref.stmt
    loops = [own.stmt for own in sref.outward() if isinstance(own.stmt, For)]
    names = {*vars_used(block), *[loop.loop_var for loop in loops if _changes_inputs(loop, block)]}
    outer = [*around.values, *[loop.loop_var for loop in around.loops]]
    if not block.iter_vars:
        names.update(outer)
    return [around.resolve(var) for var in outer if var in names or var in around.axes]


def _changes_inputs(loop: For, block: Block) -> bool:
    """Whether what a block computes from may be another value, at the same element, in each iteration of a loop."""
    stores = [part for part in walk(loop) if isinstance(part, BufferStore)]
    inside, written = set(walk(block)), {store.buffer.data for store in stores}
    needed: set[Var] = set()
    for store in reversed(stores[: max([n + 1 for n, own in enumerate(stores) if own in inside], default=0)]):
        if store in inside or store.buffer.data in needed:
            if loop.loop_var in vars_used(store):
                return True
            needed = needed - {store.buffer.data} | touched(store).reads
    return not needed.isdisjoint(written)


def _busy_lanes(context: Context) -> int:
    lanes = next((loop for loop in context.loops if loop.kind == ForKind.VECTORIZED), None)
    if lanes is None:
        return 1
    known, others = context.known_at(len(context.loops)), [loop.loop_var for loop in context.loops if loop is not lanes]
    runs, steps = (count_iterations(context.loops, context.guards, known, own).number for own in (None, others))
    return -(-runs // steps) if runs and steps else ops.as_int(lanes.extent) or 1


def _product(sizes: Sequence[PrimExpr]) -> int | None:
    numbers = [ops.as_int(size) for size in sizes]
    return None if None in numbers else math.prod(number or 0 for number in numbers)


def figure_text(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _shape(buffer: Buffer) -> str:
    return f"{buffer.dtype}[{', '.join(str(ops.as_int(size) or size) for size in buffer.shape)}]"


def table_text(heading: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in [heading, *rows]
    )
