"""Checks on LLVM that the user wrote, so that a mistake in it is a BuildError rather than an abort."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence

from llvmlite import binding as llvm

from tvmlite import limits
from tvmlite.codegen import machine
from tvmlite.codegen.builder import escaped
from tvmlite.error import BuildError
from tvmlite.target import Cpu
from tvmlite.target.cpu import run_with_llvm

_EMIT = """
import resource, sys
from llvmlite import binding as llvm
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters(), llvm.initialize_native_asmparser()
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2], sys.argv[3], reloc="pic")
machine.emit_object(llvm.parse_assembly(sys.stdin.buffer.read().decode()))
"""


def check_intrinsic_call(name: str, result: str, arguments: Sequence[tuple[str, str]]) -> None:
    """Refuse a call that LLVM does not know. Each argument is a type, and a register or a constant."""
    passed = [
        f"{kind} {f'%a{n}' if value.startswith(('%', '@')) else value}" for n, (kind, value) in enumerate(arguments)
    ]
    declared = ", ".join(f"{kind} %a{n}" for n, (kind, _) in enumerate(arguments))
    text = f'define void @caller({declared}) {{\ncall {result} @"{escaped(name)}"({", ".join(passed)})\nret void\n}}'
    try:
        with machine.lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.verify()
    except RuntimeError as error:
        cause = str(error).rpartition("error: ")[2].strip().splitlines()[0]
        types = ", ".join(kind for kind, _ in arguments)
        raise BuildError(f"LLVM has no intrinsic {name!r} from ({types}) to {result}: {cause}") from None


def check_instructions_exist(text: str, cpu: Cpu) -> None:
    """LLVM ends the process on meeting an intrinsic that the CPU lacks, so another process meets it first."""
    try:
        trial = run_with_llvm(
            ["-c", _EMIT, cpu.triple, cpu.name, cpu.llvm_features],
            machine.optimized_text(text, cpu),
            limits.FOREIGN_LLVM_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BuildError(
            f"LLVM took more than the limit of {limits.FOREIGN_LLVM_SECONDS} seconds to choose instructions for "
            f"the CPU {cpu.name}; suspect the program's LLVM intrinsics or imported text"
        ) from None
    if trial.returncode:
        raise BuildError(
            f"the program uses an LLVM intrinsic or an instruction that the CPU {cpu.name} does not have: "
            f"{trial.stderr.strip():.500}"
        )
