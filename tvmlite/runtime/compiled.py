"""The product of a build, as plain data that can be pickled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tvmlite.ir.function import PrimFunc
from tvmlite.runtime.arguments import Signature
from tvmlite.target import Cpu


@dataclass(frozen=True, eq=False)
class Source:
    """What a kernel is made from."""

    name: str
    func: PrimFunc  # with its calls inlined and its imports gathered
    check_bounds: bool = False


@dataclass(frozen=True, eq=False)
class PieceInfo:
    parameters: tuple[str, ...]  # as its assertions name them
    assertions: tuple[str, ...]
    scratch_bytes: int | None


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
    pieces: Mapping[str, PieceInfo] = field(default_factory=dict)  # that the kernels call, by symbol
    borrowed: tuple[str, ...] = ()  # the pieces that they call in another library

    def source(self) -> str:
        if self.llvm_text is None:
            raise ValueError("a loaded library holds only machine code; use the module that `build` returned")
        return self.llvm_text
