"""TVM's `PassContext`. Lowering here has no options, so scripts that set some run as they would without."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

__all__ = ["PassContext"]

_entered: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=())


@dataclass
class PassContext:
    opt_level: int = 2
    required_pass: Sequence[str] | None = None
    disabled_pass: Sequence[str] | None = None
    instruments: Sequence[Any] | None = None
    config: Mapping[str, Any] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.instruments or any(key.endswith(".add_lower_pass") for key in self.config or ()):
            raise ValueError("lowering runs no custom passes or instruments; transform the function before building it")

    @staticmethod
    def current() -> PassContext:
        return next(reversed(_entered.get()), PassContext())

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])
