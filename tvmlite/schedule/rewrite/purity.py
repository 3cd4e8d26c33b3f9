"""Blocks whose values depend on their axes alone, and so may run anywhere, any number of times.

These checks look only at structure. They let the commonest steps skip the exact check.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvmlite.analysis.context import Access
from tvmlite.analysis.independence import filled_box, is_one_sum
from tvmlite.analysis.operations import Operation, shared_depth
from tvmlite.arith.intervals import Interval
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.stmt import Block, BufferStore, IterVar


def defines_its_buffer(block: Block, own: Sequence[Operation], others: Sequence[Operation]) -> bool:
    """Whether `block` alone writes its buffer, at its own spatial axes, from inputs that are final before it starts.

    `own` are its operations, and `others` the rest of those that touch the same memory.
    """
    store = block.body
    if not isinstance(store, BufferStore) or len(own) != len(block.children) or block.match_buffers:
        return False
    memory, update = store.buffer.data, own[-1]
    spatial = [axis.var for axis in block.iter_vars if not axis.is_reduce]
    return (
        len(store.indices) == len(spatial)
        and set(store.indices) == set(spatial)
        and all(len(op.writes) == 1 and op.identity.keys() == op.context.axes.keys() for op in own)
        and all(_in_domain(update, axis) for axis in block.iter_vars)
        and (
            _is_whole_sum(block, own, others)
            if block.init is not None
            else not update.reads_from(memory) and len(spatial) == len(block.iter_vars)
        )
        and not any(op.writes_to(memory) for op in others)
        and inputs_are_final(own, others)
    )


def _in_domain(op: Operation, axis: IterVar) -> bool:
    value = op.context.axes[axis.var]
    return Interval.of(axis.dom).contains(Interval(value, value), op.context.known)


def _is_whole_sum(block: Block, own: Sequence[Operation], others: Sequence[Operation]) -> bool:
    """Whether each element gets every term of its reduce domain once, before anything reads it."""
    update, memory = own[-1], own[-1].writes[0].buffer.data
    is_read_midway = any(shared_depth([update, op]) for op in others if op.accesses(memory))
    return is_one_sum(own, memory, 0) and not is_read_midway and update.runs_once and runs_everywhere(block, update)


def runs_everywhere(block: Block, op: Operation) -> bool:
    """Whether a block runs at every point of its domain."""
    space = decl_buffer([axis.dom.extent for axis in block.iter_vars])
    point = Access(space, tuple(op.context.axes[axis.var] - axis.dom.min for axis in block.iter_vars))
    return fills_buffer(op, point)


def fills_buffer(op: Operation, write: Access) -> bool:
    """Whether, over the whole run, a write reaches every element of its buffer."""
    box, known = filled_box(op, write, 0, 0), op.context.known_at(0)
    return box is not None and all(
        have.contains(Interval.of(whole), known) for have, whole in zip(box, write.buffer.whole().region, strict=True)
    )


def inputs_are_final(own: Sequence[Operation], others: Sequence[Operation]) -> bool:
    """Whether all that writes the inputs of `own` has finished before any of it starts."""
    inputs = {read.buffer.data for op in own for read in op.reads}
    writers = [op for op in others if any(write.buffer.data in inputs for write in op.writes)]
    return all(op.order < own[0].order and shared_depth([op, own[0]]) == 0 for op in writers)
