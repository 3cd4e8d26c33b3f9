"""Parsing a script given as text. The text is data: nothing in it runs, and its imports import nothing.

Code around the definitions is skipped. A name that such code might have set is an error to use.
"""

from __future__ import annotations

import ast
import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from tvmlite.error import DiagnosticError
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.script import ir, relax, tir
from tvmlite.script.budget import Budget
from tvmlite.script.calls import ModuleName
from tvmlite.script.decorators import FunctionDecorator, ModuleDecorator, ir_module, prim_func
from tvmlite.script.directives import FuncAttrs
from tvmlite.script.evaluator import SAFE_BUILTINS, Evaluator, Unavailable
from tvmlite.script.function import flaw_of, parse_function
from tvmlite.script.macros import MacroDecorator, assign_names, is_helper, local_definition
from tvmlite.script.syntax import Source, parse_file

_NAMESPACES = {"tir": tir, "tirx": tir, "s_tir": tir, "ir": ir, "relax": relax, "ir_module": ir_module}
_SCRIPT = SimpleNamespace(**_NAMESPACES)
_PACKAGE = SimpleNamespace(script=_SCRIPT, tir=tir, tirx=tir)
_MATH = ("ceil", "e", "exp", "floor", "inf", "log", "log2", "pi", "sqrt")
_IMPORTABLE = {
    **_NAMESPACES,
    **{"tvm": _PACKAGE, "tvmlite": _PACKAGE, "script": _SCRIPT, "prim_func": prim_func},
    "TypeVar": lambda name: TypeVar(str(name)),
    "math": SimpleNamespace(**{name: getattr(math, name) for name in _MATH}),
}
_NAMES = {**_IMPORTABLE, "T": tir, "Ts": tir, "I": ir, "R": relax, "Module": ModuleName()}
_DECORATOR_NAMES = {"T", "Ts", "I", "R", "prim_func", "ir_module", "macro", "inline"}


def from_source(
    text: str,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
    s_tir: bool = True,
    *,
    filename: str = "<str>",
) -> Any:
    """The last function or module that `text` defines."""
    if not isinstance(text, str):
        raise TypeError(f"from_source takes text, not {type(text).__name__}")
    given = {
        name: _IMPORTABLE.get(value.__name__, value) if isinstance(value, ModuleType) else value
        for name, value in (extra_vars or {}).items()
    }
    source = Source(text, filename)
    evaluate = Evaluator(source, ChainMap({}, given, _NAMES, SAFE_BUILTINS), is_trusted=False, budget=Budget())
    nodes, reader = parse_file(source), _Reader(evaluate, check_well_formed)
    with room_to_recurse():
        reader.read(nodes)
    if reader.found:
        return next(reversed(reader.found.values()))
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            wanted = "@T.prim_func" if isinstance(node, ast.FunctionDef) else "@I.ir_module"
            raise source.error_at(node, f"no function or module is defined at the top level; is {wanted} missing?")
    raise source.error("there is no @T.prim_func function or @I.ir_module class at the top level", 1, 0)


@dataclass
class _Reader:
    """Reads the statements of a file, or of a module's class."""

    evaluate: Evaluator
    checks: bool
    is_module: bool = False
    found: dict[str, Any] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    shared_names: set[str] = field(default_factory=set)  # that skipped functions may change whenever they are called

    def read(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            with self.evaluate.blaming(node):
                self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        names = self.evaluate.names
        match node:
            case ast.FunctionDef() | ast.ClassDef() if any(map(self.is_ours, node.decorator_list)):
                names[node.name] = made = self.definition(node)
                self.found.pop(node.name, None)
                if isinstance(made, PrimFunc | IRModule):
                    self.found[node.name] = made
            case ast.FunctionDef() if not node.decorator_list and is_helper(node):
                names[node.name] = local_definition(node, self.evaluate)
            case ast.Import() | ast.ImportFrom():
                self.imports(node)
            case ast.AnnAssign(value=ast.expr() as value):
                self.statement(ast.copy_location(ast.Assign([node.target], value), node))
            case ast.Assign():
                try:
                    assign_names(node, self.evaluate)
                except DiagnosticError as error:
                    self.skip(node, error.message)
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                pass
            case ast.Expr() if self.is_module and isinstance(made := self.evaluate(node.value), FuncAttrs):
                self.attrs.update(made.attrs)
            case _ if self.is_module:
                raise ValueError("a module holds constants, macros, and functions with the decorator @T.prim_func")
            case _:
                self.skip(node, "text is read as data, and that code is not run")

    def is_ours(self, decorator: ast.expr) -> bool:
        """Whether a decorator is TVMScript's, or looks meant to be."""
        for part in ast.walk(decorator.func if isinstance(decorator, ast.Call) else decorator):
            word = part.id if isinstance(part, ast.Name) else getattr(part, "attr", None)
            value = self.evaluate.names.get(part.id) if isinstance(part, ast.Name) else None
            if word in _DECORATOR_NAMES or isinstance(value, ModuleType | FunctionDecorator | ModuleDecorator):
                return True
        return False

    def definition(self, node: ast.FunctionDef | ast.ClassDef) -> Any:
        decorator = self.evaluate(node.decorator_list[0]) if len(node.decorator_list) == 1 else None
        if isinstance(node, ast.FunctionDef) and isinstance(decorator, MacroDecorator):
            return decorator.macro(node, self.evaluate)
        if isinstance(node, ast.FunctionDef) and isinstance(decorator, FunctionDecorator):
            func = parse_function(node, self.evaluate, decorator.private)
            if self.checks and decorator.checks and (flaw := flaw_of(func, node, self.evaluate)):
                raise flaw
            return func
        if isinstance(node, ast.ClassDef) and isinstance(decorator, ModuleDecorator) and not self.is_module:
            own_name = ModuleName({part.name for part in node.body if isinstance(part, ast.FunctionDef)})
            members = _Reader(self.evaluate.nested({node.name: own_name}), self.checks and decorator.checks, True)
            members.read(node.body)
            return IRModule(members.found, members.attrs)
        raise ValueError("a function needs the one decorator @T.prim_func, and a class of them @I.ir_module")

    def imports(self, node: ast.Import | ast.ImportFrom) -> None:
        names = self.evaluate.names
        for alias in node.names:
            path = alias.name.split(".")
            name, wanted = (alias.asname, path[-1]) if alias.asname else (path[0], path[0])
            if getattr(node, "module", None) == "math" and wanted in _MATH:
                names[name] = getattr(math, wanted)
            elif wanted in _IMPORTABLE:
                names[name] = _IMPORTABLE[wanted]
            elif name in names.maps[0] or name not in names.parents or name in SAFE_BUILTINS:
                names[name] = Unavailable(f"{name} is imported, and text imports nothing; write its value here")

    def skip(self, node: ast.stmt, reason: str) -> None:
        """Forget whatever `node` might have assigned or changed, had it run."""
        names, changed = self.evaluate.names, set(self.shared_names)
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for part in ast.walk(node):
            match part:
                case ast.Global():
                    self.shared_names.update(part.names)
                case ast.Name() if isinstance(names.get(part.id), list | dict):
                    (self.shared_names if is_function else changed).add(part.id)
                case ast.Name(ctx=ast.Store() | ast.Del()) if not is_function:
                    changed.add(part.id)
                case ast.FunctionDef() | ast.ClassDef() if part is node or not is_function:
                    changed.add(part.name)
        self.evaluate.budget.spend(len(self.shared_names))
        for name in changed:
            names[name] = Unavailable(f"{name} may be set on line {node.lineno}, which was skipped: {reason:.300}")
