"""`break` and `continue`, which the IR lacks, rewritten as branches and flags in a loop's syntax tree."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator, Sequence

STOP, SKIP = "<break>", "<continue>"  # the names of the flags, which no script can spell
_CALLS = {"break_loop": ast.Break, "continue_loop": ast.Continue}


def jump_kind(node: ast.stmt) -> type[ast.stmt] | None:
    match node:
        case ast.Break() | ast.Continue():
            return type(node)
        case ast.Expr(ast.Call(ast.Attribute(attr="evaluate"), [inner])):
            return jump_kind(ast.Expr(inner))
        case ast.Expr(ast.Call(ast.Attribute(attr=name), [])):
            return _CALLS.get(name)
    return None


def jumps_in(nodes: Sequence[ast.stmt]) -> Iterator[type[ast.stmt]]:
    """The jumps among these statements that belong to the loop around them."""
    pending = list(nodes)
    while pending:
        if kind := jump_kind(node := pending.pop()):
            yield kind
        elif isinstance(node, ast.If | ast.With):
            pending += [*node.body, *getattr(node, "orelse", ())]


class LoopBody:
    """A body without jumps. It sets STOP to end the loop, and SKIP where what follows cannot go into an `else`."""

    def __init__(self, nodes: Sequence[ast.stmt]) -> None:
        self.breaks, self.skips = ast.Break in jumps_in(nodes), False
        self.nodes = self._rewritten(nodes, ends_pass=True)

    @staticmethod
    def of(loop: ast.For | ast.While) -> LoopBody:
        """The same nodes at each reading of the function, since what is found in one is noted by node."""
        if "without_jumps" not in vars(loop):
            vars(loop)["without_jumps"] = LoopBody(loop.body)
        body: LoopBody = vars(loop)["without_jumps"]
        return body

    def _rewritten(self, nodes: Sequence[ast.stmt], ends_pass: bool) -> list[ast.stmt]:
        for n, node in enumerate(nodes):
            if any(jumps_in([node])):
                return [*nodes[:n], *self._jumping(node, nodes[n + 1 :], ends_pass)]
        return list(nodes)

    def _jumping(self, node: ast.stmt, rest: Sequence[ast.stmt], ends_pass: bool) -> list[ast.stmt]:
        if kind := jump_kind(node):
            self.skips |= not ends_pass
            flags = [STOP] * (kind is ast.Break) + [SKIP] * (not ends_pass)
            return [_at(node, ast.Assign([ast.Name(flag)], ast.Constant(True))) for flag in flags]
        assert isinstance(node, ast.If | ast.With)
        node = copy.copy(node)
        if isinstance(node, ast.If) and jump_kind(node.body[-1]):
            node.orelse, rest = [*node.orelse, *rest], []
        elif isinstance(node, ast.If) and node.orelse and jump_kind(node.orelse[-1]):
            node.body, rest = [*node.body, *rest], []
        node.body = self._rewritten(node.body, ends_pass and not rest)
        if isinstance(node, ast.If):
            node.orelse = self._rewritten(node.orelse, ends_pass and not rest)
        if not rest:
            return [node]
        guard = _at(node, ast.If(ast.UnaryOp(ast.Not(), ast.Name(SKIP)), [], []))
        vars(guard)["body"] = self._rewritten(rest, ends_pass)
        return [node, guard]


def _at(place: ast.stmt, node: ast.stmt) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(node, place))
