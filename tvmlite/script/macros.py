"""Macros, whose statements are read anew at each call, and helpers defined in a script, which give a value."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tvmlite.script.capture import definition_of
from tvmlite.script.directives import Decorator, Directive
from tvmlite.script.evaluator import Evaluator, unpacked


@dataclass(frozen=True, eq=False)
class Macro:
    """A hygienic macro sees the names around its definition; any other sees those around its call."""

    node: ast.FunctionDef
    home: Evaluator
    is_hygienic: bool = True
    is_in_function: bool = False

    @property
    def sees_caller(self) -> bool:
        return self.is_in_function or not self.is_hygienic

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """In a class, a macro is a method."""
        return self if instance is None else partial(self, instance)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        if self.is_hygienic and len(body := _without_docstring(self.node)) == 1 and isinstance(body[0], ast.Return):
            return helper(self.node, self.home)(*values, **named)
        return MacroCall(self, values, named)

    def evaluator_for(self, call: MacroCall, caller: Evaluator) -> Evaluator:
        home = replace(self.home, budget=caller.budget)
        if not self.is_hygienic:
            home = replace(home, names=caller.names, is_trusted=home.is_trusted and caller.is_trusted)
        return home.with_arguments(self.node.args, call.values, call.named)


@dataclass(frozen=True, eq=False)
class MacroCall(Directive):
    usage = "macro on a line of its own, or as `x = macro(...)`"
    macro: Macro
    values: tuple[Any, ...]
    named: Mapping[str, Any]


@dataclass(frozen=True)
class MacroDecorator(Decorator):
    """`T.macro` keeps the values that names had at its definition; `T.inline` looks them up at each call."""

    binds_early: bool
    is_hygienic: bool = True

    def __call__(self, func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
        if func is None:
            return replace(self, is_hygienic=hygienic)
        return replace(self, is_hygienic=self.is_hygienic and hygienic).macro(*definition_of(func, "T.macro"))

    def macro(self, node: ast.FunctionDef, evaluate: Evaluator, is_in_function: bool = False) -> Macro:
        if self.binds_early and not is_in_function:
            used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - {node.name}
            evaluate = evaluate.nested({name: evaluate.names[name] for name in used if name in evaluate.names})
        home = evaluate.nested()
        home.names[node.name] = made = Macro(node, home, self.is_hygienic, is_in_function)
        return made


def local_definition(node: ast.FunctionDef, evaluate: Evaluator, is_in_function: bool = False) -> Any:
    """The macro or helper that a `def` in a script stands for."""
    decorators = [evaluate(decorator) for decorator in node.decorator_list]
    if len(decorators) == 1 and isinstance(decorators[0], MacroDecorator):
        return decorators[0].macro(node, evaluate, is_in_function)
    if decorators or not is_helper(node):
        raise ValueError(f"to hold statements, {node.name} needs the one decorator @T.macro or @T.inline")
    return helper(node, evaluate)


def is_helper(node: ast.FunctionDef) -> bool:
    """Whether a function only names some values and returns one."""
    *steps, last = _without_docstring(node)
    return isinstance(last, ast.Return) and all(isinstance(step, ast.Assign) for step in steps)


def helper(node: ast.FunctionDef, evaluate: Evaluator) -> Callable[..., Any]:
    def call(*values: Any, **named: Any) -> Any:
        inner = evaluate.with_arguments(node.args, values, named)
        for step in _without_docstring(node):
            if isinstance(step, ast.Assign):
                assign_names(step, inner)
            elif isinstance(step, ast.Return) and step.value:
                return inner(step.value)
        return None

    return call


def assign_names(node: ast.Assign, evaluate: Evaluator) -> None:
    """An assignment as Python makes it: with no let and no store."""
    value = evaluate(node.value)
    with evaluate.blaming(node):
        for target, item in [pair for side in node.targets for pair in unpacked(side, value)]:
            if not isinstance(target, ast.Name):
                raise ValueError("outside a @T.prim_func or a @T.macro, only a name can be assigned")
            evaluate.names[target.id] = item


def _without_docstring(node: ast.FunctionDef) -> list[ast.stmt]:
    first, *rest = node.body
    return rest if rest and isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant) else node.body


macro = MacroDecorator(binds_early=True)
inline = MacroDecorator(binds_early=False)
