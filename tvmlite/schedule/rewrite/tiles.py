"""New blocks that follow another block through some of its loops, over the same tile of its axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.stmt import Block, BlockRealize, For, ForKind, IterVar, Stmt, nest, serial
from tvmlite.ir.traversal import Rewriter, substitute


def needed_loops(loops: Sequence[For], variables: set[Var]) -> list[For]:
    """The loops over these variables, and those that their bounds use."""
    needed, kept = set(variables), []
    for loop in reversed(loops):
        if loop.loop_var in needed:
            kept.append(loop)
            needed |= loop.min.vars | loop.extent.vars
    return kept[::-1]


def copied_loops(loops: Sequence[For], suffix: str = "") -> tuple[list[For], dict[Var, PrimExpr]]:
    """New loops like these, and their variables by the old ones."""
    renamed: dict[Var, PrimExpr] = {}
    copies = []
    for loop in loops:
        renamed[loop.loop_var] = var = loop.loop_var.fresh(suffix)
        copies.append(
            loop.fresh(loop_var=var, min=substitute(loop.min, renamed), extent=substitute(loop.extent, renamed))
        )
    return copies, renamed


@dataclass(frozen=True)
class Tile:
    """Where a block runs inside one of its loops. `bindings` are for the axes of the blocks to be made."""

    loops: Sequence[For]
    bindings: Mapping[Var, PrimExpr]
    guards: Sequence[PrimExpr]

    def nest(self, name: str, axes: Sequence[IterVar], body: Stmt, init: Stmt | None = None) -> tuple[Stmt, Block]:
        """Loops and a block. An axis with no binding gets a loop of its own. Reduce loops come last."""
        own = {
            a.var: serial(Var(a.var.name.removeprefix("v").lstrip("_") or "ax", a.var.dtype), a.dom.extent)
            for a in axes
        }
        values = [self.bindings.get(axis.var, axis.dom.min + own[axis.var].loop_var) for axis in axes]
        loops: list[For] = []
        for is_reduce in (False, True):
            chosen = [(a, value) for a, value in zip(axes, values, strict=True) if a.is_reduce == is_reduce]
            used = set[Var]().union(*[value.vars for _, value in chosen])
            loops += [loop for loop in needed_loops(self.loops, used) if loop not in loops]
            loops += [own[axis.var] for axis, _ in chosen if axis.var not in self.bindings]
        absent = {loop.loop_var for loop in self.loops if loop not in loops}
        copies, renamed = copied_loops([For(a.loop_var, a.min, a.extent, ForKind.SERIAL, body) for a in loops])
        block = Rewriter({axis.var: axis.var.fresh() for axis in axes}).stmt(
            Block(tuple(axes), (), (), name, body, init)
        )
        assert isinstance(block, Block)
        block = with_inferred_regions(block)
        guard = ops.all_of(substitute(guard, renamed) for guard in self.guards if guard.vars.isdisjoint(absent))
        return nest(copies, BlockRealize(tuple(substitute(value, renamed) for value in values), guard, block)), block
