"""The Schedule class: a list of its primitives, which are declared in `primitives/`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tvmlite.ir import ops
from tvmlite.ir.expr import PrimExpr, Var
from tvmlite.ir.function import IRModule, PrimFunc
from tvmlite.ir.stmt import Stmt
from tvmlite.ir.verify import size_vars
from tvmlite.schedule.diff import last_change
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, BlockRV, ExprRV, Handle, Location, LoopRV, UnknownHandleError
from tvmlite.schedule.inspection import FollowingSRef, ScheduleState, is_debugging
from tvmlite.schedule.primitive import Steps
from tvmlite.schedule.primitives import (
    adopt,
    annotate,
    block_layout,
    blockize,
    caches,
    compute_at,
    decompose_padding,
    epilogue,
    index_tables,
    inline,
    layout,
    loop_kinds,
    loops,
    nests,
    pad_einsum,
    parts,
    queries,
    reduction,
    reindex,
    reorder,
    rfactor,
    rolling_buffer,
    rolling_update,
    sampling,
    specialize,
    storage,
    tabulate,
    tensorize,
    tile_caches,
    widen,
)
from tvmlite.script.display import Listing

if TYPE_CHECKING:
    from tvmlite.report import Report
    from tvmlite.target.options import TargetLike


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
        super().__init__(mod, seed, debug=is_debugging(debug_mask))

    @property
    def state(self) -> ScheduleState:
        """The loops and blocks with their parents and dependences. It follows later steps."""
        return ScheduleState.following(self)

    @property
    def func_working_on(self) -> str | None:
        """The function in which blocks are looked up by name."""
        return self._default

    def get(self, rand_var_or_sref: BlockLike | LoopRV | PrimExpr | FollowingSRef) -> Any:
        """The block, loop or number that a handle stands for now."""
        if isinstance(rand_var_or_sref, PrimExpr):
            self._require_own(rand_var_or_sref)
            value = self._state().integer(rand_var_or_sref, "a sampled value")
            return value if ops.as_int(value) is None else ops.as_int(value)
        return (
            rand_var_or_sref if isinstance(rand_var_or_sref, FollowingSRef) else self.get_sref(rand_var_or_sref)
        ).stmt

    def get_sref(self, rand_var_or_stmt: Any) -> FollowingSRef:
        """The lasting reference for a handle, or for a loop or block of the module."""
        state, given = self._state(), rand_var_or_stmt
        self._require_own(given)
        if isinstance(given, LoopRV) and isinstance(given.uid, Location):
            return FollowingSRef(self, given.function, given.uid)
        if not isinstance(given, Stmt):
            given = (state.loop(given) if isinstance(given, LoopRV) else state.block(given)).stmt
        if (sref := self.state.get_sref(given, state.name)) is None:
            raise ScheduleError(f"this {type(given).__name__} is not a loop or block of the module")
        return sref

    def get_size(self, name: str) -> Var:
        """The symbolic size or scalar parameter with this name. A trace refers to one so."""
        for _, func in sorted(self._mod.functions.items(), key=lambda entry: entry[0] != self._default):
            for var in [*size_vars(func), *func.params]:
                if var.name == name and var.dtype != "handle":
                    return var
        raise ScheduleError(f"the module has no symbolic size or scalar parameter named {name!r}")

    def remove_rv(self, rand_var: BlockRV | LoopRV | PrimExpr) -> None:
        """Forget a handle."""
        self._require_own(rand_var)
        self._handles.discard(rand_var)

    def _require_own(self, handle: object) -> None:
        if isinstance(handle, Handle | ExprRV) and handle not in self._handles:
            raise UnknownHandleError(f"the handle {handle.name} was removed, or is not one of this schedule's")

    def show(self, *style: object, **options: object) -> None:
        self._mod.show()

    def diff(self) -> Listing:
        """What the last step changed, as a unified diff of the script."""
        return last_change(self._history, self._mod.functions)

    def report(self, target: TargetLike = None, sizes: Mapping[str, int] | None = None) -> Report:
        """Each block's recomputation, lanes and threads, and each temporary's size. `sizes` fixes symbolic ones."""
        from tvmlite.report import report

        return report(self._mod, target, sizes)

    get_block = get_sblock = queries.get_block
    get_loops = queries.get_loops
    get_child_blocks = queries.get_child_blocks
    get_producers = queries.get_producers
    get_consumers = queries.get_consumers
    get_output_blocks = queries.get_output_blocks
    work_on = queries.work_on

    sample_categorical = sampling.sample_categorical
    sample_perfect_tile = sampling.sample_perfect_tile
    sample_partitioned_tile = sampling.sample_partitioned_tile
    sample_compute_location = sampling.sample_compute_location
    enter_postproc = sampling.enter_postproc

    adopt = adopt.adopt
    get_part = parts.get_part
    adopt_part = parts.adopt_part

    split = loops.split
    fuse = loops.fuse
    skew = loops.skew
    reorder = reorder.reorder
    specialize = specialize.specialize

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
    rolling_update = rolling_update.rolling_update

    blockize = blockize.blockize
    tensorize = tensorize.tensorize

    transform_layout = layout.transform_layout
    transform_block_layout = block_layout.transform_block_layout
    set_axis_separator = storage.set_axis_separator
    storage_align = storage.storage_align
    set_scope = storage.set_scope
    widen = widen.widen
    tabulate = tabulate.tabulate
    unsafe_set_dtype = storage.unsafe_set_dtype

    pad_einsum = pad_einsum.pad_einsum
    can_decompose_padding = decompose_padding.can_decompose_padding
    decompose_padding = decompose_padding.decompose_padding
    rolling_buffer = rolling_buffer.rolling_buffer
    fuse_reduction_epilogue = epilogue.fuse_reduction_epilogue

    prefetch = annotate.prefetch
    unannotate = annotate.unannotate
    annotate_buffer_access = annotate.annotate_buffer_access
    unsafe_hide_buffer_access = annotate.unsafe_hide_buffer_access
    annotate = annotate.annotate

    merge = nests.merge
    fission = nests.fission
    loop_partition = nests.loop_partition
    add_unit_loop = nests.add_unit_loop
    reorder_block_iter_var = nests.reorder_block_iter_var

    read_at = tile_caches.read_at
    write_at = tile_caches.write_at
    cache_inplace = tile_caches.cache_inplace

    cache_index = index_tables.cache_index

    reindex_cache_read = reindex.reindex_cache_read
    reindex_cache_write = reindex.reindex_cache_write
    reindex = reindex.reindex
