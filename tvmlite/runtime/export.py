"""Writing kernels as an object file or a shared library that needs nothing but the C library."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tvmlite.codegen import machine
from tvmlite.codegen.builder import escaped
from tvmlite.error import BuildError
from tvmlite.runtime import c_interface, manifest
from tvmlite.runtime.compiled import Compiled
from tvmlite.runtime.native import PARTS, support_text

_HEADER_START = b"/* Kernels built by tvmlite"


def write_library(compiled: Compiled, path: Path, cc: str | None, options: Sequence[str]) -> None:
    if path.suffix not in (".o", ".so", ".dylib"):
        raise ValueError(f"{path} must end in .o for an object file, or in .so or .dylib for a shared library")
    header = path.with_suffix(".h")
    if header.exists() and not header.read_bytes().startswith(_HEADER_START):
        raise FileExistsError(f"{header} is not a header that tvmlite wrote; move it, or export under another name")
    parts = {part: symbols for part, symbols in PARTS.items() if not set(symbols).isdisjoint(compiled.imports)}
    texts = [compiled.source(), *[support_text(part, compiled.cpu) for part in parts]]
    entries = c_interface.entry_points(compiled, path.stem, set(re.findall(r'@"?(\w+)', "".join(texts))))
    texts += [c_interface.entry_text(name, info) for name, info in entries.items()]
    texts += [_record_text(manifest.encode(compiled))]
    shared = [symbol for symbols in parts.values() for symbol in symbols]
    code = machine.object_code(machine.linked(texts, compiled.cpu, list(entries), shared), compiled.cpu)
    destination = path.absolute().parent.resolve(strict=True)
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "kernels.o")
        made.write_bytes(code)
        if path.suffix != ".o":
            made = _link(made, path.name, compiled.cpu.is_apple, cc or os.environ.get("CC") or "cc", options)
        # The file is replaced in one step, since a running program may have the old one mapped.
        with tempfile.TemporaryDirectory(dir=destination) as beside:
            Path(shutil.copy(made, beside)).replace(path)
    header.write_text(c_interface.header_text(compiled, path.stem, entries), encoding="ascii")


def _record_text(record: str) -> str:
    return (
        f'@tvmlite.manifest = internal constant [{len(record) + 1} x i8] c"{escaped(record)}\\00"\n'
        '@llvm.used = appending global [1 x ptr] [ptr @tvmlite.manifest], section "llvm.metadata"'
    )


def _link(code: Path, name: str, is_apple: bool, cc: str, options: Sequence[str]) -> Path:
    library = code.with_name("library")
    # The pool's threads outlive a dlclose, so the library must too.
    system = ["-install_name", f"@rpath/{name}"] if is_apple else ["-Wl,-z,nodelete"]
    command = [*shlex.split(cc), "-shared", "-o", str(library), str(code), *system, *options, "-lm", "-pthread"]
    advice = "name a linker for the target with cc=, or export an object file (.o), which needs none"
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"could not run {cc} ({error.strerror}); {advice}") from None
    if result.returncode:
        raise BuildError(f"{cc} could not link the library; {advice}\n{result.stderr.strip()}")
    return library
