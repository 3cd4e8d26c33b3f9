"""Where a call's time goes: each top-level nest is timed inside a copy of the kernel that reads the clock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmlite.codegen.kernel import slot_vars
from tvmlite.compiler import compile_kernels
from tvmlite.ir import dtypes, ops
from tvmlite.ir.expr import Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Block, BufferStore
from tvmlite.ir.traversal import substitute, walk
from tvmlite.lowering.outline import Nest, Outline
from tvmlite.lowering.pieces import cut_into_pieces
from tvmlite.report import BlockReport, figure_text, report, table_text
from tvmlite.runtime.kernel import Kernel, Loaded
from tvmlite.script.display import show
from tvmlite.target import Cpu, Target

__all__ = ["NestProfile", "Profile"]


@dataclass(frozen=True)
class NestProfile:
    name: str  # of its last block, or else of the last buffer that it stores to
    seconds: float
    blocks: tuple[BlockReport, ...]  # as `sch.report()` counts them, at the sizes of this call

    @property
    def busiest(self) -> BlockReport | None:
        return max(self.blocks, key=lambda block: block.runs or 0, default=None)


@dataclass(frozen=True, repr=False)
class Profile:
    """Prints as a table, with the counts of each nest's busiest block."""

    nests: tuple[NestProfile, ...]

    @property
    def seconds(self) -> float:
        return sum(nest.seconds for nest in self.nests)

    def __repr__(self) -> str:
        rows = []
        for nest in self.nests:
            rows.append([nest.name, f"{nest.seconds * 1e6:,.1f}", f"{nest.seconds / (self.seconds or 1):.1%}"])
            if (block := nest.busiest) is None:
                rows[-1] += [""] * 5
            else:
                ratio = "?" if block.recomputation is None else f"{block.recomputation:.2f}x"
                rows[-1] += [block.name, figure_text(block.runs), ratio, str(block.lanes), str(block.threads)]
        rows.append(["total", f"{self.seconds * 1e6:,.1f}", *[""] * 6])
        table = table_text(["nest", "us", "share", "busiest block", "runs", "ratio", "lanes", "threads"], rows)
        return "\n".join(line.rstrip() for line in table.splitlines())

    def show(self) -> None:
        show(repr(self), "text")


def profile(kernel: Kernel, arguments: Sequence[Any], repeat: int) -> Profile:
    if (source := kernel._source and kernel._source()) is None:
        raise ValueError(
            "a kernel that was loaded or unpickled holds only machine code; profile the one that was built"
        )
    if repeat < 1:
        raise ValueError(f"repeat must be at least 1, not {repeat}")
    parameters, lender = kernel._parameters, kernel._loaded.lender or kernel._loaded
    views, cpu = parameters.views(arguments), lender.compiled.cpu
    values = dict(zip(slot_vars(source.func), map(parameters.values(views).get, parameters.slots), strict=True))
    sizes = {var: value for var, value in values.items() if value is not None and dtypes.is_number(var.dtype)}
    compiled = compile_kernels([source], cpu, lender.compiled.pieces, timed=True)
    timed = Kernel(Loaded(compiled, lender), compiled.kernels[0], None, parameters.constants)
    with room_to_recurse():
        nests, pieces = Outline(source.func).nests, cut_into_pieces(source.func, cpu, each_nest=True).pieces
        written = [view for n, view in zip(parameters.open, views, strict=True) if n in parameters.signature.written]
        before = [(view, view.copy()) for view in written if isinstance(view, np.ndarray)]
        clocks = np.zeros((repeat + 1, len(nests) + 1, 2), "int64")
        for clock in clocks:
            for view, contents in before:
                view[...] = contents
            timed(*arguments, clock)
        seconds = np.diff(clocks[1:] @ [10**9, 1]).min(axis=0) / 1e9
        return Profile(
            tuple(
                NestProfile(_name(nest), float(time), _counts(piece, sizes, cpu))
                for nest, piece, time in zip(nests, pieces, seconds, strict=True)
                if ops.as_int(substitute(ops.all_of(nest.guards), sizes)) != 0
            )
        )


def _name(nest: Nest) -> str:
    parts = list(walk(nest.stmt))
    blocks = [part.name_hint for part in parts if isinstance(part, Block)]
    stores = [part.buffer.name for part in parts if isinstance(part, BufferStore)]
    return (blocks or stores or [type(nest.stmt).__name__])[-1]


def _counts(piece: PrimFunc, sizes: Mapping[Var, Any], cpu: Cpu) -> tuple[BlockReport, ...]:
    fixed, target = piece.specialize({param: sizes[param] for param in piece.params if param in sizes}), Target("llvm")
    target.cpu = cpu
    return report(IRModule({"main": fixed}), target).blocks
