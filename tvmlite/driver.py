"""From a module to kernels. The signatures take both TVM's old forms and its new ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from tvmlite import cache
from tvmlite.codegen import machine
from tvmlite.compiler import compile_kernels, lower_function
from tvmlite.error import BuildError
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.traversal import Renewer
from tvmlite.ir.verify import verify
from tvmlite.lowering.imports import gather_imports
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.lowering.marks import clear_marks
from tvmlite.lowering.narrow import narrow_offsets
from tvmlite.runtime.compiled import Compiled, Source
from tvmlite.runtime.library import Module
from tvmlite.target import Cpu, Target
from tvmlite.target.options import TargetLike

__all__ = ["build", "compile", "lower"]


class BuildDefaults(NamedTuple):
    """What a surrounding `PassContext` asks of every build."""

    check_bounds: bool = False
    passes: tuple[Callable[[IRModule], IRModule], ...] = ()  # run in order, just before lowering


defaults: ContextVar[BuildDefaults] = ContextVar("build defaults", default=BuildDefaults())  # noqa: B039


def lower(
    mod: Any,
    args: Any = None,
    name: str | None = None,
    binds: Mapping[Any, Any] | None = None,
    *,
    simple_mode: bool = False,
    target: TargetLike = None,
    check_bounds: bool = False,
) -> IRModule:
    """The module as it goes to code generation: flat loops, with no blocks. `simple_mode` has no effect."""
    args, target = _sorted_out(args, target)
    cpu, lowered = Target(target).cpu, IRModule()
    with machine.lock, room_to_recurse():
        for key, source in sources_of(_module_of(mod, args, name, binds), check_bounds).items():
            func = narrow_offsets(clear_marks(lower_function(source.func, cpu, source.check_bounds)))
            # The passes copy loops and buffers, and each may stand only once in a valid function.
            lowered[key] = func.with_body(Renewer().stmt(func.body))
    return lowered


def build(
    mod: Any,
    args: Any = None,
    target: TargetLike = None,
    target_host: TargetLike = None,
    *,
    name: str | None = None,
    binds: Mapping[Any, Any] | None = None,
    check_bounds: bool = False,
) -> Module:
    """Compile a function, the public functions of a module, or a stage schedule with its `args`, for the CPU.

    `name` renames a function or a stage schedule, and `binds` gives the latter's tensors their buffers. The target may
    also come second. With `check_bounds`, an index that is out of range when the kernel runs is an IndexError.
    """
    args, target = _sorted_out(args, target)
    cpu = Target(target, target_host).cpu
    sources = _kernel_sources(_module_of(mod, args, name, binds), check_bounds)
    return Module(cache.remembered(("build", sources, cpu), lambda: compile_kernels(sources, cpu)), sources)


def compile_module(module: IRModule, cpu: Cpu) -> Compiled:
    """Object code for the public functions, which is neither loaded nor kept in the disk cache."""
    return compile_kernels(_kernel_sources(module, False), cpu)


def sources_of(module: IRModule, check_bounds: bool) -> dict[str, Source]:
    """The public functions by key, each complete in itself."""
    for custom_pass in defaults.get().passes:
        module = custom_pass(module)
    sources = {}
    with room_to_recurse():
        for func in module.functions.values():
            verify(func)
        for key in public_functions(module):
            func = gather_imports(inline_calls(module, key))
            name = str(func.attrs.get("global_symbol", key))
            sources[key] = Source(name, func, bool(check_bounds or defaults.get().check_bounds))
    return sources


def _kernel_sources(module: IRModule, check_bounds: bool) -> list[Source]:
    by_name: dict[str, Source] = {}
    for key, source in sources_of(module, check_bounds).items():
        if by_name.setdefault(source.name, source) is not source:
            raise BuildError(
                f'two functions have the global symbol {source.name!r}; use func.with_attr("global_symbol", {key!r})'
            )
    if not by_name:
        raise BuildError("the module has no function to build")
    return list(by_name.values())


def compile(mod: PrimFunc | IRModule, target: TargetLike = None) -> Module:
    """TVM's newer name for `build`."""
    return build(mod, target=target)


def public_functions(module: IRModule) -> list[str]:
    """The keys of the functions that have a global symbol or, if none has, of all."""
    return [key for key, func in module.functions.items() if "global_symbol" in func.attrs] or list(module)


def _sorted_out(args: Any, target: TargetLike) -> tuple[Any, TargetLike]:
    return (None, args) if target is None and isinstance(args, str | Mapping | Target) else (args, target)


def _module_of(mod: Any, args: Any, name: str | None, binds: Mapping[Any, Any] | None) -> IRModule:
    if hasattr(mod, "to_tir"):
        if args is None:
            raise TypeError("a stage schedule needs its arguments, as in build(s, [A, B, C])")
        (mod,) = mod.to_tir(args, binds).mod.functions.values()
    elif binds:
        raise TypeError("binds is for a stage schedule; to give a buffer strides, declare them with T.match_buffer")
    elif isinstance(mod, list | tuple):
        return _merged([as_module(part) for part in mod])
    elif hasattr(mod, "trace"):
        raise TypeError("expected a PrimFunc or an IRModule, not a Schedule; pass sch.mod")
    if isinstance(mod, PrimFunc) and name is not None:
        return IRModule({name: mod.with_attr("global_symbol", name)})
    return as_module(mod)


def _merged(modules: list[IRModule]) -> IRModule:
    functions = {key: func for module in modules for key, func in module.functions.items()}
    if len(functions) < sum(len(module.functions) for module in modules):
        raise BuildError("two of the modules have a function of the same name; give each its own with lower(name=)")
    return IRModule(functions)
