"""What `build` returns: a module of kernels that are called on arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tvmlite.codegen import machine
from tvmlite.runtime import export, manifest, timing
from tvmlite.runtime.arrays import require_cpu
from tvmlite.runtime.compiled import Compiled, Source
from tvmlite.runtime.kernel import Kernel, Loaded

if TYPE_CHECKING:
    from tvmlite.jit.profile import Profile

__all__ = ["Kernel", "Module", "load_module"]

_TVM_ENTRY_NAMES = ("__tvm_main__", "__tvm_ffi_main", "default_function")


class Module:
    """Kernels by name. Calling the module calls its entry: the only kernel, or else `main`."""

    def __init__(self, compiled: Compiled, sources: Sequence[Source] = ()) -> None:
        self._compiled, infos, loaded = compiled, compiled.kernels, Loaded(compiled)
        self._kernels = {
            info.signature.name: Kernel(loaded, info, partial(sources.__getitem__, n) if sources else None)
            for n, info in enumerate(infos)
        }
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
        if (status := kernel._fast(*arguments)) != 0:
            kernel._finish(status, arguments)

    @property
    def entry_func(self) -> Kernel:
        return self[self.entry_name]

    @property
    def scratch_bytes(self) -> int | None:
        return self.entry_func.scratch_bytes

    def with_constants(self, /, **constants: Any) -> Kernel:
        return self.entry_func.with_constants(**constants)

    def profile(self, *arguments: Any, repeat: int = 5) -> Profile:
        return self.entry_func.profile(*arguments, repeat=repeat)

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
        self,
        func_name: str,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *,
        ctx: object = None,
    ) -> Callable[..., timing.BenchmarkResult]:
        """A function of the kernel's arguments that calls it once to warm up, then `repeat` times `number` times.

        `ctx` is TVM's old name for `dev`.
        """
        require_cpu(dev or ctx)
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
        self, file_name: str | os.PathLike[str], fcompile: Callable[..., object] | None = None, **options: Any
    ) -> None:
        """Write an object file (.o) or a shared library (.so, .dylib) with a C header beside it, or a .tar archive.

        `cc=` links a shared library, with `options=` added to its command. It defaults to $CC, then `cc`. Or else
        `fcompile(file_name, [object file], **options)` makes the file, as in TVM.
        """
        if fcompile is not None:
            export.write_through(self._compiled, Path(file_name), partial(fcompile, **options))
        elif unknown := options.keys() - {"cc", "options"}:
            raise TypeError(f"export_library takes cc= and options=, or else an fcompile for {min(unknown)}=")
        else:
            export.write_library(self._compiled, Path(file_name), options.get("cc"), options.get("options", ()))

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write one file: an object ("o"), assembly ("s") or LLVM IR ("ll"). `fmt` defaults to the name's suffix."""
        export.save(self._compiled, Path(file_name), fmt)

    def __reduce__(self) -> tuple[Any, ...]:
        return Module, (self._compiled,)

    def __repr__(self) -> str:
        signatures = "; ".join(str(info.signature) for info in self._compiled.kernels)
        return f"<module for {self._compiled.cpu.name}: {signatures}>"


def load_module(path: str | os.PathLike[str]) -> Module:
    """The kernels of a file that `export_library` wrote."""
    return Module(manifest.decode(Path(path).read_bytes(), os.fspath(path)))
