"""The default stage schedule, which TVM has under a name for each operator: `schedule_dense`, `schedule_reduce`..."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmlite import te
from tvmlite.te.tensor import Tensor

__all__ = ["default_schedule"]


def default_schedule(outs: Tensor | Sequence[Tensor], auto_inline: bool = False) -> te.Schedule:
    """Plain loops. `tvmlite.autoschedule` makes fast ones."""
    schedule = te.create_schedule([tensor.op for tensor in ([outs] if isinstance(outs, Tensor) else outs)])
    if auto_inline:
        te.AutoInlineInjective(schedule)
    return schedule


def __getattr__(name: str) -> Callable[..., te.Schedule]:
    if not name.startswith("schedule_"):
        raise AttributeError(f"topi.generic has no name {name!r}")
    inlines = name in ("schedule_injective", "schedule_elemwise", "schedule_broadcast", "schedule_reduce")
    return lambda outs, *options, **named: default_schedule(outs, inlines)
