"""Giving the parts of a loop's body a copy of the loop each."""

from __future__ import annotations

from tvmlite.ir.stmt import Block, For, IfThenElse, LetStmt, SeqStmt, Stmt, is_no_op, sequence
from tvmlite.ir.traversal import Rewriter
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.sref import StmtSRef


def distributed(loop: For, part: StmtSRef[Stmt], takes_rest: bool = False) -> tuple[Stmt, Stmt, Stmt]:
    """The loop over what comes before `part`, over `part`, and over what comes after. The middle one keeps its loops.

    With `takes_rest`, the first keeps its loops, and the middle one has all that follows too.
    """
    pieces: list[Stmt] = [sequence(), part.stmt, sequence()]
    while part.stmt is not loop:
        assert part.above is not None
        holder = part.above.stmt
        if isinstance(holder, SeqStmt):
            before, after = holder.seq[: part.position], holder.seq[part.position + 1 :]
            pieces = [sequence([*before, pieces[0]]), pieces[1], sequence([pieces[2], *after])]
            pieces = [pieces[0], sequence(pieces[1:]), sequence()] if takes_rest else pieces
        elif isinstance(holder, Block) or (isinstance(holder, IfThenElse) and holder.else_case is not None):
            raise ScheduleError(f"a block or an `else` stands in the way of cutting loop {loop.loop_var}", at=[holder])
        else:
            keeper = int(not takes_rest or is_no_op(pieces[0]))
            pieces = [_wrapped(holder, piece, is_copy=n != keeper) for n, piece in enumerate(pieces)]
        part = part.above
    return pieces[0], pieces[1], pieces[2]


def _wrapped(holder: Stmt, body: Stmt, is_copy: bool) -> Stmt:
    if is_no_op(body):
        return body
    stmt = holder.with_children([body])
    if not (is_copy and isinstance(stmt, For | LetStmt)):
        return stmt
    var = stmt.loop_var if isinstance(stmt, For) else stmt.var
    return Rewriter({var: var.fresh()}).stmt(stmt.fresh())
