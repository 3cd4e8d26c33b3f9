"""What `build` returns: a module of kernels that are called on arrays."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self

from tvmlite.codegen import machine
from tvmlite.codegen.statements import FIRST_ASSERTION, OUT_OF_MEMORY
from tvmlite.error import TVMError
from tvmlite.runtime import export, manifest, timing
from tvmlite.runtime.arrays import require_cpu
from tvmlite.runtime.compiled import Compiled, KernelInfo
from tvmlite.runtime.fast_call import UNUSUAL, fast_caller
from tvmlite.runtime.jit import Code
from tvmlite.target.cpu import obstacle_to_running

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)
_TVM_ENTRY_NAMES = ("__tvm_main__", "__tvm_ffi_main", "default_function")


class Kernel:
    """One compiled function. It works in place on its arguments, and may be called from any thread."""

    def __init__(self, compiled: Compiled, info: KernelInfo, code: Code | None) -> None:
        self._compiled, self._info, self._code = compiled, info, code  # the code stays loaded while it is referred to
        self._fast: Callable[..., int] = partial(_refuse_to_run, compiled, info)
        if code is not None:
            self._entry = _Entry(code.addresses[info.symbol])
            self._fast = fast_caller(info.signature, code.addresses[info.symbol])

    @property
    def scratch_bytes(self) -> int | None:
        """Temporary memory for a run on one thread; None if it depends on a symbolic size."""
        return self._info.scratch_bytes

    def __call__(self, *arguments: Any) -> None:
        if status := self._fast(*arguments):
            self._finish(status, arguments)

    def _finish(self, status: int, arguments: Sequence[Any]) -> Callable[[], int]:
        """Complete a call for which the fast path returned `status`. Returns the quickest way to make it again."""
        signature = self._info.signature
        if status == UNUSUAL:
            arguments = signature.views(arguments)
            status = self._fast(*arguments)
        again = partial(self._fast, *arguments)
        if status == UNUSUAL:
            again = partial(lambda slots, _views: self._entry(slots), signature.pack(arguments), arguments)
            status = again()
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"{signature.name} could not allocate its temporary buffers")
        if status:
            message = self._info.assertions[status - FIRST_ASSERTION]
            raise TVMError(f"an assertion in {signature.name} failed: {message}")
        return again

    def _timed(self, number: int, repeat: int, min_seconds: float, *arguments: Any) -> timing.BenchmarkResult:
        again = self._finish(self._fast(*arguments), arguments)

        def run() -> None:
            if status := again():
                self._finish(status, arguments)

        return timing.measure(run, number, repeat, min_seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_of, (self._compiled, self._info.signature.name)

    def __repr__(self) -> str:
        return f"<kernel {self._info.signature}>"


def _kernel_of(compiled: Compiled, name: str) -> Kernel:
    return Module(compiled)[name]


def _refuse_to_run(compiled: Compiled, info: KernelInfo, *arguments: object) -> NoReturn:
    raise TVMError(
        f"{info.signature.name} cannot run here: {obstacle_to_running(compiled.cpu)}; "
        'build it with target="llvm", or export it to a machine that can run it'
    )


class Module:
    """Kernels by name. Calling the module calls its entry: the only kernel, or else `main`."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled, infos = compiled, compiled.kernels
        with machine.lock:
            can_run = obstacle_to_running(compiled.cpu) is None
            code = Code(compiled.code, [info.symbol for info in infos], compiled.imports) if can_run else None
            self._kernels = {info.signature.name: Kernel(compiled, info, code) for info in infos}
        self.entry_name = next(iter(self._kernels)) if len(infos) == 1 else "main"
        self._entry = self._kernels.get(self.entry_name)

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels and name in _TVM_ENTRY_NAMES:
            name = self.entry_name
        if name not in self._kernels:
            raise KeyError(f"there is no kernel {name!r}; the module has {', '.join(self._kernels)}")
        return self._kernels[name]

    def get_function(self, name: str, query_imports: bool = False) -> Kernel:
        return self[name]

    def __contains__(self, name: str) -> bool:
        return name in self._kernels

    def __call__(self, *arguments: Any) -> None:
        kernel = self._entry or self[self.entry_name]
        if status := kernel._fast(*arguments):
            kernel._finish(status, arguments)

    @property
    def entry_func(self) -> Kernel:
        return self[self.entry_name]

    @property
    def scratch_bytes(self) -> int | None:
        return self.entry_func.scratch_bytes

    @property
    def mod(self) -> Self:
        """TVM's `compile` wraps its module; here the module stands for the wrapper too."""
        return self

    @property
    def imported_modules(self) -> list[Module]:
        """Where TVM keeps a GPU's code; there is none."""
        return []

    def jit(self) -> Self:
        return self

    def time_evaluator(
        self, func_name: str, dev: object = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., timing.BenchmarkResult]:
        """A function of the kernel's arguments that calls it once to warm up, then `repeat` times `number` times."""
        require_cpu(dev)
        if number < 1 or repeat < 1:
            raise ValueError(f"number and repeat must be at least 1, not {number} and {repeat}")
        return partial(self[func_name]._timed, number, repeat, min_repeat_ms / 1000)

    def get_source(self, fmt: str = "ll") -> str:
        """The optimised LLVM IR ("ll") or the assembly ("asm")."""
        text, cpu = self._compiled.source(), self._compiled.cpu
        if fmt not in ("", "ll", "asm", "s"):
            raise ValueError(f'the format is "ll" or "asm", not {fmt!r}')
        return machine.assembly(text, cpu) if fmt in ("asm", "s") else machine.optimized_text(text, cpu)

    inspect_source = get_source

    def export_library(
        self, file_name: str | os.PathLike[str], *, cc: str | None = None, options: Sequence[str] = ()
    ) -> None:
        """Write an object file (.o) or a shared library (.so, .dylib), and beside it a C header.

        `cc` links a shared library, with `options` added to its command. It defaults to $CC, then `cc`.
        """
        export.write_library(self._compiled, Path(file_name), cc, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._compiled,)

    def __repr__(self) -> str:
        signatures = "; ".join(str(info.signature) for info in self._compiled.kernels)
        return f"<module for {self._compiled.cpu.name}: {signatures}>"


def load_module(path: str | os.PathLike[str]) -> Module:
    """The kernels of a file that `export_library` wrote."""
    return Module(manifest.decode(Path(path).read_bytes(), os.fspath(path)))
