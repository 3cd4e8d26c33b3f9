"""Loading object code into this process. The code is unloaded when the last reference to it goes."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from tvmlite.codegen import machine
from tvmlite.error import BuildError
from tvmlite.runtime.native import PARTS, support_text
from tvmlite.target import host_cpu


class Code:
    """Linked object code. Each has an engine of its own, since an engine keeps 9 kB of all that it ever loaded."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Iterable[str] = ()) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in exports:
            builder.export_symbol(symbol)
        with machine.lock:
            for symbol in imports:
                builder.import_symbol(symbol, _address_of(symbol))
            machine.target_machine(host_cpu())
            engine = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
            try:
                library = builder.link(engine, "library")
            except RuntimeError as error:
                raise BuildError(f"the code could not be linked into this process: {error}") from None
        self.addresses: Mapping[str, int] = {symbol: library[symbol] for symbol in exports}
        weakref.finalize(self, _unload, library, engine).atexit = False  # threads may be in it while Python exits


def _unload(library: Any, engine: Any) -> None:
    library.close()
    engine.close()


def _address_of(symbol: str) -> int:
    for part, symbols in PARTS.items():
        if symbol in symbols:
            return support(part, symbols).addresses[symbol]
    try:
        return ctypes.cast(ctypes.CDLL(None)[symbol], ctypes.c_void_p).value or 0
    except (AttributeError, ValueError):
        raise BuildError(
            f"the program calls {symbol!r}, which nothing defines; load its library with "
            "ctypes.CDLL(path, ctypes.RTLD_GLOBAL), or give its LLVM text in a pragma_import_llvm annotation"
        ) from None


@cache
def support(part: str, symbols: tuple[str, ...], imports: tuple[str, ...] = ()) -> Code:
    """A part of the run-time support, compiled when it is first needed and kept for good. Hold `machine.lock`."""
    code = Code(machine.object_code(support_text(part, host_cpu()), host_cpu(), level=0), symbols, imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code


def num_threads() -> int:
    """The size of the thread pool."""
    with machine.lock:
        return int(ctypes.CFUNCTYPE(ctypes.c_int32)(_address_of("tvmlite_thread_count"))())


def unpin_thread() -> None:
    """Give this thread all the CPUs of the pool, where OpenMP has pinned it or its creator to one."""
    with machine.lock:
        ctypes.CFUNCTYPE(None)(_address_of("tvmlite_unpin"))()
