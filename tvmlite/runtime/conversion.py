"""Python values as the IR has them."""

from __future__ import annotations

from numbers import Real
from typing import Any

from tvmlite.ir import ops


def convert(value: Any) -> Any:
    """Numbers become constants, inside lists and dictionaries too. Anything else is left as it is."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return ops.convert(value) if isinstance(value, Real) else value
