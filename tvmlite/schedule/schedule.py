"""The Schedule class: a list of its primitives, which are declared in `primitives/`."""

from __future__ import annotations

from typing import Any

from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.schedule.handles import BlockLike, BlockRV, LoopRV
from tvmlite.schedule.primitive import Steps
from tvmlite.schedule.primitives import (
    annotate,
    caches,
    compute_at,
    inline,
    layout,
    loop_kinds,
    loops,
    queries,
    reduction,
    rfactor,
)
from tvmlite.schedule.sref import StmtSRef
from tvmlite.schedule.state import root_site


class Schedule(Steps):
    """Reshapes a module one step at a time. A step keeps the result, or raises ScheduleError and changes nothing.

    With `debug_mask="all"`, the tree is verified after each step.
    """

    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        debug_mask: str | int = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        super().__init__(mod, debug=debug_mask not in ("none", 0))

    def get(self, rand_var_or_sref: BlockLike | LoopRV | PrimExpr | StmtSRef) -> Any:
        """The block, loop or number that a handle stands for now."""
        if isinstance(rand_var_or_sref, PrimExpr):
            value = self._draft().integer(rand_var_or_sref, "a sampled value")
            return value if ops.as_int(value) is None else ops.as_int(value)
        return (rand_var_or_sref if isinstance(rand_var_or_sref, StmtSRef) else self.get_sref(rand_var_or_sref)).stmt

    def get_sref(self, rand_var_or_stmt: Any) -> StmtSRef:
        """The lasting reference for a handle, or for a loop or block of the module."""
        state, given = self._draft(), rand_var_or_stmt
        if isinstance(given, BlockRV | LoopRV | str):
            uid = (state.loop(given) if isinstance(given, LoopRV) else state.block(given)).stmt.uid
        else:
            uid = given.uid
            state.select(next((name for name, f in state.functions.items() if any(root_site(f).find(uid))), None))
        return StmtSRef(uid, lambda: self._mod[state.name or ""])

    def show(self, *style: object, **options: object) -> None:
        self._mod.show()

    get_block = get_sblock = queries.get_block
    get_loops = queries.get_loops
    get_child_blocks = queries.get_child_blocks
    get_producers = queries.get_producers
    get_consumers = queries.get_consumers
    get_output_blocks = queries.get_output_blocks

    split = loops.split
    fuse = loops.fuse
    reorder = loops.reorder

    parallel = loop_kinds.parallel
    vectorize = loop_kinds.vectorize
    unroll = loop_kinds.unroll
    bind = loop_kinds.bind

    reverse_compute_at = compute_at.reverse_compute_at
    compute_at = compute_at.compute_at
    compute_inline = inline.compute_inline
    reverse_compute_inline = inline.reverse_compute_inline

    cache_read = caches.cache_read
    cache_write = caches.cache_write

    decompose_reduction = reduction.decompose_reduction
    rfactor = rfactor.rfactor

    transform_layout = layout.transform_layout

    unannotate = annotate.unannotate
    annotate_buffer_access = annotate.annotate_buffer_access
    unsafe_hide_buffer_access = annotate.unsafe_hide_buffer_access
    annotate = annotate.annotate
