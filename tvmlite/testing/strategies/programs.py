"""Random programs: pipelines of stages, written as TVMScript and parsed."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st

from tvmlite.ir.dtypes import SCALARS, normalize
from tvmlite.ir.function import PrimFunc
from tvmlite.script import from_source
from tvmlite.testing.strategies.scene import Pick, picking
from tvmlite.testing.strategies.stages import IN_PLACE_STAGES, STAGES, inexact_maths, softmax_sums
from tvmlite.testing.strategies.writer import ProgramWriter

_DTYPES = ("float32", "int32", "float32", "int32", *SCALARS)  # examples shrink toward the first


class _Script(str):
    def __repr__(self) -> str:
        """Hypothesis shows a failing example as `from_source(<this>)`, which can be pasted."""
        return f"'''\n{self}'''"


def prim_funcs(
    *, max_stages: int = 4, dtypes: Sequence[str] = _DTYPES, symbolic: bool = True, in_place: bool = True
) -> st.SearchStrategy[PrimFunc]:
    """Small functions that stay in bounds on any input, and write all of their temporaries before reading them.

    On the whole numbers that `assert_equivalent` draws, their float sums are exact in any order. `symbolic` allows
    the sizes `n` and `m`, which must be positive; `in_place` allows stages that overwrite what they read.
    """
    dtypes = [normalize(dtype) for dtype in dtypes]
    if max_stages < 1 or not dtypes or not set(dtypes) <= set(SCALARS):
        raise ValueError(f"prim_funcs needs at least one stage, and dtypes from {', '.join(SCALARS)}")

    @st.composite
    def scripts(draw: st.DrawFn) -> str:
        return _Script(draw_script(picking(draw), max_stages, dtypes, symbolic, in_place))

    return scripts().map(from_source)


def draw_script(
    pick: Pick, max_stages: int = 4, dtypes: Sequence[str] = _DTYPES, symbolic: bool = True, in_place: bool = True
) -> str:
    writer = ProgramWriter(pick, dtypes, symbolic)
    for count in range(max_stages):
        if count and not writer.choose([False, True, True, True]):  # so that shrinking can drop any stage
            break
        writer.choose([*STAGES, *IN_PLACE_STAGES] if in_place else STAGES)(writer, writer.source())
    if writer.is_irregular and writer.rarely():
        writer.enclose()
    elif writer.rarely():
        (writer.choose([inexact_maths, softmax_sums]) if "float32" in dtypes else inexact_maths)(
            writer, writer.source()
        )
    return writer.script()
