"""Linking object files into a shared library, with the system's C compiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tvmlite.runtime.export import link_shared

__all__ = ["create_shared", "cross_compiler"]

PathLike = str | os.PathLike[str]


def create_shared(
    output: PathLike,
    objects: PathLike | Sequence[PathLike],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """Link one file or several. `load_module` opens the result if one of them was saved by tvmlite."""
    inputs = [objects] if isinstance(objects, str | os.PathLike) else objects
    link_shared(Path(output), [Path(path) for path in inputs], cc, options or ())


def cross_compiler(compile_func: str, options: Sequence[str] | None = None) -> Callable[..., None]:
    """`create_shared` with another compiler, such as "aarch64-linux-gnu-gcc", and options that it always gets."""
    always = list(options or ())

    def link(output: PathLike, objects: Sequence[PathLike], options: Sequence[str] | None = None) -> None:
        create_shared(output, objects, [*always, *(options or ())], compile_func)

    return link
