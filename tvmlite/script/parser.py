"""Syntax tree to IR: one function's statements, with the directives that `T` returns acted on."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tvmlite import limits
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.error import DiagnosticError
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, Comparison, FloatImm, IntImm, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import substitute, walk
from tvmlite.ir.verify import verify
from tvmlite.script import directives as d
from tvmlite.script import statements
from tvmlite.script.evaluator import Cell, Evaluator, arithmetic, describe, is_symbolic, unpacked
from tvmlite.script.values import ScalarType

Wrapper = Callable[[s.Stmt], s.Stmt]  # a let or an allocation: it wraps the statements after it


@dataclass
class _Block:
    """What has been declared of a block, or of the function's root block, so far."""

    is_function: bool = False
    axes: list[s.IterVar] = field(default_factory=list)
    values: list[PrimExpr] = field(default_factory=list)
    parts: dict[str, Any] = field(default_factory=dict)
    buffers: list[Buffer] = field(default_factory=list)
    windows: list[s.MatchBufferRegion] = field(default_factory=list)


@dataclass
class _Suite:
    """One indented run of statements."""

    evaluate: Evaluator
    block: _Block | None = None  # set if the run stands directly in a block
    depth: int = 0
    items: list[s.Stmt | Wrapper] = field(default_factory=list)
    scalars: dict[str, tuple[ast.expr, _Suite]] = field(default_factory=dict)  # where each visible let was made

    def nested(self, block: _Block | None = None) -> _Suite:
        if self.depth >= limits.NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")
        return _Suite(self.evaluate.nested(), block, self.depth + 1, scalars=dict(self.scalars))

    def finish(self) -> s.Stmt:
        tail: list[s.Stmt] = []
        for item in reversed(self.items):
            if callable(item):
                tail = [item(s.sequence(reversed(tail)))]
            else:
                tail.append(item)
        return s.sequence(reversed(tail))


class _ReassignedError(Exception):
    """A name that was taken for a let is assigned again further in, so it needs a cell."""

    def __init__(self, first_target: ast.expr) -> None:
        self.first_target = first_target


def parse_function(node: ast.FunctionDef, evaluate: Evaluator, private: bool = False) -> PrimFunc:
    cells: set[ast.expr] = set()
    while True:
        try:
            return _FunctionParser(evaluate, cells).function(node, private)
        except _ReassignedError as error:
            cells.add(error.first_target)


