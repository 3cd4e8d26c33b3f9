"""What TVM's authors of schedules test with. `tvmlite.testing` checks results; these check structure."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tvmlite.ir.equality import assert_structural_equal
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.trace import Trace

__all__ = ["assert_structural_equal_ignore_global_symbol", "verify_trace_roundtrip"]


def assert_structural_equal_ignore_global_symbol(func1: PrimFunc, func2: PrimFunc, *args: Any, **kwargs: Any) -> None:
    assert_structural_equal(func1.without_attr("global_symbol"), func2.without_attr("global_symbol"), *args, **kwargs)


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = ("python", "json"),
) -> Schedule:
    """Replay the trace on `mod` from each format. It must give the same module and trace. Returns the last replay."""
    from tvmlite.compat import tir
    from tvmlite.script import tir as T

    formats = [text_format] if isinstance(text_format, str) else list(text_format)
    if not formats or not {"python", "json"}.issuperset(formats):
        raise ValueError(f'the formats are "python" and "json", not {text_format!r}')
    for form in formats:
        replay = Schedule(mod, debug_mask=debug_mask)
        if form == "json":
            Trace.apply_json_to_schedule(json.loads(json.dumps(sch.trace.as_json())), replay)
        else:
            exec("\n".join(sch.trace.as_python()), {"sch": replay, "T": T, "tir": tir})
        assert_structural_equal(replay.mod, sch.mod)
        if replay.trace.as_python() != sch.trace.as_python():
            raise AssertionError(f"the trace\n{sch.trace}\ncame back from {form} as\n{replay.trace}")
    return replay
