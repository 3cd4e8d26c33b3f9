"""Giving names their meaning inside a function: parameters, buffers, axes, lets and mutable scalars."""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tvmlite.error import DiagnosticError
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.traversal import substitute
from tvmlite.script import directives as d
from tvmlite.script.evaluator import Cell, parameters_of, unpacked
from tvmlite.script.scalars import Findings, Scalars, let
from tvmlite.script.suite import Suite
from tvmlite.script.syntax import Source, parse
from tvmlite.script.values import ScalarType


class Declarations:
    def __init__(self, findings: Findings) -> None:
        self.scalars = Scalars(findings)
        self.params: list[Var] = []
        self.buffer_map: dict[Var, Buffer] = {}
        self.owners: dict[Var, Buffer] = {}
        self.domains: dict[PrimExpr, Range] = {}  # of the loops and axes that T.axis.remap may name
        self.symbols: dict[str, Var] = {}  # sizes and strides given as text
        self.symbol_types: dict[str, str] = {}
        self.threads: dict[Var, str] = {}

    def foresee_symbols(self, function: ast.FunctionDef, suite: Suite) -> None:
        """TVM prints a signature that uses sizes before it declares them: as "n", or by `n = T.int32()` in the body."""
        for node in function.body:
            match node:
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    self._note_types(targets, values)
                case ast.Assign(targets, value):
                    self._note_types(targets, [value])
        names = suite.evaluate.names
        for name in getattr(function, "sizes", ()):
            self.symbol_types.setdefault(name, "int64")
            self._symbol(name, suite)
        signature = [part for parameter in parameters_of(function.args) for part in ast.walk(parameter)]
        quoted = {part.value for part in signature if isinstance(part, ast.Constant)}
        for name in {part.id for part in signature if isinstance(part, ast.Name)}:
            if name in quoted or (name in self.symbol_types and name not in names):
                self._symbol(name, suite)
        for name in {part.id for part in ast.walk(function) if isinstance(part, ast.Name)}:
            if isinstance(names.get(name), TypeVar):
                self._symbol(name, suite)

    def _note_types(self, targets: list[ast.expr], values: list[ast.expr]) -> None:
        for pair in zip(targets, values, strict=False):
            match pair:
                case ast.Name(name), ast.Call(ast.Attribute(attr="int32" | "int64" as dtype), []):
                    self.symbol_types.setdefault(name, dtype)

    def _symbol(self, name: str, suite: Suite) -> Any:
        """The size of this name, which is made at its first use. A TypeVar stands for an int64 one."""
        names = suite.evaluate.names
        dtype = self.symbol_types.get(name, "int64" if isinstance(names.get(name), TypeVar) else "int32")
        return names.maps[0].setdefault(name, self.symbols.setdefault(name, Var(name, dtype)))

    def parameter(self, node: ast.arg, suite: Suite) -> None:
        kind = node.annotation and suite.evaluate(node.annotation)
        if isinstance(kind, d.NewBuffer) and kind.role == "type":
            self.params.append(Var(f"{node.arg}_handle", "handle"))
            self.buffer_map[self.params[-1]] = buffer = self._buffer(kind, node.arg, suite)
            suite.define(node.arg, buffer)
        elif isinstance(kind, ScalarType | d.NewVar) and kind.dtype:
            known = self.symbols.get(node.arg)  # an earlier shape may have named it
            self.params.append(known if known is not None and known.dtype == kind.dtype else Var(node.arg, kind.dtype))
            self.symbols[node.arg] = self.params[-1]
            suite.define(node.arg, self.params[-1])
        else:
            raise ValueError(f'{node.arg} needs a type, such as T.Buffer((8,), "float32"), T.handle or T.int32')

    def assign(self, target: ast.expr, value: Any, suite: Suite) -> None:
        pairs = list(unpacked(target, value))
        if len(pairs) > 1 and any(self._is_memory(part, suite) for part, _ in pairs):  # read all, then write
            pairs = [(t, let("value", v, suite) if _reads_memory(v) else v) for t, v in pairs]
        for part, item in pairs:
            if isinstance(part, ast.Name):
                self._bind(part, item, suite)
                continue
            element = suite.evaluate(part) if isinstance(part, ast.Subscript) else None
            if not (isinstance(part, ast.Subscript) and isinstance(suite.evaluate.subscripted(part), Buffer)):
                raise ValueError("only a name or a buffer's element can be assigned")
            element = ops.convert(element)
            assert isinstance(element, BufferLoad)
            suite.statements.add(
                s.BufferStore(element.buffer, ops.fitted(d.operand(item), element.dtype), element.indices)
            )

    def _is_memory(self, target: ast.expr, suite: Suite) -> bool:
        return not isinstance(target, ast.Name) or isinstance(suite.evaluate.names.get(target.id), Cell)

    def _bind(self, target: ast.Name, value: Any, suite: Suite) -> None:
        is_new = isinstance(value, d.NewVar)
        given = value.value if is_new else value
        if isinstance(given, int | float | PrimExpr | BufferRegion):
            self.scalars.assign(target, value, suite)
        elif not (is_new and self.scalars.declare(target, value.dtype or "int32", suite)):
            place = suite.place(target) if is_new else None
            suite.define(target.id, self.declared(target.id, value, suite), place, is_symbol=is_new)

    def declared(self, name: str, value: Any, suite: Suite) -> Any:
        """Act on a directive that is assigned to `name`, and return what the name then stands for."""
        match value:
            case d.Axis():
                return self._axis(name, value, suite)
            case d.NewBuffer():
                return self._placed(self._buffer(value, name, suite), value, suite)
            case d.NewVar(thread=None) if name in self.symbols and self.symbols[name].dtype == value.dtype:
                return self.symbols[name]
            case d.NewVar():
                var = Var(name, value.dtype or "int32")
                if value.thread is not None:
                    self.threads[var] = value.thread
                return var
            case d.Scope():
                suite.statements.wrap_rest(value.wrap)
                return value.value
            case d.Launch():
                return self._launch(name, value, suite)
            case d.MetaValue():
                return value.value
            case list() | tuple() if any(isinstance(item, d.Directive) for item in value):
                return [self.declared(f"{name}_{n}", item, suite) for n, item in enumerate(value)]
            case d.Directive() if not isinstance(value, d.Loop | d.Grid):
                raise ValueError(f"use this {value.usage}")
        return value

    def _axis(self, name: str, axis: d.Axis, suite: Suite) -> Var:
        block = suite.own_block("T.axis")
        if (domain := axis.domain or self.domains.get(axis.value)) is None:
            raise ValueError(
                f"T.axis.remap takes loop variables; for `{axis.value}` write T.axis.spatial(extent, {axis.value})"
            )
        var = Var(name, max(domain.extent.dtype, axis.value.dtype, "int32", key=dtypes.bits))
        self.domains[var] = domain = Range(ops.cast(domain.min, var.dtype), ops.cast(domain.extent, var.dtype))
        earlier = {own.var: value for own, value in zip(block.axes, block.values, strict=True)}
        block.axes.append(s.IterVar(domain, var, axis.kind))
        block.values.append(substitute(axis.value, earlier))
        return var

    def _launch(self, name: str, launch: d.Launch, suite: Suite) -> Var:
        """A loop over the rest of the statements, with a variable of its own each time a thread is launched."""
        thread = launch.thread
        if isinstance(thread, Var) and thread not in self.threads:
            raise ValueError(f'{thread} is no thread; make one with {thread} = T.env_thread("threadIdx.x")')
        var = Var(thread.name if isinstance(thread, Var) else name, launch.extent.dtype)
        self.threads[var] = tag = self.threads[thread] if isinstance(thread, Var) else thread
        if isinstance(thread, Var):
            suite.define(thread.name, var)
        self.domains[var] = span = Range.from_min_extent(0, launch.extent)
        suite.statements.wrap_rest(lambda body: s.For(var, span.min, span.extent, s.ForKind.THREAD_BINDING, body, tag))
        return var

    def _buffer(self, spec: d.NewBuffer, name: str, suite: Suite) -> Buffer:
        def symbol(size: Any) -> Any:
            if isinstance(size, str) and size.isidentifier():
                return self._symbol(size, suite)
            if isinstance(size, str):
                return _formula(size, suite, symbol)
            return [symbol(part) for part in size] if isinstance(size, tuple | list) else size

        sizes = {key: symbol(spec.options[key]) for key in ("shape", "strides", "elem_offset")}
        sizes["strides"] = _all_strides(name, sizes["shape"], sizes["strides"], spec.role == "match")
        buffer = decl_buffer(name=name, **{**spec.options, **sizes})
        self.owners.setdefault(buffer.data, buffer)
        return buffer

    def _placed(self, buffer: Buffer, spec: d.NewBuffer, suite: Suite) -> Buffer:
        may_use_a_let = suite.statements.wrappers and any(size.vars for size in buffer.shape)
        if isinstance(spec.source, Var):
            if spec.source not in self.params or spec.source.dtype != "handle" or spec.source in self.buffer_map:
                raise ValueError(f"{spec.source} is not a T.handle parameter that still lacks a buffer")
            self.buffer_map[spec.source] = buffer
        elif spec.source is not None:
            _check_window(buffer, spec.source)
            suite.own_block("T.match_buffer of a region").windows.append(s.MatchBufferRegion(buffer, spec.source))
        elif spec.options["data"] is not None:
            suite.statements.wrap_rest(lambda body: s.DeclBuffer(buffer, body))
        elif spec.role == "scratch" and suite.block and not may_use_a_let:
            suite.block.buffers.append(buffer)
        else:
            suite.statements.wrap_rest(lambda body: s.Allocate(buffer, body))
        return buffer


