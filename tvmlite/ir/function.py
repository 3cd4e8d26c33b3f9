"""Functions and modules."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any, NoReturn

from tvmlite.error import InvalidIRError
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var, node
from tvmlite.ir.node import Node
from tvmlite.ir.stmt import Stmt


@node
class PrimFunc(Node):
    """A function. `buffer_map` says which of its handle parameters point to which arrays."""

    params: tuple[Var, ...]
    body: Stmt
    buffer_map: Mapping[Var, Buffer] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def buffers(self) -> list[Buffer]:
        """The array parameters, in order."""
        return [self.buffer_map[param] for param in self.params if param in self.buffer_map]

    def with_body(self, body: Stmt) -> PrimFunc:
        return PrimFunc(self.params, body, self.buffer_map, self.attrs)

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> PrimFunc:
        given = {attr_key_or_dict: attr_value} if isinstance(attr_key_or_dict, str) else attr_key_or_dict
        return replace(self, attrs={**self.attrs, **{_attr_name(key): value for key, value in given.items()}})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> PrimFunc:
        return self.with_attr(attr_map)

    def without_attr(self, attr_key: str) -> PrimFunc:
        return replace(self, attrs={key: value for key, value in self.attrs.items() if key != _attr_name(attr_key)})

    def specialize(self, param_map: Mapping[Var, Any]) -> PrimFunc:
        """This function for given values: a number for a scalar parameter or a size, a buffer for an array."""
        from tvmlite.ir.specialize import specialize

        return specialize(self, param_map)

    def __call__(self, *arguments: object) -> NoReturn:
        raise TypeError("a PrimFunc is a program to compile; write kernel = tvmlite.build(func), and call the kernel")


def _attr_name(key: str) -> str:
    return "tir." + key.removeprefix("tirx.") if key.startswith("tirx.") else key


class GlobalVar(str):
    """A function's name in a module. In TVM it is an object with the text as its `name_hint`."""

    @property
    def name_hint(self) -> str:
        return str(self)


@node
class IRModule(Node):
    """Functions by name."""

    functions: dict[str, PrimFunc] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given, self.__dict__["functions"] = self.functions, {}
        if isinstance(given, PrimFunc):
            raise InvalidIRError('a module takes its functions by name, as in IRModule({"main": func})')
        self.update(given or {})

    @staticmethod
    def from_expr(expr: PrimFunc) -> IRModule:
        return IRModule({expr.attrs.get("global_symbol", "main"): expr})

    def __getitem__(self, name: str) -> PrimFunc:
        if name not in self.functions:
            raise KeyError(f"the module has no function {name!r}; it has {', '.join(self.functions) or 'none'}")
        return self.functions[name]

    def __setitem__(self, name: str, func: PrimFunc) -> None:
        if not (isinstance(name, str) and isinstance(func, PrimFunc)):
            raise InvalidIRError(f"a module maps names to PrimFuncs, but {name!r} is a {type(func).__name__}")
        self.functions[GlobalVar(name)] = func

    update_func = __setitem__

    def __delitem__(self, name: str) -> None:
        del self.functions[name]

    def __call__(self, *arguments: object) -> NoReturn:
        raise TypeError("an IRModule is a program to compile; write library = tvmlite.build(mod), and call the library")

    def update(self, other: IRModule | Mapping[str, PrimFunc]) -> None:
        for name, func in dict(other.functions if isinstance(other, IRModule) else other).items():
            self[name] = func

    def clone(self) -> IRModule:
        return replace(self)

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return replace(self, attrs={**self.attrs, attr_key: attr_value})

    def get_global_var(self, name: str) -> GlobalVar:
        self[name]
        return GlobalVar(name)

    def get_global_vars(self) -> list[GlobalVar]:
        return list(map(GlobalVar, self))

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def functions_items(self) -> ItemsView[str, PrimFunc]:
        return self.functions.items()


def as_module(mod: object) -> IRModule:
    """A module as it is, or a lone function as `main`."""
    if isinstance(mod, PrimFunc):
        return IRModule({"main": mod})
    if not isinstance(mod, IRModule):
        raise TypeError(f"expected a PrimFunc or an IRModule, not a {type(mod).__name__}")
    return mod


def function_of(parameters: Iterable[Buffer | Var], body: Stmt) -> PrimFunc:
    named = {Var(p.name, "handle") if isinstance(p, Buffer) else p: p for p in parameters}
    return PrimFunc(tuple(named), body, {param: p for param, p in named.items() if isinstance(p, Buffer)})


def parameters_of(func: PrimFunc) -> list[Buffer | Var]:
    return [func.buffer_map.get(param, param) for param in func.params]


def variable_of(parameter: Buffer | Var) -> Var:
    """The variable that holds a parameter's value, or its address."""
    return parameter.data if isinstance(parameter, Buffer) else parameter
