"""TVM's `tir.stmt_functor`: visiting and rewriting statements and expressions with plain functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tvmlite.ir import ops
from tvmlite.ir.expr import Operand, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import Stmt
from tvmlite.ir.traversal import Renewer, Rewriter, own_expressions
from tvmlite.ir.verify import size_vars

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "renew_defs", "substitute"]

Tree = Stmt | PrimExpr


def _visit(root: Tree, enter: Callable[[Any], object], leave: Callable[[Any], object]) -> None:
    seen: set[Tree] = set()

    def visit(node: Tree) -> None:
        if node not in seen:
            seen.add(node)
            if enter(node):
                parts: Sequence[Any]
                parts = (*own_expressions(node), *node.children) if isinstance(node, Stmt) else node.operands
                for part in parts:
                    visit(part)
            leave(node)

    if not isinstance(root, Tree):
        raise TypeError(f"expected a statement, such as func.body, or an expression, not a {type(root).__name__}")
    with room_to_recurse():
        visit(root)


def post_order_visit(stmt: Tree, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once on each distinct statement and expression, after its parts."""
    _visit(stmt, lambda node: True, fvisit)


def pre_order_visit(stmt: Tree, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each distinct node, and go on to its parts if that returns true."""
    _visit(stmt, fvisit, lambda node: None)


class _Transformer(Rewriter):
    def __init__(self, before: Any, after: Any, kinds: set[str] | None) -> None:
        super().__init__()
        self.before, self.after, self.kinds = before, after, kinds

    def stmt(self, stmt: Stmt) -> Any:
        return self._around(stmt, super().stmt)

    def expr(self, expr: PrimExpr) -> PrimExpr:
        return ops.convert(self._around(expr, super().expr))

    def _around(self, node: Any, rewrite_parts: Callable[[Any], Any]) -> Any:
        is_enabled = self.kinds is None or type(node).__name__ in self.kinds
        if is_enabled and self.before is not None and (new := self.before(node)) is not None:
            return new
        node = rewrite_parts(node)
        return new if is_enabled and self.after is not None and (new := self.after(node)) is not None else node


def ir_transform(
    stmt: Stmt,
    preorder: Callable[[Any], Any] | None,
    postorder: Callable[[Any], Any] | None,
    only_enable: Sequence[str] | None = None,
) -> Any:
    """Rewrite the nodes of the kinds in `only_enable`, such as "tir.For", or all. A callback's None means no change.

    What `preorder` returns is final. Otherwise `postorder` sees the node once its parts are rewritten.
    """
    kinds = {name.rpartition(".")[2].replace("SBlock", "Block") for name in only_enable or ()}
    with room_to_recurse():
        return _Transformer(preorder, postorder, kinds or None).stmt(stmt)


def substitute(node: Tree, vmap: Mapping[Var, Operand]) -> Any:
    """Replace variables, all at once."""
    with room_to_recurse():
        return Rewriter(vmap).stmt(node) if isinstance(node, Stmt) else Rewriter(vmap).expr(node)


def renew_defs(func: PrimFunc) -> PrimFunc:
    """An equal function that shares no variable, buffer, loop or block with `func`."""
    renewer = Renewer()
    with room_to_recurse():
        for var in dict.fromkeys([*size_vars(func), *func.params]):
            renewer.declare_var(var)
        buffers = {renewer.expr(param): renewer.declare_buffer(array) for param, array in func.buffer_map.items()}
        changes: dict[str, Any] = {"params": renewer.exprs(func.params), "buffer_map": buffers}
        return replace(func, body=renewer.stmt(func.body), **changes)
