"""From a module to kernels. The signatures take both TVM's old forms and its new ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tvmlite.analysis.memory import touched
from tvmlite.codegen import builder, foreign, machine
from tvmlite.codegen.kernel import emit_kernel, scratch_bytes
from tvmlite.error import BuildError
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import sequence
from tvmlite.ir.traversal import Renewer
from tvmlite.ir.verify import verify
from tvmlite.lowering import passes
from tvmlite.lowering.imports import IMPORTS
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.compiled import Compiled, KernelInfo
from tvmlite.runtime.library import Module
from tvmlite.runtime.native import PARTS
from tvmlite.target import Cpu, Target
from tvmlite.target.options import TargetLike

__all__ = ["build", "compile", "lower"]


def lower(
    mod: Any,
    args: Any = None,
    name: str | None = None,
    binds: None = None,
    *,
    simple_mode: bool = False,
    target: TargetLike = None,
) -> IRModule:
    """The module as it goes to code generation: flat loops, with no blocks. `simple_mode` has no effect."""
    if binds:
        raise TypeError("binds is not supported; to give a buffer strides, declare them with T.match_buffer")
    args, target = _sorted_out(args, target)
    lowered = _lowered(_module_of(mod, args, name), Target(target).cpu)
    with room_to_recurse():  # the passes copy loops and buffers, and each may stand only once in a valid function
        return IRModule({key: func.with_body(Renewer().stmt(func.body)) for key, func in lowered.functions.items()})


def _lowered(module: IRModule, cpu: Cpu) -> IRModule:
    with machine.lock, room_to_recurse():
        for func in module.functions.values():
            verify(func)
        return IRModule({key: passes.lower(inline_calls(module, key), cpu) for key in public_functions(module)})


def build(
    mod: Any, args: Any = None, target: TargetLike = None, target_host: TargetLike = None, *, name: str | None = None
) -> Module:
    """Compile a function, the public functions of a module, or a stage schedule with its `args`, for the CPU.

    `name` renames a function or a stage schedule. The target may also come second.
    """
    args, target = _sorted_out(args, target)
    cpu = Target(target, target_host).cpu
    return Module(compile_lowered(_lowered(_module_of(mod, args, name), cpu), cpu))


def compile(mod: PrimFunc | IRModule, target: TargetLike = None) -> Module:
    """TVM's newer name for `build`."""
    return build(mod, target=target)


def public_functions(module: IRModule) -> list[str]:
    """The keys of the functions that have a global symbol or, if none has, of all."""
    return [key for key, func in module.functions.items() if "global_symbol" in func.attrs] or list(module)


def _sorted_out(args: Any, target: TargetLike) -> tuple[Any, TargetLike]:
    return (None, args) if target is None and isinstance(args, str | Mapping | Target) else (args, target)


def _module_of(mod: Any, args: Any, name: str | None) -> IRModule:
    if hasattr(mod, "to_tir"):
        if args is None:
            raise TypeError("a stage schedule needs its arguments, as in build(s, [A, B, C])")
        (mod,) = mod.to_tir(args).mod.functions.values()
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


def compile_lowered(lowered: IRModule, cpu: Cpu) -> Compiled:
    if not lowered.functions:
        raise BuildError("the module has no function to build")
    module = builder.Module(cpu)
    kernels: dict[str, KernelInfo] = {}
    with machine.lock, room_to_recurse():
        for key, func in lowered.functions.items():
            name, symbol = str(func.attrs.get("global_symbol", key)), f"tvmlite_kernel_{len(kernels)}"
            if name in kernels:
                raise BuildError(
                    f'two functions have the global symbol {name!r}; use func.with_attr("global_symbol", {key!r})'
                )
            module.imports += func.attrs.get(IMPORTS, ())
            assertions = tuple(emit_kernel(module, func, symbol))
            kernels[name] = KernelInfo(_signature(name, func), symbol, assertions, scratch_bytes(func.body))
    text, needed = module.text(), module.externals
    if module.imports:
        text = machine.linked([text, *dict.fromkeys(module.imports)], cpu, [info.symbol for info in kernels.values()])
        needed = machine.undefined_functions(text, cpu)
    if module.imports or module.calls_intrinsics:
        foreign.check_instructions_exist(text, cpu)
    support = {symbol for symbols in PARTS.values() for symbol in symbols if symbol in module.definitions}
    return Compiled(cpu, text, machine.object_code(text, cpu), tuple(sorted(support | needed)), (*kernels.values(),))


def _signature(name: str, func: PrimFunc) -> Signature:
    writes = touched(func.body).writes
    written = [n for n, p in enumerate(func.params) if p in func.buffer_map and func.buffer_map[p].data in writes]
    return Signature(name, replace(func, body=sequence(), attrs={}), frozenset(written))
