"""Syntax tree to IR: one function's statements, with the directives that `T` returns acted on."""

from __future__ import annotations

import ast
from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import negated
from tvmlite.error import DiagnosticError, InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, Range, decl_buffer
from tvmlite.ir.expr import And, BufferLoad, Call, Comparison, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.promotion import keeping_digits
from tvmlite.ir.traversal import substitute, walk
from tvmlite.ir.verify import verify
from tvmlite.script import calls, statements
from tvmlite.script import directives as d
from tvmlite.script.declarations import Declarations
from tvmlite.script.evaluator import Evaluator, arithmetic, is_symbolic, parameters_of, unpacked
from tvmlite.script.jumps import SKIP, STOP, LoopBody
from tvmlite.script.macros import Macro, MacroCall, local_definition
from tvmlite.script.scalars import Findings, cell
from tvmlite.script.suite import OpenedBlock, Place, Suite
from tvmlite.script.values import ScalarType

_MACRO_STATEMENT_STEPS = 10


def parse_function(node: ast.FunctionDef, evaluate: Evaluator, private: bool = False) -> PrimFunc:
    return keeping_digits(lambda: _read_until_settled(node, evaluate, private))


def _read_until_settled(node: ast.FunctionDef, evaluate: Evaluator, private: bool) -> PrimFunc:
    findings: Findings = {}
    readings = 0
    while True:
        before, readings = dict(findings), readings + 1
        try:
            func = _FunctionParser(findings).function(node, evaluate.nested(repeated=readings > 4), private)
        except DiagnosticError:
            if findings == before:
                raise
        else:
            if findings == before:
                return func


def flaw_of(func: PrimFunc, node: ast.FunctionDef, evaluate: Evaluator) -> DiagnosticError | None:
    """What `check_well_formed` objects to."""
    try:
        verify(func)
    except InvalidIRError as error:
        return evaluate.source.error_at(node, str(error))
    return None


def needs_root_block(body: s.Stmt) -> bool:
    """Whether a function with this body and no temporaries gets a root block around it."""
    if isinstance(body, s.BlockRealize):
        return bool(body.iter_values)
    return any(isinstance(part, s.Block) for part in walk(body))


