"""Why a schedule is slow: what each block recomputes, how wide it runs, and how large the temporaries are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from tvmlite.analysis.counting import count_iterations
from tvmlite.analysis.memory import allocated_by
from tvmlite.driver import public_functions
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import IRModule
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Block, For, ForKind, Stmt
from tvmlite.ir.traversal import vars_used, walk
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.lowering.passes import settle_schedule
from tvmlite.runtime import num_threads
from tvmlite.schedule.sref import StmtSRef, root_sref
from tvmlite.script.display import show
from tvmlite.target.options import Target, TargetLike

__all__ = ["BlockReport", "Report", "TemporaryReport"]


@dataclass(frozen=True)
class BlockReport:
    """A count is None where it depends on a symbolic size."""

    name: str
    runs: int | None
    is_exact: bool  # or else `runs` is an upper bound
    needed: int | None  # the points of its domain
    lanes: int
    threads: int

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
        blocks = [
            [
                block.name,
                ("" if block.is_exact or block.runs is None else "<= ") + _figure(block.runs),
                _figure(block.needed),
                "?" if block.recomputation is None else f"{block.recomputation:.2f}x",
                str(block.lanes),
                str(block.threads),
            ]
            for block in self.blocks
        ]
        temporaries = [[t.name, _shape(t.declared), _shape(t.compacted), _figure(t.bytes)] for t in self.temporaries]
        tables = [_table(["block", "runs", "needed", "ratio", "lanes", "threads"], blocks)]
        tables += [_table(["temporary", "declared", "compacted", "bytes"], temporaries)] if temporaries else []
        return "\n\n".join(tables)

    def show(self) -> None:
        show(repr(self), "text")


def report(mod: IRModule, target: TargetLike = None) -> Report:
    """Lowering decides the lanes, threads and sizes, so they are read from its work and not from the loops' marks."""
    cpu, keys = Target(target).cpu, public_functions(mod)
    blocks: list[BlockReport] = []
    temporaries: list[TemporaryReport] = []
    with room_to_recurse():
        for key in keys:
            prefix, func = f"{key}." if len(keys) > 1 else "", inline_calls(mod, key)
            settled = settle_schedule(func, cpu)
            pairs = zip(_blocks(root_sref(func)), _blocks(root_sref(settled)), strict=True)
            blocks += [_describe(prefix, written, final.context.loops) for written, final in pairs]
            declared = _allocations(func.body)
            temporaries += [
                TemporaryReport(prefix + buffer.name, declared.get(memory, buffer), buffer)
                for memory, buffer in _allocations(settled.body).items()
            ]
    return Report(tuple(blocks), tuple(temporaries))


def _allocations(body: Stmt) -> dict[Var, Buffer]:
    return {memory: buffer for part in walk(body) for memory, buffer in allocated_by(part).items()}


def _blocks(sref: StmtSRef[Stmt]) -> Iterator[StmtSRef[Block]]:
    if isinstance(block := sref.stmt, Block) and (block.iter_vars or block.name_hint != "root"):
        yield cast("StmtSRef[Block]", sref)
    for position in range(len(sref.stmt.children)):
        yield from _blocks(sref.child(position))


def _describe(prefix: str, sref: StmtSRef[Block], settled: Sequence[For]) -> BlockReport:
    """An instance is named by the block's axes, and by any variable from further out that its body uses."""
    block, around = sref.stmt, sref.context
    runs = count_iterations(around.loops, around.guards, around.known_at(len(around.loops)))
    outer = {a.var: a.dom.extent for s in sref.outward() if isinstance(s.stmt, Block) for a in s.stmt.iter_vars}
    outer |= {loop.loop_var: loop.extent for loop in around.loops}
    used = vars_used(block)
    needed = _product([axis.dom.extent for axis in block.iter_vars] + [n for var, n in outer.items() if var in used])
    if runs.number is not None:
        needed = runs.number if needed is None or not block.iter_vars else min(needed, runs.number)
    lanes = _product([loop.extent for loop in settled if loop.kind == ForKind.VECTORIZED]) or 1
    tasks = _product([loop.extent for loop in settled if loop.kind == ForKind.PARALLEL])
    threads = 1 if tasks == 1 else min(tasks or num_threads(), num_threads())
    return BlockReport(prefix + block.name_hint, runs.number, runs.is_exact, needed, lanes, threads)


def _product(sizes: Sequence[PrimExpr]) -> int | None:
    numbers = [ops.as_int(size) for size in sizes]
    return None if None in numbers else math.prod(number or 0 for number in numbers)


def _figure(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


def _shape(buffer: Buffer) -> str:
    return f"{buffer.dtype}[{', '.join(str(ops.as_int(size) or size) for size in buffer.shape)}]"


def _table(heading: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in [heading, *rows]
    )
