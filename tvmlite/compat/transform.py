"""TVM's `transform`: passes that users write, and the `PassContext` that holds the options of a build."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self

from tvmlite import driver
from tvmlite.ir.function import IRModule, PrimFunc, as_module

__all__ = ["Pass", "PassContext", "PassInfo", "Sequential", "module_pass"]

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=())


@dataclass
class PassContext:
    opt_level: int = 2
    required_pass: Sequence[str] | None = None
    disabled_pass: Sequence[str] | None = None
    instruments: Sequence[Any] | None = None
    config: Mapping[str, Any] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.instruments:
            raise ValueError("lowering runs no instruments; print tvmlite.lower(mod) to see what it makes")
        self._for_builds()

    def _for_builds(self) -> driver.BuildDefaults:
        """The two options that have an effect. The others tune passes that only TVM has."""
        options = {key.rpartition(".")[2]: value for key, value in (self.config or {}).items()}
        passes = options.get("add_lower_pass", ())
        if not all(isinstance(entry, tuple | list) and len(entry) == 2 and callable(entry[1]) for entry in passes):
            raise ValueError(f"tir.add_lower_pass lists pairs of a phase and a pass, not {passes!r:.60}")
        in_order = [step for _, step in sorted(passes, key=lambda entry: entry[0])]
        enabled = tuple(step for step in in_order if not isinstance(step, Pass) or self.enables(step))
        return driver.BuildDefaults(bool(options.get("instrument_bound_checkers")), enabled)

    @staticmethod
    def current() -> PassContext:
        return next(reversed(_entered.get()), PassContext())

    def enables(self, step: Pass) -> bool:
        is_wanted = step.info.name in (self.required_pass or ()) or step.info.opt_level <= self.opt_level
        return is_wanted and step.info.name not in (self.disabled_pass or ())

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        driver.defaults.set(self._for_builds())
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])
        driver.defaults.set(self.current()._for_builds())


@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    name: str


@dataclass(frozen=True)
class Pass:
    """Call it on a module to get the transformed module."""

    run: Callable[[IRModule], IRModule]
    info: PassInfo

    def __call__(self, mod: IRModule | PrimFunc) -> IRModule:
        if not isinstance(result := self.run(as_module(mod).clone()), IRModule):
            raise TypeError(f"the pass {self.info.name} must return an IRModule, not {result!r:.60}")
        return result


class Sequential(Pass):
    """Runs in turn the passes that the current `PassContext` enables."""

    def __init__(self, passes: Sequence[Pass] = (), opt_level: int = 0, name: str = "sequential") -> None:
        def run(mod: IRModule) -> IRModule:
            enabled = filter(PassContext.current().enables, passes)
            return reduce(lambda mod, step: step(mod), enabled, mod)

        super().__init__(run, PassInfo(opt_level, name))


def _declare(
    method: str,
    apply: Callable[[Any, IRModule], IRModule],
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Sequence[str] | None = None,
) -> Any:
    """A decorator, with or without arguments, of a function or of a class that has `method`."""
    if pass_func is None:
        return partial(_declare, method, apply, opt_level=opt_level, name=name)
    info = PassInfo(opt_level, name or pass_func.__name__)
    if isinstance(pass_func, type):
        return lambda *args, **options: Pass(partial(apply, getattr(pass_func(*args, **options), method)), info)
    return Pass(partial(apply, pass_func), info)


def _on_module(change: Any, mod: IRModule) -> Any:
    return change(mod, PassContext.current())


def _on_functions(change: Any, mod: IRModule) -> IRModule:
    context = PassContext.current()
    return replace(mod, functions={name: change(func, mod, context) for name, func in mod.functions.items()})


module_pass = partial(_declare, "transform_module", _on_module)
prim_func_pass = partial(_declare, "transform_function", _on_functions)
