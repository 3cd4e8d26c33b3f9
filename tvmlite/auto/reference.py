"""The unscheduled program as a check on the winner. Run in full it can take longer than the whole search."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, replace

from tvmlite.analysis.memory import touched
from tvmlite.ir import dtypes, ops
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.stmt import Block, BlockRealize, BufferStore, For, Stmt, statements
from tvmlite.ir.traversal import Rewriter, all_expressions, walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import LoopRV
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import root_sref

_SECONDS_PER_STORE = 4e-9  # in a plain loop nest that misses the cache
_PRECISIONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "float64": 2.0**-52}
_LEAST_TOLERANCE = 1e4  # in units of the type's precision


@dataclass(frozen=True)
class Reference:
    mod: IRModule
    is_sample: bool  # if so, it says nothing about the elements that it leaves unchanged
    tolerance: float


def reference_for(mod: IRModule, entry: str, seconds: float) -> Reference:
    """The program itself if it should run within the time; otherwise, where possible, a sample of its iterations."""
    func, tolerance = mod[entry], _tolerance(mod[entry])
    if (step := math.ceil(_stores(func.body) * _SECONDS_PER_STORE / max(seconds, 1e-3))) > 1:
        with suppress(ScheduleError):
            if sample := _sample(func, step):
                return Reference(IRModule({**mod.functions, entry: sample}), True, tolerance)
    return Reference(mod, False, tolerance)


def _stores(stmt: Stmt) -> int:
    repeats = (ops.as_int(stmt.extent) or 1) if isinstance(stmt, For) else 1
    return repeats * (isinstance(stmt, BufferStore) + sum(map(_stores, stmt.children)))


def _tolerance(func: PrimFunc) -> float:
    """A sum in another order rounds otherwise, by up to the precision for each of its terms."""
    used = {dtypes.element(expr.dtype) for expr in all_expressions(func.body)}
    precision = max([_PRECISIONS.get(dtype, 0.0) for dtype in used], default=0.0)
    blocks = [stmt for stmt in walk(func.body) if isinstance(stmt, Block)]
    terms = [math.prod(ops.as_int(a.dom.extent) or 1 for a in block.iter_vars if a.is_reduce) for block in blocks]
    return max(min(precision * _LEAST_TOLERANCE, 2e-2), 16 * precision, precision * max(terms, default=1))


def _sample(func: PrimFunc, step: int) -> PrimFunc | None:
    """The last loop nest runs only one in `step` of its outer iterations, with what they need of earlier stages."""
    if not isinstance(func.body, BlockRealize):
        return None
    sch = Schedule(func)
    if not (blocks := sch.get_child_blocks(func.body.block.name_hint)):
        return None
    outer, count = [], 1
    for loop in sch.get_loops(blocks[-1]):
        if count < 4 * step:
            outer.append(loop)
            count *= ops.as_int(sch.get(loop).extent) or 1
    while outer and not _is_independent(sch, outer[-1]):
        outer.pop()
    if not outer:
        return None
    fused = sch.fuse(*outer)
    for block in reversed(blocks[:-1]):
        with suppress(ScheduleError):
            sch.compute_at(block, fused)
    func, nest = sch.mod["main"], sch.get(fused)
    *earlier, last = statements(func.body.children[0].children[-1])
    written, extent = touched(nest).writes, ops.as_int(nest.extent)
    if last.uid is not nest.uid or extent is None or any(written & touched(other).writes for other in earlier):
        return None
    if not _is_independent(sch, fused):
        return None
    step = next(n for n in itertools.count(step) if math.gcd(n, 30 * extent) == 1)  # to land all over the tiles
    body = Rewriter({nest.loop_var: nest.min + extent - 1 - nest.loop_var * step}).stmt(nest.body)
    sampled = replace(nest, min=0, extent=-(-extent // step), body=body)
    return func.with_body(next(root_sref(func).find(nest.uid)).replaced(sampled))


def _is_independent(sch: Schedule, loop: LoopRV) -> bool:
    try:
        sch.copy().parallel(loop)
    except ScheduleError:
        return False
    return True
