"""C to LLVM IR, by an installed clang. Nothing else in tvmlite needs a compiler."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from llvmlite import binding as llvm

from tvmlite.error import BuildError

__all__ = ["create_llvm", "find_clang"]

_OLDEST_CLANG = 11
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")


def find_clang(required: bool = True) -> list[str]:
    """The clangs on the PATH, starting with those whose IR our LLVM is sure to read."""
    names = [*[f"clang-{major}" for major in range(llvm.llvm_version_info[0], _OLDEST_CLANG - 1, -1)], "clang"]
    found = [path for name in names if (path := shutil.which(name))]
    if required and not found:
        raise BuildError("clang is not on the PATH; install it, or give pragma_import_llvm the LLVM text itself")
    return found


def create_llvm(
    inputs: str | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The LLVM text of some C++ sources, each a file's path or the source itself. It is also written to `output`."""
    command = [cc or find_clang()[0], "-S", "-emit-llvm", "-O2", *(options or ()), "-o", "-"]
    texts = [_compiled(command, source) for source in ([inputs] if isinstance(inputs, str) else inputs)]
    text = texts[0] if len(texts) == 1 else _linked(texts)
    if output is not None:
        Path(output).write_text(text, "utf-8")
    return text


def _compiled(command: list[str], source: str) -> str:
    is_path = source.endswith(_SOURCE_SUFFIXES) and os.path.isfile(source)
    arguments = [os.path.abspath(source)] if is_path else ["-x", "c++", "-"]
    try:
        run = subprocess.run([*command, *arguments], input=source, capture_output=True, encoding="utf-8")
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error}") from None
    if run.returncode:
        raise BuildError(f"clang could not compile the source:\n{run.stderr}")
    return run.stdout


def _linked(texts: Sequence[str]) -> str:
    try:
        with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
            for text in texts:
                module.link_in(llvm.parse_assembly(text, context))
            return str(module)
    except RuntimeError as error:
        raise BuildError(f"the sources could not be linked: {error}") from None