def _all_strides(name: str, shape: Any, innermost: Any, is_matched: bool) -> list[Any]:
    """Scripts may give only the last strides. The others are the array's own if there is one, and otherwise dense."""
    if not isinstance(innermost, list | None):
        raise TypeError(f"the strides are a list, as in strides=[{innermost}]")
    strides, sizes = list(innermost or ()), decl_buffer(shape).shape
    while 0 < len(strides) < len(sizes):
        inner = len(sizes) - len(strides)
        dense = sizes[inner] * strides[0]
        strides.insert(0, Var(f"{name}_s{inner - 1}", dense.dtype) if is_matched else dense)
    return strides


def _reads_memory(value: Any) -> bool:
    return isinstance(value, BufferRegion) or (isinstance(value, PrimExpr) and not value.is_pure)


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


def _formula(text: str, suite: Suite, declare: Callable[[str], object]) -> Any:
    """TVM prints a size such as `n * 2` as text, if the signature has not named `n` yet."""
    with suppress(DiagnosticError):  # its place would be one within the text
        match parse(Source(text)):
            case [ast.Expr(formula)]:
                for node in ast.walk(formula):
                    names = suite.evaluate.names
                    if isinstance(node, ast.Name) and (node.id not in names or isinstance(names[node.id], TypeVar)):
                        declare(node.id)
                return suite.evaluate(formula)
    raise ValueError(f"a size given as text is a name or a formula, such as n * 2, not {text!r:.60}")
