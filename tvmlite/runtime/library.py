"""What `build` returns: a module of kernels that are called on arrays."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

from tvmlite.codegen import machine
from tvmlite.codegen.statements import FIRST_ASSERTION, OUT_OF_MEMORY
from tvmlite.error import TVMError
from tvmlite.runtime import jit
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.fast_call import UNUSUAL, fast_caller
from tvmlite.target import Cpu

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)


@dataclass(frozen=True, eq=False)
class KernelInfo:
    signature: Signature
    symbol: str  # of `i32 symbol(ptr slots)`
    assertions: tuple[str, ...]
    scratch_bytes: int | None


@dataclass(frozen=True, eq=False)
class Compiled:
    """All that a module is made from. It can be pickled."""

    cpu: Cpu
    llvm_text: str
    code: bytes
    imports: tuple[str, ...]  # symbols that the code needs from the run-time support or the process
    kernels: tuple[KernelInfo, ...]


class Kernel:
    """One compiled function. It works in place on its arguments, and may be called from any thread."""

    def __init__(self, info: KernelInfo, address: int, code: object) -> None:
        self._info, self._code = info, code  # the code stays loaded while it is referred to
        self._entry = _Entry(address)
        self._fast = fast_caller(info.signature, address)

    @property
    def scratch_bytes(self) -> int | None:
        """Temporary memory for a run on one thread; None if it depends on a symbolic size."""
        return self._info.scratch_bytes

    def __call__(self, *arguments: Any) -> None:
        if status := self._fast(*arguments):
            self._finish(status, arguments)

    def _finish(self, status: int, arguments: tuple[Any, ...]) -> None:
        name = self._info.signature.name
        if status == UNUSUAL:
            slots, _views = self._info.signature.pack(arguments)
            status = self._entry(slots)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"{name} could not allocate its temporary buffers")
        if status:
            raise TVMError(f"an assertion in {name} failed: {self._info.assertions[status - FIRST_ASSERTION]}")


class Module:
    """Kernels by name. Calling the module calls its entry: the only kernel, or else `main`."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        code = jit.load(compiled.code, [info.symbol for info in compiled.kernels], compiled.imports)
        self._kernels = {info.signature.name: Kernel(info, code[info.symbol], code) for info in compiled.kernels}
        self.entry_name = next(iter(self._kernels)) if len(self._kernels) == 1 else "main"

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(f"there is no kernel {name!r}; the module has {', '.join(self._kernels)}")
        return self._kernels[name]

    def __call__(self, *arguments: Any) -> None:
        self[self.entry_name](*arguments)

    @property
    def scratch_bytes(self) -> int | None:
        return self[self.entry_name].scratch_bytes

    def get_source(self, fmt: str = "ll") -> str:
        """The optimised LLVM IR ("ll") or the assembly ("asm")."""
        text, cpu = self._compiled.llvm_text, self._compiled.cpu
        if fmt not in ("", "ll", "asm", "s"):
            raise ValueError(f'the format is "ll" or "asm", not {fmt!r}')
        return machine.assembly(text, cpu) if fmt in ("asm", "s") else str(machine.optimized(text, cpu))

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._compiled,)
