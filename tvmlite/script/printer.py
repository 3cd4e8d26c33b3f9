"""IR as TVMScript in the classic dialect: valid Python that parses back to the same IR."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import Node, room_to_recurse
from tvmlite.ir.traversal import layout_expressions, ordered_vars, walk
from tvmlite.ir.verify import size_vars
from tvmlite.script.axis import LETTERS
from tvmlite.script.expr_printer import ExprPrinter, identifier, quoted, tuple_text
from tvmlite.script.function import needs_root_block
from tvmlite.script.values import VALUES

_LOOPS = {
    s.ForKind.SERIAL: "serial",
    s.ForKind.PARALLEL: "parallel",
    s.ForKind.VECTORIZED: "vectorized",
    s.ForKind.UNROLLED: "unroll",
    s.ForKind.THREAD_BINDING: "thread_binding",
}
_REMAP_LETTERS = {kind: letter for letter, kind in LETTERS.items()}


class Line(NamedTuple):
    text: str
    uids: tuple[object, ...]  # of the statements that start on this line


def to_lines(node: Node) -> list[Line]:
    printer = _Printer()
    with room_to_recurse():
        printer.node(node)
    return printer.lines


def to_script(node: Node) -> str:
    return "\n".join(line.text for line in to_lines(node))


class _Printer(ExprPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.indent = 0
        self.free: list[Var] | None = None  # in a function, what it uses and never declares
        self.loop_ranges: dict[PrimExpr, Range] = {}

    def line(self, text: str, *starts: s.Stmt) -> None:
        self.lines.append(Line("    " * self.indent + text if text else "", tuple([stmt.uid for stmt in starts])))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Indents after its first line, and frees the names declared inside."""
        count, indent = len(self.taken), self.indent
        yield
        self.indent = indent
        while len(self.taken) > count:
            self.taken.popitem()

    def header(self, text: str, *starts: s.Stmt) -> None:
        self.line(f"{text}:", *starts)
        self.indent += 1

    def node(self, node: Node) -> None:
        match node:
            case IRModule():
                self.module(node)
            case PrimFunc():
                self.function(node, str(node.attrs.get("global_symbol", "main")))
            case s.Block():
                self.block(node, None)
            case s.Stmt():
                self.stmt(node)
            case PrimExpr():
                self.line(self.expr(node))
            case Buffer():
                self.line(self.name(node))
            case BufferRegion():
                self.line(self.region(node))
            case Range():
                self.line(f"T.Range({self.bounds(node)})")
            case s.IterVar():
                self.line(self.name(node.var))
            case s.MatchBufferRegion():
                self.window(node)
            case _:
                self.line(object.__repr__(node))

    def module(self, mod: IRModule) -> None:
        self.line("@I.ir_module")
        self.header("class Module")
        if mod.attrs or not mod.functions:
            self.line(f"I.module_attrs({self.value(mod.attrs)})")
        with self.scope():
            self.function_names = {name: self.unused_name(name) for name in mod.functions}
        for n, (name, func) in enumerate(mod.functions.items()):
            if n:
                self.line("")
            self.names = {}
            self.function(func, self.function_names[name])

    def function(self, func: PrimFunc, name: str) -> None:
        name, attrs = identifier(name), dict(func.attrs)
        options = ["private=True"] * ("global_symbol" not in attrs)
        first = len(self.lines)
        self.line("")  # the decorator, once the body is known
        if attrs.get("global_symbol") == name:
            del attrs["global_symbol"]
        with self.scope():
            inline = {p: b for p, b in func.buffer_map.items() if not ordered_vars(*layout_expressions(b))}
            self.header(f"def {name}({', '.join(self.parameter(param, inline.get(param)) for param in func.params)})")
            matched = [(p, func.buffer_map[p]) for p in func.params if p in func.buffer_map and p not in inline]
            self.free, self.reserved = [], set()
            self.symbols([*_layout_vars([buffer for _, buffer in matched]), *_shared_by_windows(func.body)])
            for param, buffer in matched:
                self.line(f"{self.declare(buffer)} = T.match_buffer({self.name(param)}, {self.layout(buffer)})")
            if attrs:
                self.line(f"T.func_attr({self.value(attrs)})")
                self.lines.insert(first + 2, self.lines.pop())
            if isinstance(func.body, s.BlockRealize) and _is_implicit_root(func.body):
                self.line('# with T.block("root"):', func.body.block)
                self.allocations(func.body.block)
                self.stmt(func.body.block.body)
            else:
                self.stmt(func.body)
            for var in self.free:
                self.line(f"{self.name(var)} = {_new_variable(var)}")
                self.lines.insert(first + 2, self.lines.pop())
        sizes = _layout_vars([buffer for _, buffer in matched])
        if self.free or not {*sizes} <= {*func.params, *size_vars(func)}:
            options.append("check_well_formed=False")
        decorator = f"@T.prim_func({', '.join(options)})" if options else "@T.prim_func"
        self.lines[first] = Line("    " * self.indent + decorator, ())

    def name(self, item: PrimExpr | Buffer) -> str:
        if isinstance(item, Var) and item not in self.names and self.free is not None:
            self.free.append(item)
            self.reserved.add(self.declare(item))
        return super().name(item)

    def parameter(self, param: Var, buffer: Buffer | None) -> str:
        if buffer:
            return f"{self.declare(buffer)}: T.Buffer({self.layout(buffer)})"
        return f"{self.declare(param)}: {_new_variable(param).removesuffix('()')}"

    def symbols(self, variables: list[Var]) -> None:
        for var in variables:
            if self.names.get(var) not in self.taken:
                self.line(f"{self.declare(var)} = {_new_variable(var)}")

    def layout(self, buffer: Buffer) -> str:
        implied_offset = ops.const(0, buffer.shape[0].dtype if buffer.shape else "int32")
        options = {
            "strides": buffer.strides and tuple_text(map(self.expr, buffer.strides)),
            "elem_offset": (buffer.elem_offset is not implied_offset or buffer.offset_factor != 1)
            and self.expr(buffer.elem_offset),
            "scope": buffer.storage_scope != "global" and quoted(buffer.storage_scope),
            "align": buffer.data_alignment != 64 and buffer.data_alignment,
            "offset_factor": buffer.offset_factor != 1 and buffer.offset_factor,
            "axis_separators": list(buffer.axis_separators),
        }
        keywords = "".join(f", {key}={text}" for key, text in options.items() if text)
        return f'{tuple_text(map(self.expr, buffer.shape))}, "{buffer.dtype}"{keywords}'

    def allocations(self, block: s.Block) -> None:
        for buffer in block.alloc_buffers:
            self.line(f"{self.declare(buffer)} = T.alloc_buffer({self.layout(buffer)})")

    def window(self, window: s.MatchBufferRegion) -> None:
        self.symbols(_layout_vars([window.buffer]))
        source, layout = self.region(window.source), self.layout(window.buffer)
        self.line(f"{self.declare(window.buffer)} = T.match_buffer({source}, {layout})")

    def stmt(self, stmt: s.Stmt, is_last: bool = True) -> None:
        """A let that is last in its suite needs no `with`: its scope ends where the suite does."""
        match stmt:
            case s.SeqStmt():
                for n, part in enumerate(stmt.seq, 1):
                    self.stmt(part, is_last and n == len(stmt.seq))
            case s.Evaluate(value=Call(op="call_function")):
                self.line(self.expr(stmt.value), stmt)
            case s.BufferStore():
                self.line(f"{self.expr(stmt.target)} = {self.expr(stmt.value)}", stmt)
            case s.Evaluate():
                self.line(f"T.evaluate({self.expr(stmt.value)})", stmt)
            case s.AssertStmt():
                self.line(f"assert {self.expr(stmt.condition)}, {quoted(stmt.message)}", stmt)
            case s.For():
                self.loop(stmt)
            case s.BlockRealize():
                self.block(stmt.block, stmt)
            case s.IfThenElse():
                self.branches(stmt)
            case s.While():
                self.suite(f"while {self.expr(stmt.condition)}", stmt.body, stmt)
            case s.AttrStmt():
                self.suite(
                    f"with T.attr({self.value(stmt.node)}, {quoted(stmt.attr_key)}, {self.expr(stmt.value)})",
                    stmt.body,
                    stmt,
                )
            case s.LetStmt() | s.Allocate() | s.DeclBuffer():
                self.declaration(stmt, is_last)

    def suite(self, header: str, body: s.Stmt, *starts: s.Stmt) -> None:
        with self.scope():
            self.header(header, *starts)
            self.stmt(body)

    def branches(self, stmt: s.IfThenElse) -> None:
        self.suite(f"if {self.expr(stmt.condition)}", stmt.then_case, stmt)
        while isinstance(stmt.else_case, s.IfThenElse):
            stmt = stmt.else_case
            self.suite(f"elif {self.expr(stmt.condition)}", stmt.then_case, stmt)
        if stmt.else_case is not None:
            self.suite("else", stmt.else_case, stmt)

    def declaration(self, stmt: s.LetStmt | s.Allocate | s.DeclBuffer, is_last: bool) -> None:
        with self.scope():
            if isinstance(stmt, s.LetStmt):
                value, name = self.expr(stmt.value), self.declare(stmt.var)
                is_typed = stmt.var.dtype in VALUES
                plain = f"{name}: T.{stmt.var.dtype} = {value}" if is_typed else f"{name} = T.bind({value})"
                value = f"T.LetStmt({value})"
            else:
                data = f", data={self.name(stmt.buffer.data)}" if isinstance(stmt, s.DeclBuffer) else ""
                value, name = f"T.decl_buffer({self.layout(stmt.buffer)}{data})", self.declare(stmt.buffer)
                plain = f"{name} = {value}"
            if is_last:
                self.line(plain, stmt)
            else:
                self.header(f"with {value} as {name}", stmt)
            self.stmt(stmt.body)

    def loop(self, loop: s.For) -> None:
        grid, body = [loop], loop.body
        while (
            _is_plain(loop)
            and isinstance(body, s.For)
            and _is_plain(body)
            and body.extent.vars.isdisjoint(g.loop_var for g in grid)
        ):
            grid, body = [*grid, body], body.body
        bounds = self.expr(loop.extent) if ops.as_int(loop.min) == 0 else self.bounds(loop.range)
        if len(grid) > 1:
            iterable = f"T.grid({self.exprs(g.extent for g in grid)})"
        elif loop.kind == s.ForKind.SERIAL and not loop.annotations:
            iterable = f"range({bounds})"
        else:
            thread = f", thread={quoted(loop.thread_binding)}" if loop.thread_binding is not None else ""
            annotations = f", annotations={self.value(loop.annotations)}" if loop.annotations else ""
            iterable = f"T.{_LOOPS[loop.kind]}({bounds}{thread}{annotations})"
        self.loop_ranges.update({g.loop_var: g.range for g in grid})
        with self.scope():
            self.header(f"for {', '.join([self.declare(g.loop_var) for g in grid])} in {iterable}", *grid)
            self.stmt(body)

    def block(self, block: s.Block, realize: s.BlockRealize | None) -> None:
        with self.scope():
            self.header(f"with T.block({quoted(block.name_hint)})", block)
            values = realize.iter_values if realize else [axis.var for axis in block.iter_vars]
            for can_remap, group in itertools.groupby(zip(block.iter_vars, values, strict=True), key=self.can_remap):
                self.axes(list(group), can_remap)
            if realize and ops.as_int(realize.predicate) != 1:
                self.line(f"T.where({self.expr(realize.predicate)})")
            self.line(f"T.reads({', '.join(map(self.region, block.reads))})")
            self.line(f"T.writes({', '.join(map(self.region, block.writes))})")
            if block.annotations:
                self.line(f"T.block_attr({self.value(block.annotations)})")
            self.allocations(block)
            for window in block.match_buffers:
                self.window(window)
            if block.init is not None:
                self.suite("with T.init()", block.init)
            self.stmt(block.body)

    def can_remap(self, binding: tuple[s.IterVar, PrimExpr]) -> bool:
        axis, loop = binding[0], self.loop_ranges.get(binding[1])
        return (
            axis.iter_type in _REMAP_LETTERS
            and loop is not None
            and loop.min is axis.dom.min
            and loop.extent is axis.dom.extent
        )

    def axes(self, bindings: list[tuple[s.IterVar, PrimExpr]], can_remap: bool) -> None:
        if can_remap and len(bindings) > 1:
            kinds = "".join(_REMAP_LETTERS[axis.iter_type] for axis, _ in bindings)
            names = ", ".join([self.declare(axis.var) for axis, _ in bindings])
            self.line(f'{names} = T.axis.remap("{kinds}", [{self.exprs(value for _, value in bindings)}])')
            return
        for axis, value in bindings:
            domain = self.expr(axis.dom.extent) if ops.as_int(axis.dom.min) == 0 else f"({self.bounds(axis.dom)})"
            self.line(f"{self.declare(axis.var)} = T.axis.{axis.iter_type.name.lower()}({domain}, {self.expr(value)})")


