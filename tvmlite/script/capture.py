"""Finding the text of a decorated Python function, and the names that it can see."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from tvmlite.error import DiagnosticError
from tvmlite.script.budget import Budget
from tvmlite.script.calls import ModuleName
from tvmlite.script.evaluator import Evaluator
from tvmlite.script.statements import serial
from tvmlite.script.syntax import Source, parse


def definition_of(func: Any, decorator: str) -> tuple[ast.FunctionDef, Evaluator]:
    """A Python function's syntax tree, and an evaluator that sees what the function could."""
    if not inspect.isfunction(func):
        raise TypeError(f"{decorator} decorates a function, not a {type(func).__name__}")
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
    # A name used only in the signature is not in the closure, so look in the enclosing frames too.
    enclosing = [dict(frame.f_locals) for frame in _enclosing_frames(code) if frame.f_locals is not func.__globals__]
    scopes = [_own_module(func), _closure(func), *enclosing, func.__globals__, {"range": serial}, vars(builtins)]
    return node, Evaluator(source, ChainMap(*scopes), is_trusted=True, budget=Budget())


def enclosing_class(func: Any) -> CodeType | None:
    """The body of the class that is defining `func` right now."""
    frame = next(_enclosing_frames(func.__code__), None)
    return frame.f_code if frame and is_class_body(frame) else None


def is_class_body(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & inspect.CO_OPTIMIZED and "__qualname__" in frame.f_locals


def _own_module(func: Any) -> dict[str, Any]:
    """The class does not exist yet, but its functions may already call each other through its name."""
    if (body := enclosing_class(func)) is None:
        return {}
    return {body.co_name: ModuleName({part.co_name for part in _defined_in(body)})}


def _closure(func: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(func.__code__.co_freevars, func.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _defined_in(code: CodeType) -> Iterator[CodeType]:
    """Python puts a scope of its own around `def f[n](...)`, which has ended by the time that `f` is decorated."""
    for part in code.co_consts:
        if isinstance(part, CodeType):
            yield from _defined_in(part) if part.co_name.startswith("<generic parameters") else [part]


def _enclosing_frames(inner: CodeType) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if any(part is inner for part in _defined_in(frame.f_code)):
            yield frame
            inner = frame.f_code
        frame = frame.f_back
