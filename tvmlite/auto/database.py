"""Trials, kept one to a line in a JSON Lines file that several tuners may append to."""

from __future__ import annotations

import fcntl
import json
import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from tvmlite.auto.space import Choice, Choices

FORMAT, VERSION = "tvmlite-tuning", 1


class Key(NamedTuple):
    """Only times under one key are compared."""

    program: str  # the digest of its structure, then any typical sizes and constants
    target: str  # what the code was generated for
    machine: str  # the CPU model that ran it, and with how many threads


@dataclass(frozen=True, eq=False)
class Record:
    key: Key
    space: str
    choices: Choices
    result: str  # the digest of the scheduled program
    trace: Any  # as JSON
    seconds: float  # for one call; infinite if it failed
    error: str = ""
    is_winner: bool = False  # of a whole run, after a second measurement and a check of its output

    def to_line(self) -> bytes:
        data = {"format": FORMAT, "version": VERSION, **self.key._asdict(), "space": self.space, "result": self.result}
        outcome = {"seconds": None if self.error else self.seconds, "error": self.error, "winner": self.is_winner}
        return json.dumps({**data, **outcome, "choices": self.choices, "trace": self.trace}).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> Record:
        """Raises ValueError, with the reason."""
        try:
            data = json.loads(line)
        except (ValueError, RecursionError):
            raise ValueError("it is cut short, or is not JSON") from None
        match data:
            case {"format": "tvmlite-tuning", "version": version} if version != VERSION:
                raise ValueError(f"it has format version {version!r:.20}, and this tvmlite reads version {VERSION}")
            case {
                "program": str(program), "target": str(target), "machine": str(machine), "space": str(space),
                "result": str(result), "seconds": float() | None as seconds, "error": str(error),
                "winner": bool(is_winner), "choices": dict(choices), "trace": trace,
            } if error or 0 < (seconds or 0) < math.inf:  # fmt: skip
                asked = {name: _choice(choice) for name, choice in choices.items()}
                time = math.inf if error or seconds is None else seconds
                return Record(Key(program, target, machine), space, asked, result, trace, time, error, is_winner)
        raise ValueError("it is not the record of a trial")


def _choice(data: Any) -> Choice:
    match data:
        case [int(value), list(options)] if value in options and all(
            type(n) is int and abs(n) < 2**63 for n in options
        ):
            return Choice(value, tuple(options))
    raise ValueError(f"{data!r:.60} is not a choice with its options")


@contextmanager
def _locked(file: IO[bytes], mode: int) -> Iterator[None]:
    """Closing the file would not be enough: a child that was forked meanwhile holds it open, and so keeps the lock."""
    fcntl.flock(file, mode)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


class Database:
    """The records of a file, or with no path just those that are added. They stay in memory if the file goes."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path).expanduser().absolute()
        self._records: list[Record] = []
        self._lock, self._offset, self._lines = threading.Lock(), 0, 0
        if self.path is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self.records()

    def records(self) -> list[Record]:
        """All of them, oldest first, with those that other tuners have added since the last call."""
        with self._lock:
            if self.path is not None and self.path.exists():
                with self.path.open("rb") as file, _locked(file, fcntl.LOCK_SH):
                    file.seek(self._offset)
                    for line in file:
                        self._take(line)
                    self._offset = file.tell()
            return list(self._records)

    def _take(self, line: bytes) -> None:
        number, self._lines = self._lines + 1, self._lines + line.endswith(b"\n")
        if not (text := line.strip().removeprefix(b"\xef\xbb\xbf")):
            return
        try:
            self._records.append(Record.from_line(line))
        except ValueError as reason:
            opening = json.dumps({"format": FORMAT}).encode()[:-1]
            if number == 1 and FORMAT.encode() not in text and not opening.startswith(text):
                raise ValueError(
                    f"{self.path} is not a tuning database, so it is left alone; use another path"
                ) from None
            warnings.warn(f"{self.path}:{number} is skipped: {reason}", stacklevel=2)

    def add(self, record: Record) -> None:
        """Once this returns, the record outlasts the process."""
        with self._lock:
            if self.path is None:
                self._records.append(record)
                return
            with self.path.open("a+b") as file, _locked(file, fcntl.LOCK_EX):
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * is_torn + record.to_line())
                file.flush()

    def __len__(self) -> int:
        return len(self.records())


def ranked(records: list[Record]) -> list[Record]:
    """The latest record of each program that has never failed, fastest first."""
    failed = {record.result for record in records if record.error}
    latest = {record.result: record for record in records if record.result not in failed}
    return sorted(latest.values(), key=lambda record: record.seconds)


def best_first(records: list[Record]) -> list[Record]:
    """Like `ranked`, but a winner has beaten all that came before it, whatever their single measurements say."""
    last = max([n for n, record in enumerate(records) if record.is_winner], default=0)
    since = {record.result for record in records[last:]}
    return sorted(ranked(records), key=lambda record: record.result not in since)
