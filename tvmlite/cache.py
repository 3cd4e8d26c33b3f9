"""The disk cache of schedules and machine code. docs/applications.md describes it for users.

An entry is one file, named by its key: a SHA-256 of the key and the payload, then the payload, a compressed pickle.
It is renamed into place, so no lock is needed. An entry that is missing, damaged or another user's is a miss.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import sys
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import platformdirs
from llvmlite import binding as llvm

from tvmlite.codegen import machine
from tvmlite.ir.fingerprint import fingerprint

__all__ = ["CacheInfo", "clear", "info"]

V = TypeVar("V")

MOST_BYTES = 512 << 20
MOST_ENTRIES = 2_000

_SUFFIX = ".tvmlite-cache"
_PACKAGE = Path(__file__).parent
_IMPORTED_AT = time.time()


class CacheInfo(NamedTuple):
    folder: Path | None  # None if the cache is off
    entries: int
    bytes: int
    most_bytes: int


def info() -> CacheInfo:
    """Where the cache is, and how much it holds."""
    files = _files()
    return CacheInfo(_folder(), len(files), sum(status.st_size for _, status in files), MOST_BYTES)


def clear() -> int:
    """Remove the entries, and no other file in the folder. Returns how many there were."""
    files = _files()
    for path, _ in files:
        path.unlink(missing_ok=True)
    return len(files)


def remembered(question: object, compute: Callable[[], V], shared: Sequence[object] = ()) -> V:
    """What `compute` returns, or returned for an equal `question` in any process. It warns as it did then.

    Where the answer holds variables, buffers or statements of the question, or any of `shared`, it gets the caller's.
    """
    entry = None
    if (folder := _folder()) and (version := _version()):
        key, parts = fingerprint((version, question))
        entry = _Entry(folder / f"{key}{_SUFFIX}", [*shared, *parts])
    found: tuple[V, list[Warning]] | None = entry.read() if entry else None
    if found is None:
        found = _with_warnings(compute)
        if entry:
            entry.write(found)
    for message in found[1]:
        warnings.warn(message, stacklevel=_depth_of_user())
    return found[0]


def _with_warnings(compute: Callable[[], V]) -> tuple[V, list[Warning]]:
    """Python's warning state is global, so threads take turns here, and what others warn of meanwhile passes by."""
    heard, thread = list[Warning](), threading.get_ident()
    with machine.lock, warnings.catch_warnings():
        show = warnings.showwarning

        def hear(message: Any, *place: Any, **more: Any) -> None:
            if threading.get_ident() == thread and type(message) is UserWarning:
                heard.append(message)
            else:
                show(message, *place, **more)

        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = hear
        return compute(), heard


def _depth_of_user() -> int:
    frame: Any = sys._getframe(1)
    depth = 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return depth


def _folder() -> Path | None:
    chosen = os.environ.get("TVMLITE_CACHE", "")
    if chosen.lower() == "off":
        return None
    if chosen:
        return Path(os.path.expanduser(chosen))
    has_home = os.path.isabs(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~"))  # not in every container
    return platformdirs.user_cache_path("tvmlite") if has_home else None


@cache
def _version() -> str | None:
    """A hash of all that makes the entries. None if the source has been edited since this process began to load it."""
    whole = hashlib.sha256(repr((sys.version_info[:2], llvm.llvm_version_info)).encode())
    sources = sorted(path for pattern in ("*.py", "*.ll") for path in _PACKAGE.rglob(pattern))
    for path in sources:
        if _IMPORTED_AT < path.stat().st_mtime <= time.time():
            return None
        whole.update(path.read_bytes())
    return whole.hexdigest() if sources else None


def _files() -> list[tuple[Path, os.stat_result]]:
    """The entries, and what killed writers left; the most recently used first."""
    found = []
    with suppress(OSError):
        for path in folder.glob(f"*{_SUFFIX}") if (folder := _folder()) else ():
            with suppress(FileNotFoundError):
                found.append((path, path.lstat()))
    return sorted(found, key=lambda file: -file[1].st_mtime_ns)


def _trim() -> None:
    total = 0
    for count, (path, status) in enumerate(_files()):
        total += status.st_size
        if total > MOST_BYTES or count >= MOST_ENTRIES:
            path.unlink(missing_ok=True)


class _Entry:
    def __init__(self, path: Path, shared: Sequence[object]) -> None:
        self.path, self.shared = path, shared

    def checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.path.name.encode() + payload).digest()

    def read(self) -> Any:
        try:
            with self.path.open("rb") as file:
                status, checksum, payload = os.fstat(file.fileno()), file.read(32), file.read()
        except OSError:
            return None
        is_private = status.st_uid == os.geteuid() and not status.st_mode & 0o022  # an entry is code that will run
        if not is_private or checksum != self.checksum(payload):
            return None
        with suppress(OSError):
            os.utime(self.path)
        shared = self.shared

        class Reader(pickle.Unpickler):
            persistent_load = shared.__getitem__

        return Reader(io.BytesIO(zlib.decompress(payload))).load()

    def write(self, value: object) -> None:
        """Does nothing if the value cannot be pickled or the folder cannot be written."""
        numbers, stream = {id(part): n for n, part in enumerate(self.shared)}, io.BytesIO()

        class Writer(pickle.Pickler):
            def persistent_id(self, part: object) -> int | None:
                return numbers.get(id(part))

        with suppress(OSError, RecursionError, pickle.PicklingError, TypeError, AttributeError):
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            Writer(stream).dump(value)
            payload = zlib.compress(stream.getvalue(), 1)
            descriptor, draft = tempfile.mkstemp(_SUFFIX, "draft-", self.path.parent)
            try:
                with open(descriptor, "wb") as file:
                    file.write(self.checksum(payload) + payload)
                os.replace(draft, self.path)
            finally:
                Path(draft).unlink(missing_ok=True)
            _trim()
