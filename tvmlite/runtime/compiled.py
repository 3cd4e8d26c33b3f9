"""The product of a build, as plain data that can be pickled."""

from __future__ import annotations

from dataclasses import dataclass

from tvmlite.runtime.arguments import Signature
from tvmlite.target import Cpu


@dataclass(frozen=True, eq=False)
class KernelInfo:
    signature: Signature
    symbol: str  # of `i32 symbol(ptr slots)`
    assertions: tuple[str, ...]
    scratch_bytes: int | None


@dataclass(frozen=True, eq=False)
class Compiled:
    cpu: Cpu
    llvm_text: str | None  # an exported library does not carry it
    code: bytes
    imports: tuple[str, ...]  # symbols that the code needs from the run-time support or the process
    kernels: tuple[KernelInfo, ...]

    def source(self) -> str:
        if self.llvm_text is None:
            raise ValueError("a loaded library holds only machine code; use the module that `build` returned")
        return self.llvm_text
