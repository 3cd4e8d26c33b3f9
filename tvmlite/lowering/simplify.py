"""Simplifying indices, bounds and conditions by what the loops and ifs around them establish."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeGuard

from tvmlite.analysis.context import function_context
from tvmlite.arith.analyzer import Analyzer, negated
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, IntImm, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import Allocate, For, IfThenElse, LetStmt, SeqStmt, Stmt, guarded, is_no_op, sequence
from tvmlite.ir.traversal import Rewriter, subexpressions


def simplify_function(func: PrimFunc) -> PrimFunc:
    return func.with_body(simplified(func.body, function_context(func).outermost))


def simplified(stmt: Stmt, known: Analyzer, values: Mapping[Var, PrimExpr] | None = None) -> Stmt:
    return _Simplifier(known, dict(values or {}), {}).stmt(stmt)


class _Simplifier(Rewriter):
    """Stored values are left as written: only what decides where and whether a statement runs is touched."""

    def __init__(self, known: Analyzer, variables: dict[Var, PrimExpr], buffers: dict[Buffer, Buffer]) -> None:
        super().__init__()
        self.known, self.variables, self.buffers = known, variables, buffers

    def knowing(self, known: Analyzer) -> _Simplifier:
        return self if known is self.known else _Simplifier(known, self.variables, self.buffers)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return self.buffers.get(buffer, buffer), tuple([self.known.simplify(index) for index in indices])

    def condition(self, test: PrimExpr) -> PrimExpr:
        return ops.all_of(self.known.simplify(c) if c.is_pure else c for c in ops.conjuncts(self.expr(test)))

    def compound(self, expr: PrimExpr) -> PrimExpr:
        if expr.is_choice:
            test = self.condition(expr.operands[0]) if expr.operands[0].dtype == "bool" else self.expr(expr.operands[0])
            if isinstance(test, IntImm):
                return self.expr(expr.operands[1 if test.value else 2])
            return expr.with_operands([test, *self.exprs(expr.operands[1:])])
        return super().compound(expr)

    def stmt(self, stmt: Stmt) -> Stmt:
        match stmt:
            case For():
                return self.loop(stmt)
            case IfThenElse():
                return self.branch(stmt)
            case LetStmt():
                value = self.expr(stmt.value)
                if value.is_pure and value.dtype in ("int32", "int64", "bool") and value.depth < 16:
                    return _Simplifier(self.known, {**self.variables, stmt.var: value}, self.buffers).stmt(stmt.body)
                return replace(
                    stmt, value=value, body=self.knowing(self.known.with_values({stmt.var: value})).stmt(stmt.body)
                )
            case SeqStmt():
                return _merged([self.stmt(part) for part in stmt.seq])
        stmt = super().stmt(stmt)
        return stmt.body if isinstance(stmt, Allocate) and is_no_op(stmt.body) else stmt

    def branch(self, stmt: IfThenElse) -> Stmt:
        if _makes_call(stmt.condition):  # which must stay where it is, however the other clauses turn out
            return Rewriter.stmt(self, stmt)
        test = self.condition(stmt.condition)
        if isinstance(test, IntImm):
            return self.stmt(stmt.then_case if test.value else stmt.else_case or sequence())
        then = self.knowing(self.known.assuming(test)).stmt(stmt.then_case)
        otherwise = stmt.else_case and self.knowing(self.known.assuming(negated(test))).stmt(stmt.else_case)
        if otherwise is not None and not is_no_op(otherwise):
            return IfThenElse(test, then, otherwise)
        if _is_guard(then):
            return IfThenElse(ops.all_of([test, then.condition]), then.then_case)
        return then if is_no_op(then) and test.is_pure else IfThenElse(test, then)

    def loop(self, loop: For) -> Stmt:
        loop = replace(
            loop, min=self.known.simplify(self.expr(loop.min)), extent=self.known.simplify(self.expr(loop.extent))
        )
        extent = ops.as_int(loop.extent)
        if extent is not None and extent <= 0:
            return sequence()
        if extent == 1 and loop.min.is_pure and not loop.annotations:
            return _Simplifier(self.known, {**self.variables, loop.loop_var: loop.min}, self.buffers).stmt(loop.body)
        body = self.knowing(self.known.inside(loop)).stmt(loop.body)
        if not _is_guard(body):
            return body if is_no_op(body) else replace(loop, body=body)
        outside, inside = [], []
        for clause in ops.conjuncts(body.condition):
            if clause.is_pure and loop.loop_var not in clause.vars:
                outside.append(clause)
            elif (shorter := self.shortened(loop, clause)) is not None:
                loop = shorter
            else:
                inside.append(clause)
        return guarded(ops.all_of(outside), replace(loop, body=guarded(ops.all_of(inside), body.then_case)))

    def shortened(self, loop: For, clause: PrimExpr) -> For | None:
        """The loop without the last iterations, if `clause` just cuts those off."""
        facts = self.known.inside(loop).inequalities(clause) if clause.is_pure else []
        if len(facts) != 1 or facts[0].terms.keys() != {loop.loop_var} or (scale := -facts[0].terms[loop.loop_var]) < 0:
            return None
        return replace(
            loop, extent=self.known.simplify(ops.minimum(loop.extent, facts[0].constant // scale + 1 - loop.min))
        )


def _merged(parts: list[Stmt]) -> Stmt:
    """A sequence, with the clauses that guard all its parts taken outside it."""
    whole = sequence(parts)
    if not isinstance(whole, SeqStmt) or not all(map(_is_guard, whole.seq)):
        return whole
    branches = [(ops.conjuncts(p.condition), p.then_case) for p in whole.seq if isinstance(p, IfThenElse)]
    common = set.intersection(*[{clause for clause in clauses if clause.is_pure} for clauses, _ in branches])
    rest = sequence(guarded(ops.all_of(c for c in clauses if c not in common), body) for clauses, body in branches)
    return guarded(ops.all_of(clause for clause in branches[0][0] if clause in common), rest)


def _is_guard(stmt: Stmt) -> TypeGuard[IfThenElse]:
    """Whether it is an `if` whose clauses may be moved or dropped."""
    return isinstance(stmt, IfThenElse) and stmt.else_case is None and not _makes_call(stmt.condition)


def _makes_call(test: PrimExpr) -> bool:
    return not test.is_pure and any(isinstance(part, Call) and part.is_opaque for part in subexpressions(test))
