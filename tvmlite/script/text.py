"""Parsing a script given as text. The text is data: nothing in it runs, and its imports import nothing."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.script import directives, ir, tir
from tvmlite.script.decorators import FunctionDecorator, ModuleDecorator, ir_module
from tvmlite.script.evaluator import SAFE_BUILTINS, Budget, Evaluator, unpacked
from tvmlite.script.parser import parse_function
from tvmlite.script.syntax import Source, parse

_NAMESPACES = {"tir": tir, "tirx": tir, "s_tir": tir, "ir": ir}
_PACKAGE = SimpleNamespace(script=SimpleNamespace(ir_module=ir_module, **_NAMESPACES))
_NAMES = {"T": tir, "Ts": tir, "I": ir, "ir_module": ir_module, "tvm": _PACKAGE, "tvmlite": _PACKAGE, **_NAMESPACES}


def from_source(
    text: str, extra_vars: Mapping[str, Any] | None = None, *, filename: str = "<str>", check_well_formed: bool = True
) -> Any:
    """The last function or module that `text` defines."""
    if not isinstance(text, str):
        raise TypeError(f"from_source takes text, not {type(text).__name__}")
    source = Source(text, filename)
    names = ChainMap({}, dict(extra_vars or {}), _NAMES, SAFE_BUILTINS)
    with room_to_recurse():
        found, _ = _definitions(parse(source), Evaluator(source, names, is_trusted=False, budget=Budget()))
    if not found:
        raise source.error("there is no @T.prim_func function or @I.ir_module class here", 1, 0)
    return next(reversed(found.values()))


def _definitions(nodes: Sequence[ast.stmt], evaluate: Evaluator) -> tuple[dict[str, Any], dict[str, Any]]:
    """The functions and modules that the statements of a file or class define, and the attributes they set."""
    found: dict[str, PrimFunc | IRModule] = {}
    attrs: dict[str, Any] = {}
    for node in nodes:
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                found.pop(node.name, None)
                found[node.name] = _definition(node, evaluate)
            case ast.Import():
                evaluate.names.update({a.asname: _NAMES[a.name] for a in node.names if a.asname and a.name in _NAMES})
            case ast.Assign():
                _assign(node, evaluate)
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                pass
            case ast.Expr() if isinstance(value := evaluate(node.value), directives.FuncAttrs):
                attrs.update(value.attrs)
            case _:
                raise evaluate.source.error_at(
                    node, "outside a function, a script holds only imports, constants and definitions"
                )
    return found, attrs


def _definition(node: ast.FunctionDef | ast.ClassDef, evaluate: Evaluator) -> PrimFunc | IRModule:
    decorator = evaluate(node.decorator_list[0]) if len(node.decorator_list) == 1 else None
    if isinstance(node, ast.FunctionDef) and isinstance(decorator, FunctionDecorator):
        return parse_function(node, evaluate, decorator.private)
    if isinstance(node, ast.ClassDef) and isinstance(decorator, ModuleDecorator):
        functions, attrs = _definitions(node.body, evaluate.nested())
        if all(isinstance(member, PrimFunc) for member in functions.values()):
            return IRModule(functions, attrs)
    raise evaluate.source.error_at(
        node, "a function needs the one decorator @T.prim_func, and a class of them @I.ir_module"
    )


def _assign(node: ast.Assign, evaluate: Evaluator) -> None:
    value = evaluate(node.value)
    try:
        pairs = [pair for target in node.targets for pair in unpacked(target, value)]
    except ValueError as error:
        raise evaluate.source.error_at(node, str(error)) from None
    for target, item in pairs:
        if not isinstance(target, ast.Name):
            raise evaluate.source.error_at(target, "outside a function, only a name can be assigned")
        evaluate.names[target.id] = item
