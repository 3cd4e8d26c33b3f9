"""Loading object code into this process. The code is unloaded when the last reference to it goes."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from tvmlite.codegen.machine import object_code, target_machine
from tvmlite.error import BuildError
from tvmlite.runtime.native import PARTS, support_text
from tvmlite.target import host_cpu

_lock = threading.RLock()
_numbers = itertools.count()


@cache
def _engine() -> Any:
    target_machine(host_cpu())
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def load(code: bytes, exports: Iterable[str], imports: Iterable[str] = ()) -> Any:
    """Link object code and return its `exports`, as a mapping from symbol to address."""
    builder, imports = llvm.JITLibraryBuilder().add_object_img(code).add_current_process(), set(imports)
    for symbol in exports:
        builder.export_symbol(symbol)
    with _lock:
        for part, symbols in PARTS.items():
            for symbol in sorted(imports.intersection(symbols)):
                builder.import_symbol(symbol, support(part, symbols)[symbol])
                imports.remove(symbol)
        for symbol in sorted(imports):
            builder.import_symbol(symbol, _address_in_process(symbol))
        return builder.link(_engine(), f"library{next(_numbers)}")


def _address_in_process(symbol: str) -> int:
    try:
        return ctypes.cast(ctypes.CDLL(None)[symbol], ctypes.c_void_p).value or 0
    except (AttributeError, ValueError):
        raise BuildError(
            f"the program calls {symbol!r}, which nothing defines; load its library with ctypes.CDLL(path, "
            "ctypes.RTLD_GLOBAL), "
            "or give its LLVM text in a pragma_import_llvm annotation"
        ) from None


@cache
def support(part: str, symbols: tuple[str, ...], imports: tuple[str, ...] = ()) -> Any:
    """A part of the run-time support, compiled when it is first needed and kept for good."""
    library = load(object_code(support_text(part, host_cpu()), host_cpu(), level=0), symbols, imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers may still be in it while Python exits
    return library
