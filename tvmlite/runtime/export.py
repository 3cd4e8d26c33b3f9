"""Writing kernels as an object file, an archive or a shared library that needs nothing but the C library."""

from __future__ import annotations

import io
import os
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tvmlite.codegen import machine
from tvmlite.codegen.builder import escaped
from tvmlite.error import BuildError
from tvmlite.runtime import c_interface, manifest
from tvmlite.runtime.compiled import Compiled
from tvmlite.runtime.native import PARTS, support_text

_HEADER_START = b"/* Kernels built by tvmlite"
_MACH_O_START = b"\xcf\xfa\xed\xfe"


def write_library(compiled: Compiled, path: Path, cc: str | None, options: Sequence[str]) -> None:
    """The header goes beside an object file or a shared library, and inside an archive."""
    if path.suffix not in (".o", ".so", ".dylib", ".tar"):
        raise ValueError(
            f"{path} must end in .o for an object file, in .so or .dylib for a shared library, "
            "or in .tar for an archive"
        )
    header = path.with_suffix(".h")
    if path.suffix != ".tar" and header.exists() and not header.read_bytes().startswith(_HEADER_START):
        raise FileExistsError(f"{header} is not a header that tvmlite wrote; move it, or export under another name")
    code, declarations = _object_and_header(compiled, path.stem)
    if path.suffix == ".tar":
        _replace(path, _archive({f"{path.stem}.o": code, header.name: declarations}))
        return
    if path.suffix == ".o":
        _replace(path, code)
    else:
        with _temporary_object(code) as made:
            link_shared(path, [made], cc, options)
    header.write_bytes(declarations)


def write_through(compiled: Compiled, path: Path, make: Callable[[str, list[str]], object]) -> None:
    """`make` gets the path and a list of object files, as TVM's `fcompile` does."""
    with _temporary_object(_object_and_header(compiled, path.stem)[0]) as made:
        make(str(path), [str(made)])


def save(compiled: Compiled, path: Path, fmt: str) -> None:
    """One file, in the format `fmt` or else the one that its suffix names."""
    match fmt or path.suffix.removeprefix("."):
        case "o" | "obj":
            _replace(path, _object_and_header(compiled, path.stem)[0])
        case "s" | "asm":
            _replace(path, machine.assembly(compiled.source(), compiled.cpu).encode())
        case "ll":
            _replace(path, machine.optimized_text(compiled.source(), compiled.cpu).encode())
        case other:
            raise ValueError(
                f'save writes the formats "o", "s" and "ll", not {other!r}; export_library writes shared libraries'
            )


def link_shared(path: Path, inputs: Sequence[Path], cc: str | None = None, options: Sequence[str] = ()) -> None:
    """Make a shared library of object files, or of anything else that the C compiler takes."""
    cc = cc or os.environ.get("CC") or "cc"
    contents = [file.read_bytes() for file in inputs]
    naming = ["-install_name", f"@rpath/{path.name}"] if any(c.startswith(_MACH_O_START) for c in contents) else []
    advice = "name a linker for the target with cc=, or export an object file (.o), which needs none"
    with tempfile.TemporaryDirectory() as folder:
        library, files = Path(folder, "library"), [str(file.absolute()) for file in inputs]
        arguments = ["-shared", "-fPIC", "-o", str(library), *files, *naming, *options, "-lm", "-pthread"]
        try:
            result = subprocess.run([*shlex.split(cc), *arguments], capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise BuildError(f"could not run {cc} ({error.strerror}); {advice}") from None
        if result.returncode:
            raise BuildError(f"{cc} could not link the library; {advice}\n{result.stderr.strip()}")
        _replace(path, library.read_bytes(), library.stat().st_mode)


def _object_and_header(compiled: Compiled, library: str) -> tuple[bytes, bytes]:
    parts = {part: symbols for part, symbols in PARTS.items() if not set(symbols).isdisjoint(compiled.imports)}
    texts = [compiled.source(), *[support_text(part, compiled.cpu, is_exported=True) for part in parts]]
    entries = c_interface.entry_points(compiled, library, set(re.findall(r'@"?(\w+)', "".join(texts))))
    texts += [c_interface.entry_text(name, info) for name, info in entries.items()]
    texts += [_record_text(manifest.encode(compiled))]
    shared = [symbol for symbols in parts.values() for symbol in symbols]
    code = machine.object_code(machine.linked(texts, compiled.cpu, list(entries), shared), compiled.cpu)
    return code, c_interface.header_text(compiled, library, entries).encode("ascii")


@contextmanager
def _temporary_object(code: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernels.o")).write_bytes(code)
        yield path


def _record_text(record: str) -> str:
    return (
        f'@tvmlite.manifest = internal constant [{len(record) + 1} x i8] c"{escaped(record)}\\00"\n'
        '@llvm.used = appending global [1 x ptr] [ptr @tvmlite.manifest], section "llvm.metadata"'
    )


def _archive(files: Mapping[str, bytes]) -> bytes:
    """It is not compressed, so `load_module` finds the record in it as in any other file."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return stream.getvalue()


def _replace(path: Path, contents: bytes, mode: int | None = None) -> None:
    """In one step, since a running program may have the old file mapped."""
    with tempfile.TemporaryDirectory(dir=path.absolute().parent.resolve(strict=True)) as beside:
        (new := Path(beside, "new")).write_bytes(contents)
        if mode is not None:
            new.chmod(mode)
        new.replace(path)
