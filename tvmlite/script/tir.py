"""`T`: every name that a TVMScript function can use, in all its spellings."""

from typing import Any

from tvmlite.script import axis, decorators, macros, statements, values

_NAMES: dict[str, Any] = {
    **values.VALUES,
    **{name: getattr(statements, name) for name in statements.__all__},
    "axis": axis,
    "macro": macros.macro,
    "inline": macros.inline,
    "prim_func": decorators.prim_func,
}
globals().update(_NAMES)
__all__ = [*_NAMES]


def __getattr__(name: str) -> Any:
    raise AttributeError(f"T has no name {name!r}")
