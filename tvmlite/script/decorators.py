"""`@T.prim_func` and `@I.ir_module` on Python definitions. The function's text is parsed; it never runs."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Callable
from types import FrameType
from typing import Any

from tvmlite.error import DiagnosticError
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.script.evaluator import SAFE_BUILTINS, Budget, Evaluator
from tvmlite.script.parser import parse_function
from tvmlite.script.syntax import Source, parse


class FunctionDecorator:
    """Turns a Python function into a PrimFunc. A private one has no `global_symbol`."""

    def __init__(self, private: bool = False) -> None:
        self.private = private

    def __call__(
        self,
        func: Callable[..., Any] | None = None,
        private: bool = False,
        check_well_formed: bool = True,
        s_tir: bool = True,
    ) -> Any:
        if func is None:
            return FunctionDecorator(private)
        if not inspect.isfunction(func):
            raise TypeError(f"T.prim_func decorates a function, not a {type(func).__name__}")
        node, evaluate = definition_of(func, inspect.currentframe())
        with room_to_recurse():
            return parse_function(node, evaluate, self.private or private)


def definition_of(func: Any, frame: FrameType | None) -> tuple[ast.FunctionDef, Evaluator]:
    """A Python function's syntax tree, and an evaluator that sees what the function could."""
    code = func.__code__
    try:
        lines, first_line = inspect.getsourcelines(func)
    except OSError:
        message = f"Python kept no source text for {func.__name__}; put it in a file, or use tvmlite.script.from_source"
        raise DiagnosticError(message, code.co_filename, code.co_firstlineno) from None
    source = Source("".join(lines), code.co_filename, first_line)
    node = parse(source)[0]
    if not isinstance(node, ast.FunctionDef):
        raise source.error_at(node, "expected a function defined with `def`")
    names = ChainMap({}, *_enclosing_locals(func, frame), func.__globals__, SAFE_BUILTINS, vars(builtins))
    return node, Evaluator(source, names, is_trusted=True, budget=Budget())


def _enclosing_locals(func: Any, frame: FrameType | None) -> list[dict[str, Any]]:
    """A name used only in the signature is not in the closure, so look in the frames that enclose the definition."""
    closure = {}
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    scopes, inner = [closure], func.__code__
    while frame is not None:
        if any(constant is inner for constant in frame.f_code.co_consts):
            scopes.append(dict(frame.f_locals))
            inner = frame.f_code
        frame = frame.f_back
    return scopes


class ModuleDecorator:
    """Turns a class of PrimFuncs into an IRModule."""

    def __call__(self, mod: type | None = None, check_well_formed: bool = True, s_tir: bool = True) -> Any:
        if mod is None:
            return self
        if not isinstance(mod, type):
            raise TypeError(f"I.ir_module decorates a class, not a {type(mod).__name__}")
        return IRModule({name: member for name, member in vars(mod).items() if isinstance(member, PrimFunc)})


prim_func = FunctionDecorator()
ir_module = ModuleDecorator()
