"""LLVM itself: optimising IR text and turning it into object code or assembly."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from tvmlite.target import Cpu

_lock = threading.RLock()  # a target machine serves one compilation at a time


@cache
def target_machine(cpu: Cpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu=cpu.name, features=cpu.llvm_features, opt=2, reloc="pic", codemodel="small")


def optimized(text: str, cpu: Cpu, level: int = 2) -> Any:
    """The schedule has done the unrolling. LLVM may still vectorize innermost loops that the schedule left scalar."""
    with _lock:
        machine = target_machine(cpu)
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = cpu.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = True
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return module


def object_code(text: str, cpu: Cpu, level: int = 2) -> bytes:
    with _lock:
        return bytes(target_machine(cpu).emit_object(optimized(text, cpu, level)))


def assembly(text: str, cpu: Cpu) -> str:
    with _lock:
        return str(target_machine(cpu).emit_assembly(optimized(text, cpu)))