class _FunctionParser:
    def __init__(self, findings: Findings) -> None:
        self.names = Declarations(findings)
        self.line: ast.stmt | None = None  # the statement that was begun last
        self.expansions: Counter[Place] = Counter()
        self.attrs: dict[str, Any] = {}
        self.declared_parts: dict[object, dict[str, Any]] = {}

    def function(self, node: ast.FunctionDef, evaluate: Evaluator, private: bool) -> PrimFunc:
        root = OpenedBlock(is_function=True)
        suite = Suite(evaluate, root)
        self.names.foresee_symbols(node, suite)
        for parameter in parameters_of(node.args):
            with evaluate.blaming(parameter):
                if parameter not in node.args.args:
                    raise ValueError("a function's parameters are plain names, with no * or **")
                self.names.parameter(parameter, suite)
        with evaluate.blaming(node):
            body = self.body(node.body, suite, is_tail=True)
        if root.buffers or needs_root_block(body):
            body = s.root_block(body, root.buffers)
        elif isinstance(body, s.BlockRealize):  # a root block's regions are never inferred
            parts = self.declared_parts.get(body.block.uid, {})
            block = replace(body.block, reads=parts.get("reads", ()), writes=parts.get("writes", ()))
            body = replace(body, block=block)
        symbol = {} if private else {"global_symbol": node.name}
        return PrimFunc(tuple(self.names.params), body, self.names.buffer_map).with_attr(symbol | self.attrs)

    def body(self, nodes: Sequence[ast.stmt], suite: Suite, is_tail: bool = False) -> s.Stmt:
        self.extend(nodes, suite, is_tail)
        return suite.statements.finish()

    def extend(self, nodes: Sequence[ast.stmt], suite: Suite, is_tail: bool = False) -> None:
        """`is_tail` says that the function ends after these statements, so that they may return."""
        for n, node in enumerate(nodes):
            with suite.evaluate.blaming(node):
                suite.evaluate.budget.spend(_MACRO_STATEMENT_STEPS * suite.evaluate.is_repeated)
                if is_tail and isinstance(node, ast.If) and node.body and isinstance(node.body[-1], ast.Return):
                    self.branch(node, [*node.orelse, *nodes[n + 1 :]], suite, is_tail)
                    return
                self.statement(node, suite, is_tail and n == len(nodes) - 1)

    def statement(self, node: ast.stmt, suite: Suite, is_tail: bool) -> None:
        evaluate, add, self.line = suite.evaluate, suite.statements.add, node
        match node:
            case ast.Assign():
                value = evaluate(node.value)
                value = self.expand(value, suite) if isinstance(value, MacroCall) else value
                for target in node.targets:
                    self.names.assign(target, value, suite)
            case ast.AugAssign():
                self.names.assign(node.target, arithmetic(node.op, evaluate(node.target), evaluate(node.value)), suite)
            case ast.AnnAssign():
                self.names.assign(node.target, _annotated(node, evaluate), suite)
            case ast.Expr():
                with d.collecting() as made:  # a Python helper may make statements without returning them
                    value = evaluate(node.value)
                results = value if isinstance(value, tuple | list) else [value]
                for result in {id(item): item for item in [*made, *results]}.values():
                    self.effect(result, suite, is_tail)
            case ast.For():
                self.loop(node, suite)
            case ast.With():
                self.scope(node.items, node.body, suite)
            case ast.If():
                self.branch(node, node.orelse, suite, is_tail)
            case ast.While():
                self.while_loop(node, suite)
            case ast.Assert():
                add(statements.assertion(evaluate.truth(node.test), node.msg and evaluate(node.msg)))
            case ast.Return():
                if isinstance(value := node.value and evaluate(node.value), Buffer):
                    raise ValueError("a function returns no buffer; it writes its results into its parameters")
                self.effect(calls.ret(value), suite, is_tail)
            case ast.FunctionDef():
                suite.define(node.name, local_definition(node, evaluate, is_in_function=True))
            case ast.Break() | ast.Continue():
                raise ValueError(
                    f"this `{type(node).__name__.lower()}` is not inside a loop of its own function or macro"
                )
            case ast.Pass():
                pass
            case _:
                raise ValueError("this kind of statement cannot stand inside a TVMScript function")

    def effect(self, value: Any, suite: Suite, is_tail: bool = False) -> None:
        """Act on an expression that stands alone on its line."""
        match value:
            case s.Evaluate(value=Call(op="ret") as call) | (Call(op="ret") as call):
                if not is_tail:
                    raise ValueError("a function can return only at its end, or from an `if` outside every loop")
                if call.args and ops.as_int(call.args[0]) != 0:
                    suite.statements.add(s.Evaluate(call))
            case s.Stmt():
                suite.statements.add(value)
            case MacroCall():
                result = self.expand(value, suite)
                if not isinstance(result, PrimExpr) or (isinstance(result, Call) and result.is_opaque):
                    self.effect(result, suite)
            case d.Scope() | d.Launch():
                self.names.declared("thread", value, suite)
            case d.FuncAttrs():
                self.attrs.update(value.attrs)
            case d.BlockPart(name="block_attr"):
                suite.own_block("T.block_attr").parts.setdefault("block_attr", {}).update(value.value)
            case d.BlockPart():
                parts = suite.own_block(f"T.{value.name}").parts
                if value.name in parts:
                    raise ValueError(f"this block has a T.{value.name} already; put everything in one")
                parts[value.name] = value.value
            case d.Directive():
                raise ValueError(f"use this {value.usage}")
            case PrimExpr() if not value.is_pure and not isinstance(value, BufferLoad | Comparison):
                suite.statements.add(s.Evaluate(value))
            case PrimExpr() | Buffer() | BufferRegion():
                raise ValueError("this value is not used; store it with `=`, or wrap it in T.evaluate(...)")
            case _ if callable(value):
                raise ValueError("this is never called; add (...)")

    def expand(self, call: MacroCall, suite: Suite) -> Any:
        """Add a macro's statements to `suite`, and give what it returns."""
        macro: Macro = call.macro
        evaluate = macro.evaluator_for(call, suite.evaluate)
        origins = suite.origins.new_child() if macro.sees_caller else ChainMap()
        self.expansions[site := suite.place(self.line)] += 1
        inner = Suite(evaluate, suite.block, suite.deeper(), suite.statements, origins, (*site, self.expansions[site]))
        for name, argument in list(evaluate.names.maps[0].items()):
            inner.define(name, argument)
        last = macro.node.body[-1]
        self.extend(macro.node.body[:-1] if isinstance(last, ast.Return) else macro.node.body, inner)
        return evaluate(last.value) if isinstance(last, ast.Return) and last.value else None

    def branch(self, node: ast.If, otherwise: Sequence[ast.stmt], suite: Suite, is_tail: bool) -> None:
        if not is_symbolic(condition := d.operand(suite.evaluate.truth(node.test))):
            depth, suite.depth = suite.depth, suite.deeper()
            self.extend(node.body if condition else otherwise, suite, is_tail)
            suite.depth = depth
            return
        self.names.scalars.before_branches(node, suite)
        test, first, second = ops.cast(condition, "bool"), suite.nested(), suite.nested()
        then, other = self.body(node.body, first, is_tail), self.body(otherwise, second, is_tail)
        self.names.scalars.after_branches(node, first, second, suite)
        if not node.body:  # it held only a `continue`
            suite.statements.add(s.IfThenElse(negated(test), other))
        else:
            suite.statements.add(s.IfThenElse(test, then, other if otherwise else None))

    def passes(self, node: ast.For | ast.While, body: LoopBody, inner: Suite, suite: Suite) -> s.Stmt:
        """A loop's body, in `inner`."""
        if body.skips:
            inner.define(SKIP, cell("is_skipping", "bool", inner, start=False))
        made = self.body(body.nodes, inner)
        self.names.scalars.leave(inner, suite, node, "only inside the loop")
        return made

    def while_loop(self, node: ast.While, suite: Suite) -> None:
        body, around = LoopBody.of(node), suite.nested(levels=0)
        running = _running(around) if body.breaks else True
        test = ops.binary(And, running, ops.cast(suite.evaluate.truth(node.test), "bool"))
        around.statements.add(s.While(test, self.passes(node, body, around.nested(), suite)))
        suite.statements.add(around.statements.finish())

    def loop(self, node: ast.For, suite: Suite) -> None:
        spec = suite.evaluate(node.iter)
        if not isinstance(spec, d.Loop | d.Grid):
            raise ValueError(
                "a loop runs over range(...), T.grid, T.serial, T.parallel, T.vectorized, T.unroll or T.thread_binding"
            )
        specs = spec.loops if isinstance(spec, d.Grid) else (spec,)
        body, around = LoopBody.of(node), suite.nested(levels=0)
        running = _running(around) if body.breaks else None
        inner, loops = around.nested(levels=len(specs)), []

        def variable(name: str, level: d.Loop | Sequence[d.Loop]) -> Any:
            if not isinstance(level, d.Loop):
                return [variable(f"{name}_{n}", part) for n, part in enumerate(level)]
            loop, value, self.names.domains[value] = _normalized(name, level)
            loops.append(loop)
            return value

        if isinstance(node.target, ast.Tuple) and len(node.target.elts) > len(specs) == 1:
            raise ValueError("this is one loop; for a nest write T.grid(4, 8), or T.grid(*A.shape)")
        for target, level in unpacked(node.target, specs[0] if len(specs) == 1 else specs):
            if not isinstance(target, ast.Name):
                raise ValueError(f"give one name for each of the {len(specs)} loop(s)")
            inner.define(target.id, variable(target.id, level))
        taken = list(inner.origins.maps[0])
        made = self.passes(node, body, inner, suite)
        for loop in reversed(loops):
            made = replace(loop, body=made) if running is None else _as_while(loop, running, made)
        around.statements.add(made)
        suite.statements.add(around.statements.finish())
        for name in taken:
            self.names.scalars.hide(name, node, suite)

    def scope(self, contexts: Sequence[ast.withitem], nodes: Sequence[ast.stmt], suite: Suite) -> None:
        if not contexts:
            self.extend(nodes, suite)
            return
        value, target = suite.evaluate(contexts[0].context_expr), contexts[0].optional_vars
        inner = suite.nested(OpenedBlock() if isinstance(value, d.OpenBlock) else None)
        if isinstance(value, d.OpenBlock | d.OpenInit):
            if target:
                raise ValueError('declare a block\'s axes inside it, as in `vi, vj = T.axis.remap("SS", [i, j])`')
        elif target and isinstance(value, d.Scope | d.Launch | d.NewVar | d.NewBuffer):
            self.names.assign(target, value, inner)
        elif isinstance(value, d.Scope | d.Launch):
            self.effect(value, inner)
        else:
            raise ValueError('`with` takes T.block("name"), T.init(), T.LetStmt(...), T.allocate(...) or T.attr(...)')
        self.scope(contexts[1:], nodes, inner)
        self.names.scalars.leave(inner, suite, contexts[0].context_expr, "only inside the `with`")
        if isinstance(value, d.OpenInit):
            self.effect(d.BlockPart("init", inner.statements.finish()), suite)
        elif isinstance(value, d.OpenBlock):
            suite.statements.add(self.block(value.name, inner))
        else:
            suite.statements.add(inner.statements.finish())

    def block(self, name: str, suite: Suite) -> s.BlockRealize:
        found = suite.own_block("a block")
        parts = found.parts
        block = s.Block(
            tuple(found.axes), (), (), name, suite.statements.finish(), parts.get("init"),
            tuple(found.buffers), tuple(found.windows), parts.get("block_attr", {}),
        )  # fmt: skip
        if "reads" not in parts or "writes" not in parts:
            block = with_inferred_regions(block, self.names.owners)
        block = replace(block, reads=parts.get("reads", block.reads), writes=parts.get("writes", block.writes))
        self.declared_parts[block.uid] = parts
        realize = s.BlockRealize(tuple(found.values), parts.get("where", ops.const(True)), block)
        return replace(realize, predicate=substitute(realize.predicate, realize.bindings))


