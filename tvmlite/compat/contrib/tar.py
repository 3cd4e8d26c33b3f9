"""Flat archives of object files."""

from __future__ import annotations

import tarfile
from collections.abc import Sequence
from pathlib import Path

from tvmlite.compat.contrib.cc import PathLike

__all__ = ["tar", "untar"]


def tar(output: PathLike, files: Sequence[PathLike]) -> None:
    """Write each file under its own name, without its folder. `load_module` needs the archive uncompressed."""
    paths = [Path(file) for file in files]
    names = [path.name for path in paths]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two of the files are named {twice[0]}, and an archive has no folders")
    sources = [path.resolve(strict=True) for path in paths]  # a mistake shows before `output` is written over
    with tarfile.open(output, "w") as archive:
        for source, name in zip(sources, names, strict=True):
            archive.add(source, name)


def untar(tar_file: PathLike, directory: PathLike) -> None:
    """Unpack an archive. An entry that would land outside `directory` is refused."""
    with tarfile.open(tar_file) as archive:
        archive.extractall(directory, filter="data")
