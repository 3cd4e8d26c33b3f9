"""A progress bar for work that turns out to be long, if someone is watching."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SILENT_SECONDS = 2


@contextmanager
def progress(title: str, steps: int, unit: str) -> Iterator[Callable[[], object]]:
    """Yields a function to call after each step."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from tqdm import tqdm  # slow to import

    with tqdm(desc=title, total=steps, unit=unit, delay=_SILENT_SECONDS, leave=False, miniters=1) as bar:
        yield bar.update
