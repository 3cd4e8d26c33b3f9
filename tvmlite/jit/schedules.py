"""`autoschedule` through the disk cache."""

from __future__ import annotations

from collections.abc import Iterable

from tvmlite import cache
from tvmlite.auto import autoschedule as auto
from tvmlite.auto.hints import Hints, Sizes
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.runtime import num_threads
from tvmlite.schedule.instruction import KINDS
from tvmlite.schedule.schedule import Schedule
from tvmlite.target import Target


def autoschedule(
    func: PrimFunc | IRModule,
    target: str | Target | None = "llvm",
    *,
    constants: Iterable[str] | None = None,
    sizes: Sizes | None = None,
) -> Schedule:
    """A good schedule, at once and without running anything. What it cannot improve, it leaves as it is.

    Work on the arrays named in `constants` alone gets nests of its own, which `with_constants` runs once. `sizes` gives
    one typical value, or several, for symbolic sizes; the schedule is right for any.
    """
    mod, cpu = as_module(func), Target(target).cpu
    hints = Hints.checked(mod, constants, sizes)
    kinds = [kind for _, kind in sorted(KINDS.items()) if hasattr(Schedule, kind.method)]
    sch = cache.remembered(
        ("autoschedule", mod, cpu, num_threads(), hints),
        lambda: auto.autoschedule(mod, target, constants=hints.constants, sizes=hints.sizes),
        shared=kinds,
    )
    sch.seed(None)
    return sch