def _annotated(node: ast.AnnAssign, evaluate: Evaluator) -> Any:
    """The value of `x: T.int32 = e`, `x: T.let = e` or `x: T.int32`."""
    kind, value = evaluate(node.annotation), node.value and evaluate(node.value)
    if isinstance(value, d.NewBuffer | d.Scope | d.Axis | d.Launch):
        return value
    if not isinstance(kind, ScalarType | d.NewVar) and kind is not statements.let:
        raise ValueError("the type of a scalar is one like T.int32 or T.float32")
    dtype, value = getattr(kind, "dtype", None), value.value if isinstance(value, d.NewVar) else value
    return d.NewVar(
        dtype, value if value is None else ops.fitted(d.operand(value), dtype) if dtype else ops.convert(value)
    )


def _running(suite: Suite) -> PrimExpr:
    """Declare the flag that a `break` sets, and give the condition that it has not."""
    suite.define(STOP, flag := cell("has_stopped", "bool", suite, start=False))
    return ops.logical_not(flag.buffer[()])


def _as_while(loop: s.For, running: PrimExpr, body: s.Stmt) -> s.Stmt:
    """A loop that may end early. Its bounds are computed once."""
    if loop.is_unordered:
        raise ValueError("the iterations of this loop run at the same time, so it cannot hold a `break`; use range")
    var = loop.loop_var
    upcoming, stop = decl_buffer((), var.dtype, f"{var.name}_next", scope="local"), var.fresh("_stop")
    step = s.LetStmt(var, upcoming[()], s.sequence([s.BufferStore(upcoming, var + 1, ()), body]))
    passes = s.LetStmt(stop, loop.range.stop, s.While(And(running, upcoming[()] < stop), step))
    return s.Allocate(upcoming, s.sequence([s.BufferStore(upcoming, loop.min, ()), passes]))


def _normalized(name: str, spec: d.Loop) -> tuple[s.For, PrimExpr, Range]:
    """A loop with a step of one, the value of the user's variable in it, and the range that value stays in."""
    span = Range.between(d.operand(spec.start), d.operand(spec.stop))
    var = Var(name, max(span.min.dtype, "int32", key=dtypes.bits))
    loop = s.For(var, span.min, span.extent, spec.kind, s.sequence(), spec.thread, spec.annotations)
    step = ops.integer(spec.step, "a loop's step")
    if ops.as_int(step) == 1:
        return loop, var, loop.range
    if ops.as_int(step) == 0:
        raise ValueError("a loop's step cannot be zero")
    count = -(-loop.extent // step)
    count = ops.maximum(count, 0) if ops.as_int(count) is not None else count
    value, last = var * step + loop.min, (count - 1) * step + loop.min
    domain = Range.between(last, loop.min + 1) if (ops.as_int(step) or 0) < 0 else loop.range
    return replace(loop, min=ops.const(0), extent=count), value, domain