class _FunctionParser:
    def __init__(self, evaluate: Evaluator, cells: set[ast.expr]) -> None:
        self.outermost, self.cells = evaluate, cells
        self.params: list[Var] = []
        self.buffer_map: dict[Var, Buffer] = {}
        self.attrs: dict[str, Any] = {}
        self.owners: dict[Var, Buffer] = {}
        self.domains: dict[PrimExpr, Range] = {}  # of the loops and axes that T.axis.remap may name
        self.symbols: dict[str, Var] = {}  # sizes and strides given as text
        self.declared_regions: dict[object, dict[str, Any]] = {}

    @contextmanager
    def blaming(self, node: ast.AST, suite: _Suite) -> Iterator[None]:
        try:
            yield
        except DiagnosticError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise suite.evaluate.source.error_at(node, describe(error)) from None

    def function(self, node: ast.FunctionDef, private: bool) -> PrimFunc:
        root = _Block(is_function=True)
        suite = _Suite(self.outermost.nested(), root)
        for parameter in [*node.args.args, *filter(None, [node.args.vararg])]:
            with self.blaming(parameter, suite):
                self.parameter(parameter, suite, is_starred=parameter is node.args.vararg)
        body = self.body(node.body, suite)
        if root.buffers or needs_root_block(body):
            body = s.root_block(body, root.buffers)
        elif isinstance(body, s.BlockRealize):  # a root block's regions are never inferred
            declared = self.declared_regions[body.block.uid]
            body = replace(
                body, block=replace(body.block, reads=declared.get("reads", ()), writes=declared.get("writes", ()))
            )
        func = PrimFunc(tuple(self.params), body, self.buffer_map).with_attr(
            {} if private else {"global_symbol": node.name}
        )
        with self.blaming(node, suite):
            verify(func)
        return func.with_attr(self.attrs)

    def parameter(self, node: ast.arg, suite: _Suite, is_starred: bool) -> None:
        if node.arg in suite.evaluate.names.maps[0]:
            raise ValueError(f"there are two parameters named {node.arg}")
        kind = None if node.annotation is None or is_starred else suite.evaluate(node.annotation)
        if isinstance(kind, d.NewBuffer) and kind.role == "type":
            self.params.append(Var(f"{node.arg}_handle", "handle"))
            self.buffer_map[self.params[-1]] = suite.evaluate.names[node.arg] = self.buffer(kind, node.arg, suite)
        elif isinstance(kind, ScalarType | d.NewVar) and kind.dtype:
            self.params.append(Var(node.arg, kind.dtype))
            suite.evaluate.names[node.arg] = self.symbols[node.arg] = self.params[-1]
        else:
            raise ValueError(
                f'parameter {node.arg} needs a type, such as T.Buffer((8,), "float32"), T.handle or T.int32'
            )

    def buffer(self, spec: d.NewBuffer, name: str, suite: _Suite) -> Buffer:
        def symbol(size: Any) -> Any:
            if isinstance(size, str) and size.isidentifier():
                return suite.evaluate.names.maps[0].setdefault(size, self.symbols.setdefault(size, Var(size)))
            return [symbol(part) for part in size] if isinstance(size, tuple | list) else size

        sizes = {key: symbol(spec.options[key]) for key in ("shape", "strides", "elem_offset")}
        buffer = decl_buffer(name=name, **{**spec.options, **sizes})
        self.owners.setdefault(buffer.data, buffer)
        return buffer

    # Statements

    def body(self, nodes: Sequence[ast.stmt], suite: _Suite) -> s.Stmt:
        self.extend(nodes, suite)
        return suite.finish()

    def extend(self, nodes: Sequence[ast.stmt], suite: _Suite) -> None:
        for node in nodes:
            with self.blaming(node, suite):
                self.statement(node, suite)

    def statement(self, node: ast.stmt, suite: _Suite) -> None:
        evaluate = suite.evaluate
        match node:
            case ast.Assign():
                value = evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value, suite)
            case ast.AugAssign():
                self.assign(node.target, arithmetic(node.op, evaluate(node.target), evaluate(node.value)), suite)
            case ast.AnnAssign():
                kind = evaluate(node.annotation)
                if not isinstance(kind, ScalarType | d.NewVar) and kind is not statements.let:
                    raise ValueError("the type of a scalar is one like T.int32 or T.float32")
                dtype, value = getattr(kind, "dtype", None), node.value and evaluate(node.value)
                value = value.value if isinstance(value, d.NewVar) else value
                self.assign(
                    node.target,
                    d.NewVar(
                        dtype, value if value is None else ops.cast(value, dtype) if dtype else ops.convert(value)
                    ),
                    suite,
                )
            case ast.Expr():
                self.effect(evaluate(node.value), suite)
            case ast.For():
                self.loop(node, suite)
            case ast.With():
                self.scope(node.items, node.body, suite)
            case ast.If():
                test = evaluate(node.test)
                if is_symbolic(test):
                    then = self.body(node.body, suite.nested())
                    otherwise = self.body(node.orelse, suite.nested()) if node.orelse else None
                    suite.items.append(s.IfThenElse(ops.cast(test, "bool"), then, otherwise))
                else:
                    self.extend(node.body if test else node.orelse, suite)
            case ast.While():
                suite.items.append(s.While(ops.cast(evaluate(node.test), "bool"), self.body(node.body, suite.nested())))
            case ast.Assert():
                message = str(evaluate(node.msg)) if node.msg else "assertion failed"
                suite.items.append(s.AssertStmt(ops.cast(evaluate(node.test), "bool"), message))
            case ast.Pass():
                pass
            case _:
                raise ValueError("this kind of statement cannot stand inside a TVMScript function")

    def effect(self, value: Any, suite: _Suite) -> None:
        """Act on an expression that stands alone on its line."""
        match value:
            case s.Stmt():
                suite.items.append(value)
            case d.Scope():
                suite.items.append(value.wrap)
            case d.FuncAttrs():
                self.attrs.update(value.attrs)
            case d.BlockPart():
                parts = self.own_block(suite, f"T.{value.name}").parts
                if value.name in parts and value.name != "block_attr":
                    raise ValueError(f"this block has a T.{value.name} already; put everything in one")
                parts[value.name] = (
                    {**parts.get(value.name, {}), **value.value} if value.name == "block_attr" else value.value
                )
            case d.Directive():
                raise ValueError(f"use this {value.usage}")
            case PrimExpr() if not value.is_pure and not isinstance(value, BufferLoad | Comparison):
                suite.items.append(s.Evaluate(value))
            case PrimExpr() | Buffer() | BufferRegion():
                raise ValueError("this value is not used; store it, or wrap it in T.evaluate(...)")

    def own_block(self, suite: _Suite, what: str) -> _Block:
        if suite.block is None or suite.block.is_function:
            raise ValueError(f'{what} belongs directly inside `with T.block("name"):`')
        return suite.block

    def assign(self, target: ast.expr, value: Any, suite: _Suite) -> None:
        pairs = list(unpacked(target, value))
        if len(pairs) > 1 and any(
            isinstance(t, ast.Subscript) or isinstance(suite.evaluate.names.get(getattr(t, "id", "")), Cell)
            for t, _ in pairs
        ):
            pairs = [
                (t, self.let("value", v, suite) if isinstance(v, PrimExpr) and not v.is_pure else v) for t, v in pairs
            ]  # all are read before any is written
        for part, item in pairs:
            if isinstance(part, ast.Name):
                self.bind(part, item, suite)
            elif isinstance(part, ast.Subscript) and isinstance(suite.evaluate.subscripted(part), Buffer):
                element = ops.convert(suite.evaluate(part))
                assert isinstance(element, BufferLoad)
                suite.items.append(s.BufferStore(element.buffer, item, element.indices))
            else:
                raise ValueError("only a name or a buffer's element can be assigned")

    def bind(self, target: ast.Name, value: Any, suite: _Suite) -> None:
        name, names = target.id, suite.evaluate.names
        is_scalar = isinstance(value, int | float | PrimExpr | BufferRegion) or (
            isinstance(value, d.NewVar) and value.value is not None
        )
        if not is_scalar:
            names[name] = self.declared(name, value, suite)
            suite.scalars.pop(name, None)
            return
        first, home = suite.scalars.get(name, (target, suite))
        if home is not suite and not isinstance(names[name], Cell):
            raise _ReassignedError(first)
        suite.scalars.setdefault(name, (target, suite))
        given = value.value if isinstance(value, d.NewVar) else value
        if target in self.cells:
            names[name] = Cell(decl_buffer((), ops.convert(given).dtype, name, scope="local"))
            suite.items.append(lambda body, cell=names[name]: s.Allocate(cell.buffer, body))  # type: ignore[misc]
        if isinstance(cell := names.get(name), Cell):
            if dtypes.is_float(ops.convert(given).dtype) and not dtypes.is_float(cell.buffer.dtype):
                raise ValueError(
                    f"{name} started as {cell.buffer.dtype} and cannot hold a float; start it as one, such as 0.0"
                )
            suite.items.append(s.BufferStore(cell.buffer, given, ()))
        else:
            suite.scalars[name] = target, suite
            is_constant = isinstance(value, int | float | IntImm | FloatImm)
            names[name] = (
                value
                if is_constant
                else self.let(name, ops.cast(given, getattr(value, "dtype", None) or ops.convert(given).dtype), suite)
            )

    def let(self, name: str, value: PrimExpr, suite: _Suite) -> Var:
        var = Var(name, value.dtype)
        suite.items.append(lambda body: s.LetStmt(var, value, body))
        return var

    def declared(self, name: str, value: Any, suite: _Suite) -> Any:
        """Act on a directive that is assigned to `name`, and return what the name then stands for."""
        match value:
            case d.Axis():
                return self.axis(name, value, self.own_block(suite, "T.axis"))
            case d.NewBuffer():
                return self.placed(self.buffer(value, name, suite), value, suite)
            case d.NewVar():
                return Var(name, value.dtype or "int32")
            case d.Scope():
                suite.items.append(value.wrap)
                return value.value
            case d.MetaValue():
                return value.value
            case list() | tuple() if any(isinstance(item, d.Axis) for item in value):
                raise ValueError(f"there is 1 name for {len(value)} axes")
            case d.Directive() if not isinstance(value, d.Loop | d.Grid):
                raise ValueError(f"use this {value.usage}")
        return value

    def axis(self, name: str, axis: d.Axis, block: _Block) -> Var:
        if (domain := axis.domain or self.domains.get(axis.value)) is None:
            raise ValueError(
                f"T.axis.remap takes loop variables; for `{axis.value}` write T.axis.spatial(extent, {axis.value})"
            )
        if any(own.var in axis.value.vars for own in block.axes):
            raise ValueError("an axis is bound to loop variables, not to another axis of its own block")
        var = Var(name, max(domain.extent.dtype, axis.value.dtype, "int32", key=dtypes.bits))
        self.domains[var] = domain = Range(ops.cast(domain.min, var.dtype), ops.cast(domain.extent, var.dtype))
        block.axes.append(s.IterVar(domain, var, axis.kind))
        block.values.append(axis.value)
        return var

    def placed(self, buffer: Buffer, spec: d.NewBuffer, suite: _Suite) -> Buffer:
        if isinstance(spec.source, Var):
            if spec.source not in self.params or spec.source.dtype != "handle" or spec.source in self.buffer_map:
                raise ValueError(f"{spec.source} is not a T.handle parameter that still lacks a buffer")
            self.buffer_map[spec.source] = buffer
        elif spec.source is not None:
            _check_window(buffer, spec.source)
            self.own_block(suite, "T.match_buffer of a region").windows.append(s.MatchBufferRegion(buffer, spec.source))
        elif spec.options["data"] is not None:
            suite.items.append(lambda body: s.DeclBuffer(buffer, body))
        elif (
            spec.role == "scratch"
            and suite.block
            and not any(map(callable, suite.items) if any(size.vars for size in buffer.shape) else ())
        ):
            suite.block.buffers.append(buffer)
        else:
            suite.items.append(lambda body: s.Allocate(buffer, body))
        return buffer

    def loop(self, node: ast.For, suite: _Suite) -> None:
        spec = suite.evaluate(node.iter)
        if not isinstance(spec, d.Loop | d.Grid):
            raise ValueError(
                "a loop runs over range(...), T.grid, T.serial, T.parallel, T.vectorized, T.unroll or T.thread_binding"
            )
        inner, loops = suite.nested(), []
        specs = spec.loops if isinstance(spec, d.Grid) else (spec,)
        if len(specs) + suite.depth > limits.NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.NESTING} levels")
        inner.depth += len(specs) - 1
        for target, level in unpacked(node.target, specs[0] if len(specs) == 1 else specs):
            if not isinstance(target, ast.Name) or not isinstance(level, d.Loop):
                raise ValueError(f"give one name for each of the {len(specs)} loop(s)")
            loop, value, domain = _normalized(target.id, level)
            loops.append(loop)
            inner.evaluate.names[target.id], self.domains[value] = value, domain
            inner.scalars.pop(target.id, None)
        suite.items.append(s.nest(loops, self.body(node.body, inner)))

    def scope(self, contexts: Sequence[ast.withitem], nodes: Sequence[ast.stmt], suite: _Suite) -> None:
        if not contexts:
            self.extend(nodes, suite)
            return
        value, target = suite.evaluate(contexts[0].context_expr), contexts[0].optional_vars
        inner = suite.nested(_Block() if isinstance(value, d.OpenBlock) else None)
        if isinstance(value, d.OpenBlock | d.OpenInit):
            if target:
                raise ValueError('declare a block\'s axes inside it, as in `vi, vj = T.axis.remap("SS", [i, j])`')
        elif target and isinstance(value, d.Scope | d.NewVar | d.NewBuffer):
            inner.scalars.pop(getattr(target, "id", ""), None)
            self.assign(target, value, inner)
        elif isinstance(value, d.Scope):
            inner.items.append(value.wrap)
        else:
            raise ValueError("`with` takes T.block, T.init, T.LetStmt, T.allocate or T.attr")
        self.scope(contexts[1:], nodes, inner)
        if isinstance(value, d.OpenInit):
            self.effect(d.BlockPart("init", inner.finish()), suite)
        else:
            suite.items.append(self.block(value.name, inner) if isinstance(value, d.OpenBlock) else inner.finish())

    def block(self, name: str, suite: _Suite) -> s.BlockRealize:
        found = self.own_block(suite, "a block")
        parts = found.parts
        block = s.Block(
            tuple(found.axes), (), (), name, suite.finish(), parts.get("init"),
            tuple(found.buffers), tuple(found.windows), parts.get("block_attr", {}),
        )  # fmt: skip
        if "reads" not in parts or "writes" not in parts:
            block = with_inferred_regions(block, self.owners)
        block = replace(block, reads=parts.get("reads", block.reads), writes=parts.get("writes", block.writes))
        self.declared_regions[block.uid] = parts
        realize = s.BlockRealize(tuple(found.values), parts.get("where", ops.const(True)), block)
        return replace(realize, predicate=substitute(realize.predicate, realize.bindings))


def needs_root_block(body: s.Stmt) -> bool:
    """Whether a function with this body and no temporaries gets a root block around it."""
    if isinstance(body, s.BlockRealize):
        return bool(body.iter_values)
    return any(isinstance(part, s.Block) for part in walk(body))


def _normalized(name: str, spec: d.Loop) -> tuple[s.For, PrimExpr, Range]:
    """A loop with a step of one, the value of the user's variable in it, and the range that value stays in."""
    span = Range.between(spec.start, spec.stop)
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


def _check_window(buffer: Buffer, source: BufferRegion) -> None:
    extents = [ops.as_int(part.extent) for part in source.region]
    lead = len(extents) - len(buffer.shape)
    sizes = [*[1] * lead, *map(ops.as_int, buffer.shape)]
    if lead < 0 or any(None not in (a, b) and a != b for a, b in zip(extents, sizes, strict=True)):
        raise ValueError(f"a buffer of shape {list(buffer.shape)} does not fit the region {source}")
    if buffer.dtype != source.buffer.dtype:
        raise ValueError(
            f"{source.buffer.name} holds {source.buffer.dtype}, so a window onto it cannot hold {buffer.dtype}"
        )
