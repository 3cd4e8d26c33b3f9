"""The one session of TVM's `rpc` that needs no other machine, which its tutorials use in place of a board."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from tvmlite import runtime
from tvmlite.compat.contrib.cc import PathLike
from tvmlite.compat.contrib.utils import TempDirectory

__all__ = ["LocalSession"]


class LocalSession:
    """This process, with a temporary folder for the files that are uploaded to it."""

    cpu = staticmethod(runtime.cpu)
    device = context = staticmethod(runtime.device)

    def __init__(self) -> None:
        self._folder = TempDirectory()

    def upload(self, data: PathLike, target: str | None = None) -> None:
        shutil.copyfile(data, self._folder / (target or Path(data).name))

    def load_module(self, path: str) -> runtime.Module:
        return runtime.load_module(self._folder / path)


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"tvmlite.rpc.{name} is not part of tvmlite: export the library and load it on the other machine, or give "
        "tvmlite.tune an executor"
    )
