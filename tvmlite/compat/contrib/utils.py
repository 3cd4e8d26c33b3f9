"""A temporary directory, with TVM's interface."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self

__all__ = ["TempDirectory", "tempdir"]


class TempDirectory:
    """A new directory. It is removed when this object goes, unless it is kept for debugging."""

    def __init__(self, custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None) -> None:
        if custom_path is not None:
            os.mkdir(custom_path)
        self.temp_dir = tempfile.mkdtemp() if custom_path is None else os.path.abspath(custom_path)
        self._cleanup = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)
        if keep_for_debug:
            self._cleanup.detach()

    @property
    def path(self) -> Path:
        return Path(self.temp_dir)

    def relpath(self, name: str) -> str:
        """The full path of a file in the directory."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._cleanup()

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


tempdir = TempDirectory
