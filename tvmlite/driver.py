"""From a module to kernels."""

from __future__ import annotations

from tvmlite.analysis.memory import touched
from tvmlite.codegen import builder, machine
from tvmlite.codegen.kernel import emit_kernel, scratch_bytes
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.stmt import sequence
from tvmlite.ir.verify import verify
from tvmlite.lowering import passes
from tvmlite.lowering.inline_calls import inline_calls
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.library import Compiled, KernelInfo, Module
from tvmlite.runtime.native import PARTS
from tvmlite.target import Cpu, Target

__all__ = ["build", "lower"]


def lower(mod: PrimFunc | IRModule, target: str | Target | None = "llvm") -> IRModule:
    """The module as it goes to code generation: flat loops, with no blocks."""
    module, cpu = as_module(mod), Target(target).cpu
    with room_to_recurse():
        for func in module.functions.values():
            verify(func)
        public = [name for name, func in module.functions.items() if "global_symbol" in func.attrs] or list(module)
        return IRModule({name: passes.lower(inline_calls(module, name), cpu) for name in public})


def build(mod: PrimFunc | IRModule, target: str | Target | None = "llvm") -> Module:
    """Compile a function, or the public functions of a module, for the CPU."""
    return Module(compile_lowered(lower(mod, target), Target(target).cpu))


def compile_lowered(lowered: IRModule, cpu: Cpu) -> Compiled:
    module, kernels = builder.Module(cpu), []
    with room_to_recurse():
        for number, (name, func) in enumerate(lowered.functions.items()):
            written = [
                n
                for n, p in enumerate(func.params)
                if p in func.buffer_map and func.buffer_map[p].data in touched(func.body).writes
            ]
            signature = Signature(
                str(func.attrs.get("global_symbol", name)), func.with_body(sequence()), frozenset(written)
            )
            symbol = f"tvmlite_kernel_{number}"
            kernels.append(
                KernelInfo(signature, symbol, tuple(emit_kernel(module, func, symbol)), scratch_bytes(func.body))
            )
    support = [symbol for symbols in PARTS.values() for symbol in symbols if symbol in module.definitions]
    text = module.text()
    return Compiled(cpu, text, machine.object_code(text, cpu), (*support, *sorted(module.externals)), tuple(kernels))
