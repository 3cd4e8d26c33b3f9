"""Names for scalars, which mean what they do in Python although the IR has only lets and buffers.

A name that is assigned once is a let. One that is assigned again further in, or in both branches of an `if`, is a
cell: a buffer of one element. That, and the type that holds all its values, may show only after its first assignment
was read, so it is noted in `Findings` and the function is read again.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tvmlite.ir import dtypes, ops, promotion
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, decl_buffer
from tvmlite.ir.expr import BufferLoad, FloatImm, IntImm, PrimExpr, Var
from tvmlite.script import directives as d
from tvmlite.script.evaluator import Cell, Stale, Unavailable
from tvmlite.script.suite import Place, Suite

Findings = dict[Place, str | None]  # where a cell is needed, and its type if that is not its first value's


@dataclass
class Scalars:
    findings: Findings

    def declare(self, target: ast.Name, dtype: str, suite: Suite) -> bool:
        """Make a cell for `x = T.int32()` or `x: T.int32`, if it is assigned later."""
        if (place := suite.place(target)) in self.findings:
            suite.define(target.id, cell(target.id, dtype, suite), place)
        return place in self.findings

    def assign(self, target: ast.Name, value: Any, suite: Suite) -> None:
        name, place, is_typed = target.id, suite.place(target), isinstance(value, d.NewVar)
        given = value.value if is_typed else value
        given = ops.fitted(given, value.dtype) if is_typed and value.dtype else given
        origin = None if is_typed else suite.origins.get(name)  # a typed let is a new name
        old = suite.evaluate.names[name] if origin else None
        if origin and isinstance(old, Stale):
            old = origin.suite.evaluate.names[name] = old.value
        if isinstance(old, Cell) and old.on_use:  # nothing has needed that value yet
            origin = old = None
        if isinstance(old, Buffer):
            raise ValueError(f"{name} is a buffer; assign one element at a time, as in {name}[i] = ...")
        if isinstance(old, Cell):
            self._store(old, d.operand(given), suite)
            return
        if origin and origin.suite is not suite:
            if origin.assignment is None:
                raise ValueError(f"{name} cannot be changed; copy it first, as in `{name}_copy = {name}`")
            self.findings.setdefault(origin.assignment)
        if place in self.findings:
            made = cell(name, self.findings[place] or ops.convert(given).dtype, suite)
            if not (is_typed and value.dtype):
                made = replace(made, widen=partial(self._widen, place), may_become_float=isinstance(given, int | float))
            suite.statements.add(s.BufferStore(made.buffer, ops.fitted(d.operand(given), made.buffer.dtype), ()))
            suite.define(name, made, place)
        else:
            is_pointer = isinstance(value, Var) and value.dtype == "handle"  # a let would hide what it points to
            needs_no_let = is_pointer or isinstance(value, int | float | IntImm | FloatImm)
            suite.define(name, value if needs_no_let else let(name, given, suite), place)

    def _widen(self, place: Place, dtype: str) -> None:
        self.findings[place] = _holding(self.findings.get(place) or dtype, dtype)

    def _store(self, target: Cell, value: Any, suite: Suite) -> None:
        name, dtype = target.buffer.name, target.buffer.dtype
        needed = _holding(dtype, _type_beside(value, dtype))
        if dtypes.is_float(needed) and not dtypes.is_float(dtype) and not target.may_become_float:
            raise ValueError(f"{name} started as {dtype} and cannot hold a float; start it as one, such as 0.0")
        if needed != dtype and target.widen:
            target.widen(needed)
        else:
            suite.statements.add(s.BufferStore(target.buffer, ops.fitted(value, dtype), ()))

    def before_branches(self, node: ast.AST, suite: Suite) -> None:
        """Make the cells for names that both branches of this `if` set, and that are used after it."""
        for name in vars(node).get("joined", ()):
            if dtype := self.findings.get(place := suite.place(node, name)):
                made = replace(cell(name, dtype, suite), widen=partial(self._widen, place), may_become_float=True)
                suite.define(name, made, place)

    def after_branches(self, node: ast.AST, first: Suite, second: Suite, suite: Suite) -> None:
        """A name that both branches set stays a let in each, unless something after them turns out to use it."""
        others = _assigned_in(second)
        for name, value in _assigned_in(first).items():
            if name in others and not suite.origins.get(name):
                a, b = (BufferLoad(x.buffer, ()) if isinstance(x, Cell) else x for x in (value, others[name]))
                a, b = (b, a) if isinstance(a, int | float) else (a, b)
                dtype, place = _holding(own := ops.convert(a).dtype, _type_beside(b, own)), suite.place(node, name)
                vars(node).setdefault("joined", {})[name] = None
                widen = partial(self._widen, place)
                suite.define(name, Cell(decl_buffer((), dtype, name), widen, True, partial(widen, dtype)), place)
        for branch in (first, second):
            self.leave(branch, suite, node, "in only one branch of the `if`")

    def leave(self, inner: Suite, suite: Suite, node: ast.AST, where: str) -> None:
        """Python would keep what `inner` assigned, so a later use must not find some other value in silence."""
        names = suite.evaluate.names
        for name, value in inner.evaluate.names.maps[0].items():
            if suite.origins.get(name) or isinstance(names.get(name), Unavailable):
                continue
            if isinstance(value, Unavailable | Stale):
                names[name] = value
            elif is_scalar(value) and (origin := inner.origins.maps[0].get(name)) and origin.assignment:
                why = f"it is set {where} on line {suite.evaluate.source.line_of(node)}; give it a value before that"
                if name not in names:
                    names[name] = Unavailable(f"undefined name {name!r} here: {why}")
                elif not isinstance(names[name], Stale):
                    names[name] = Stale(names[name], f"{name} means the one outside the function here: {why}")

    def hide(self, name: str, loop: ast.For, suite: Suite) -> None:
        """After a loop, Python gives its variable the last value, and TVM gives the name its older meaning."""
        origin = suite.origins.get(name)
        old = origin and origin.suite.evaluate.names.get(name)
        if origin and is_scalar(old) and name != "_":
            reason = f"the loop on line {suite.evaluate.source.line_of(loop)} took the name {name}"
            is_refused = origin.assignment is not None and not origin.is_symbol
            outcome = "so its value here is unclear" if is_refused else "which has its older meaning again here"
            stale = Stale(old, f"{reason}, {outcome}; give the loop's variable another name", is_refused)
            origin.suite.evaluate.names[name] = stale


def is_scalar(value: object) -> bool:
    return isinstance(value, int | float | Cell) or (isinstance(value, PrimExpr) and dtypes.is_number(value.dtype))


def _assigned_in(suite: Suite) -> dict[str, Any]:
    names = suite.evaluate.names
    own = [name for name, origin in suite.origins.maps[0].items() if origin and origin.assignment]
    return {name: names[name] for name in own if is_scalar(names[name])}


def _type_beside(value: Any, dtype: str) -> str:
    """A Python number takes the type that it meets, if it fits."""
    return (
        ops.match_types(ops.const(0, dtype), value, wraps=True)[1].dtype
        if type(value) in (int, float)
        else ops.convert(value).dtype
    )


def _holding(a: str, b: str) -> str:
    if not (dtypes.is_number(a) and dtypes.is_number(b)):
        return a
    scalar = promotion.common_type(dtypes.element(a), dtypes.element(b))
    return dtypes.vector(scalar, max(dtypes.lanes(a), dtypes.lanes(b)))


def let(name: str, value: PrimExpr | BufferRegion, suite: Suite) -> Var:
    bound = ops.convert(value)
    if bound.dtype == "void":
        raise ValueError("this call gives no value; a function hands back its results in the buffers passed to it")
    var = promotion.named(name, bound)
    suite.statements.wrap_rest(lambda body: s.LetStmt(var, bound, body))
    return var


def cell(name: str, dtype: str, suite: Suite, start: Any = None) -> Cell:
    buffer = decl_buffer((), dtype, name, scope="local")
    suite.statements.wrap_rest(lambda body: s.Allocate(buffer, body))
    if start is not None:
        suite.statements.add(s.BufferStore(buffer, start, ()))
    return Cell(buffer)
