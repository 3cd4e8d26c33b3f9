"""`@T.prim_func` and `@I.ir_module` on Python definitions. The function's text is parsed; it never runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from tvmlite.error import DiagnosticError
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.node import room_to_recurse
from tvmlite.script.capture import definition_of, enclosing_class, is_class_body
from tvmlite.script.directives import Decorator, FuncAttrs, plain_attrs
from tvmlite.script.function import flaw_of, parse_function

_MODULE_ATTRS = "__module_attrs__"
_flaws: WeakKeyDictionary[PrimFunc, DiagnosticError] = WeakKeyDictionary()  # for the class's decorator to judge


@dataclass(frozen=True)
class FunctionDecorator(Decorator):
    """Turns a Python function into a PrimFunc. A private one has no `global_symbol`."""

    private: bool = False
    checks: bool = True

    def __call__(
        self,
        func: Callable[..., Any] | None = None,
        private: bool = False,
        check_well_formed: bool = True,
        s_tir: bool = True,
    ) -> Any:
        if func is None:
            return FunctionDecorator(private, check_well_formed)
        node, evaluate = definition_of(func, "T.prim_func")
        with room_to_recurse():
            result = parse_function(node, evaluate, self.private or private)
        if self.checks and check_well_formed and (flaw := flaw_of(result, node, evaluate)):
            if enclosing_class(func) is None:
                raise flaw
            _flaws[result] = flaw
        return result


@dataclass(frozen=True)
class ModuleDecorator(Decorator):
    """Turns a class of PrimFuncs into an IRModule."""

    checks: bool = True

    def __call__(self, mod: type | None = None, check_well_formed: bool = True, s_tir: bool = True) -> Any:
        if mod is None:
            return ModuleDecorator(check_well_formed)
        if not isinstance(mod, type):
            raise TypeError(f"I.ir_module decorates a class, not a {type(mod).__name__}")
        functions = {name: member for name, member in vars(mod).items() if isinstance(member, PrimFunc)}
        for func in functions.values():
            if self.checks and check_well_formed and func in _flaws:
                raise _flaws[func]
        if not functions and any(map(inspect.isfunction, vars(mod).values())):
            raise TypeError(f"the functions of {mod.__name__} need the decorator @T.prim_func")
        return IRModule(functions, vars(mod).get(_MODULE_ATTRS, {}))


def module_attrs(attrs: Mapping[str, Any]) -> FuncAttrs:
    """The attributes of the module whose class this call stands in."""
    made, frame = FuncAttrs(plain_attrs(attrs)), inspect.currentframe()
    if frame and frame.f_back and is_class_body(frame.f_back):
        frame.f_back.f_locals.setdefault(_MODULE_ATTRS, {}).update(made.attrs)
    return made


prim_func = FunctionDecorator()
ir_module = ModuleDecorator()
