"""A function as a flat list of its top-level nests, and of the temporaries that are allocated around them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from tvmlite.analysis.context import shape_vars
from tvmlite.analysis.memory import hands_out_pointers
from tvmlite.arith.analyzer import negated
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.fingerprint import fingerprint
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import (
    Allocate,
    BlockRealize,
    IfThenElse,
    SeqStmt,
    Stmt,
    guarded,
    is_no_op,
    root_block,
    sequence,
)
from tvmlite.ir.traversal import Rewriter, layout_expressions, walk
from tvmlite.lowering.placement import stride_rules, with_aligned_strides


@dataclass(frozen=True, eq=False)
class Nest:
    """A top-level statement, which runs if its guards hold. Those are conditions on sizes and scalar parameters."""

    stmt: Stmt
    guards: tuple[PrimExpr, ...] = ()

    @cached_property
    def mentions(self) -> dict[Var, None]:
        """Its variables, with the memory and the sizes of its buffers, in the order of the text."""
        parts = fingerprint((self.guards, self.stmt), with_names=False).parts
        return dict.fromkeys(part for part in parts if isinstance(part, Var))

    def excludes(self, other: Nest) -> bool:
        return any(negated(a) is b or negated(b) is a for a in self.guards for b in other.guards)


class Outline:
    def __init__(self, func: PrimFunc) -> None:
        self.func = func
        self.nests: list[Nest] = []
        self.temporaries: dict[Var, Buffer] = {}  # by their memory
        self._sizes = frozenset(shape_vars(func))
        self._annotations = func.body.block.annotations if self._is_scope(func.body) else {}  # type: ignore[attr-defined]
        self._open(func.body, ())

    def _open(self, stmt: Stmt, guards: tuple[PrimExpr, ...]) -> None:
        if isinstance(stmt, SeqStmt):
            for part in stmt.seq:
                self._open(part, guards)
        elif isinstance(stmt, IfThenElse) and stmt.condition.is_pure:
            for branch, guard in zip(stmt.children, (stmt.condition, negated(stmt.condition)), strict=False):
                self._open(branch, (*guards, guard))
        elif isinstance(stmt, Allocate) and self._can_move(stmt.buffer):
            self.temporaries[stmt.buffer.data] = stmt.buffer
            self._open(stmt.body, guards)
        elif isinstance(stmt, BlockRealize) and self._is_scope(stmt):
            self.temporaries.update({buffer.data: buffer for buffer in stmt.block.alloc_buffers})
            self._open(stmt.block.body, (*guards, *ops.conjuncts(stmt.predicate)))
        elif not is_no_op(stmt):
            self.nests.append(Nest(stmt, guards))

    def _is_scope(self, stmt: Stmt) -> bool:
        """Whether `stmt` is a block that does no more than hold statements and allocate."""
        if not isinstance(stmt, BlockRealize):
            return False
        block = stmt.block
        return (
            not (block.iter_vars or block.init or block.match_buffers)
            and stmt.predicate.is_pure
            and (stmt is self.func.body or not block.annotations)
            and not ((block.reads or block.writes) and hands_out_pointers(block))  # the regions describe those calls
            and all(map(self._can_move, block.alloc_buffers))
        )

    def _can_move(self, buffer: Buffer) -> bool:
        return all(size.is_pure and size.vars <= self._sizes for size in layout_expressions(buffer))

    def body(self, nests: Sequence[Nest], temporaries: Sequence[Buffer]) -> Stmt:
        """A function's body of just these nests. Neighbours with the same guards share them."""
        runs: list[tuple[PrimExpr, list[Stmt]]] = []
        for nest in nests:
            if not runs or runs[-1][0] is not ops.all_of(nest.guards):
                runs.append((ops.all_of(nest.guards), []))
            runs[-1][1].append(nest.stmt)
        if len(runs) == 1 and nests[0].guards:  # a call that does not take the branch allocates nothing
            inside = reduce(lambda body, buffer: Allocate(buffer, body), temporaries, sequence(runs[0][1]))
            runs, temporaries = [(runs[0][0], [inside])], ()
        root = root_block(sequence(guarded(guard, sequence(run)) for guard, run in runs), temporaries)
        return replace(root, block=replace(root.block, annotations=self._annotations))

    def lay_out(self, memories: Iterable[Var]) -> None:
        """Give temporaries that are about to become parameters the strides that `storage_align` asked for."""
        rules = stride_rules(list(walk(self.func.body)))
        old = [self.temporaries[memory] for memory in memories if memory in rules]
        padded = {buffer: with_aligned_strides(buffer, rules[buffer.data]) for buffer in old if not buffer.strides}
        if padded:
            self.temporaries.update({buffer.data: buffer for buffer in padded.values()})
            self.nests = [replace(nest, stmt=Rewriter(buffers=padded).stmt(nest.stmt)) for nest in self.nests]
