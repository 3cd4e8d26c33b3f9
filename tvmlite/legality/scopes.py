"""The proofs tell loops apart by their variables, so no loop may take one that is already in scope."""

from __future__ import annotations

from tvmlite.ir.expr import Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, LetStmt, Stmt, perfect_nest
from tvmlite.ir.verify import size_vars
from tvmlite.legality.verdict import require

_HIDDEN = "a loop hides another variable"


def require_own_variables(func: PrimFunc) -> None:
    """Raises UndecidedError. Only IR that was built by hand can fail, since the parser makes each variable anew."""
    require(_loop_variables(func.body).isdisjoint([*func.params, *size_vars(func)]), _HIDDEN)


@cached_on_node
def _loop_variables(stmt: Stmt) -> frozenset[Var]:
    loops, body = perfect_nest(stmt)
    inner = frozenset().union(*map(_loop_variables, body.children))
    if isinstance(body, LetStmt | Block):
        require(inner.isdisjoint([body.var] if isinstance(body, LetStmt) else [a.var for a in body.iter_vars]), _HIDDEN)
    found = inner.union(loop.loop_var for loop in loops)
    require(len(found) == len(inner) + len(loops), _HIDDEN)
    return found
