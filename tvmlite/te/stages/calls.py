"""A call as the user wrote it, kept so that a refusal can name it long after."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from tvmlite.error import InvalidIRError
from tvmlite.ir.expr import PrimExpr
from tvmlite.schedule.errors import ScheduleError


@dataclass(frozen=True)
class Call:
    method: str
    text: str

    @staticmethod
    def of(receiver: str, method: str, *arguments: object, **keywords: object) -> Call:
        shown = [*map(_shown, arguments), *[f"{key}={_shown(v)}" for key, v in keywords.items() if v is not None]]
        return Call(method, f"{receiver}.{method}({', '.join(shown)})")

    def refusal(self, cause: str) -> ScheduleError:
        return self._claim(ScheduleError(cause))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn a block primitive's refusal into one of this call."""
        try:
            yield
        except ScheduleError as error:
            raise self._claim(error) from None
        except InvalidIRError as error:
            raise self.refusal(str(error)) from None

    def _claim(self, error: ScheduleError) -> ScheduleError:
        explain = error._explain  # wrapped, not called, so that a witness is still sought only on demand
        error._explain = cache(lambda: (f"in {self.text}, {explain()[0]}", explain()[1]))
        error.primitive = self.method
        error.suggestions = []  # they speak of a block schedule that the user never sees
        return error


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    name = getattr(value, "name", None)
    return name if isinstance(name, str) else str(value) if isinstance(value, PrimExpr) else f"{value!r:.60}"