def _layout_vars(buffers: list[Buffer]) -> list[Var]:
    return ordered_vars(*[expr for buffer in buffers for expr in layout_expressions(buffer)])


def _shared_by_windows(body: s.Stmt) -> list[Var]:
    """The symbols that several windows bind, and so that no one block can declare."""
    uses: Counter[Var] = Counter()
    declared: set[Var] = set()
    for part in walk(body):
        match part:
            case s.Block():
                uses.update(_layout_vars([window.buffer for window in part.match_buffers]))
                declared.update(axis.var for axis in part.iter_vars)
            case s.For(loop_var=var) | s.LetStmt(var=var):
                declared.add(var)
    return [var for var, count in uses.items() if count > 1 and var not in declared]


def _new_variable(var: Var) -> str:
    return f"T.{var.dtype}()" if var.dtype in VALUES else f'T.var("{var.dtype}")'


def _is_plain(loop: s.For) -> bool:
    return loop.kind == s.ForKind.SERIAL and not loop.annotations and ops.as_int(loop.min) == 0


def _is_implicit_root(realize: s.BlockRealize) -> bool:
    """Whether the parser would put this very block back if it were left out."""
    block = realize.block
    has_more = block.iter_vars or block.reads or block.writes or block.match_buffers or block.annotations or block.init
    is_bare = block.name_hint == "root" and not has_more and ops.as_int(realize.predicate) == 1
    return is_bare and (bool(block.alloc_buffers) or needs_root_block(block.body))
