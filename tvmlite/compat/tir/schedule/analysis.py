"""TVM's `tir.schedule.analysis`: what schedule rules ask before they take a step. Nothing here changes a schedule."""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.context import ranges_of
from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.compat.arith.iter_maps import IterSplitExpr, normalize_iter_map_to_expr, normalize_to_iter_sum
from tvmlite.compat.tir.schedule.mappings import (
    AutoTensorizeMappingInfo,
    TensorizeInfo,
    get_auto_tensorize_mapping_info,
    get_tensorize_loop_mapping,
)
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Operand, PrimExpr, Var
from tvmlite.ir.stmt import For
from tvmlite.schedule.handles import BlockLike
from tvmlite.schedule.index_map import IndexMap, index_dtype
from tvmlite.schedule.schedule import Schedule
from tvmlite.schedule.sref import keys_within

__all__ = [
    "AutoTensorizeMappingInfo", "TensorizeInfo", "get_auto_tensorize_mapping_info", "get_tensorize_loop_mapping",
    "has_block", "is_output_block", "suggest_index_map",
]  # fmt: skip


def has_block(sch: Schedule, block_name: str) -> bool:
    """Whether a block has this name: in the function that `work_on` chose, or else in any."""
    functions = [func for name, func in sch.mod.functions.items() if sch.func_working_on in (None, name)]
    return any(block_name in keys_within(func.body) for func in functions)


def is_output_block(sch: Schedule, block: BlockLike) -> bool:
    """Whether the block writes a parameter of its function."""
    sref = sch.get_sref(block)
    written = sref.context.beneath(touched(sref.stmt).writes)
    return any(buffer.data in written for buffer in sch.mod[sref.function].buffers)


def suggest_index_map(
    buffer: Buffer, indices: Sequence[Operand], loops: Sequence[For], predicate: Operand = True
) -> IndexMap | None:
    """A layout of `buffer` in which these loops visit `buffer[indices]` in the order of memory.

    None unless the offset of that element is a number whose digits are digits of the loop variables.
    """
    ranges, dtype = ranges_of(loops), index_dtype(buffer.shape)
    dense = buffer.like(buffer.name)
    offset = normalize_to_iter_sum(dense.element_offset(buffer.checked_indices(indices)), ranges)
    digits = offset.args
    known = Analyzer().assuming(*[size > 0 for size in buffer.shape])
    places = [*[digit.scale * digit.extent for digit in digits[1:]], ops.const(1)]
    is_dense = digits and all(map(known.can_prove_equal, [digit.scale for digit in digits], places))
    if not is_dense or ops.as_int(offset.base) != 0:
        return None

    def loop_order(digit: IterSplitExpr) -> tuple[int, int]:
        used = normalize_iter_map_to_expr(digit).vars
        return min(n for n, var in enumerate(ranges) if var in used), -(ops.as_int(digit.lower_factor) or 0)

    axes = [Var(f"i{n}", dtype) for n in range(len(buffer.shape))]
    known = known.with_ranges(zip(axes, buffer.whole().region, strict=True))

    def coordinate(digit: IterSplitExpr) -> PrimExpr:
        above = dense.element_offset(axes) // digit.scale
        return known.simplify(above if digit is digits[0] else above % digit.extent)

    return IndexMap(axes, [coordinate(digit) for digit in sorted(digits, key=loop_order)])
