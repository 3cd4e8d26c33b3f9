"""Long runs of an output that cannot stay in cache go straight to memory.

An ordinary store first reads the line that it changes. Stores that bypass the cache save that read, which is a third
of the traffic of a copy. AArch64 cores notice such runs by themselves.
"""

from __future__ import annotations

from dataclasses import replace

from tvmlite.analysis.annotations import STREAM_STORES, Choices
from tvmlite.analysis.memory import touched
from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.stmt import BufferStore, For, ForKind, Stmt
from tvmlite.ir.traversal import map_statements
from tvmlite.lowering.marks import STREAM
from tvmlite.target import Cpu

STREAM_ALIGNMENT = 16  # in bytes; the instruction needs it, and large NumPy arrays have it
LEAST_RUN_BYTES = 2048  # the lines at a run's ends are written in part, which is slow


def is_worth_streaming(func: PrimFunc, output: Buffer, cpu: Cpu) -> bool:
    is_large = sum(map(_bytes, func.buffers)) >= cpu.l3_bytes * 3 // 4 and _bytes(output) >= cpu.l3_bytes // 4
    return cpu.is_x86 and is_large


def mark_streams(func: PrimFunc, cpu: Cpu, choices: Choices) -> PrimFunc:
    reads = touched(func.body).reads
    outputs = {b.data: is_worth_streaming(func, b, cpu) for b in func.buffers if cpu.is_x86 and b.data not in reads}

    def mark(loop: Stmt) -> Stmt:
        match loop:
            case For(body=For(kind=ForKind.VECTORIZED, body=BufferStore() as store) as lanes):
                asked = choices.get(store.uid, {}).get(STREAM_STORES)
                is_wanted = store.buffer.data in outputs and (outputs[store.buffer.data] if asked is None else asked)
                if is_wanted and _writes_run(loop, lanes, store, 0 if asked else LEAST_RUN_BYTES):
                    return replace(loop, body=replace(lanes, annotations={**lanes.annotations, STREAM: True}))
        return loop

    return func.with_body(map_statements(func.body, mark))


def _bytes(buffer: Buffer) -> int:
    """Zero for a symbolic shape."""
    return (ops.as_int(buffer.span("int64")) or 0) * dtypes.size_in_bytes(buffer.dtype)


def _writes_run(loop: For, lanes: For, store: BufferStore, least_bytes: int) -> bool:
    width = ops.as_int(lanes.extent) or 0
    step_bytes = width * dtypes.size_in_bytes(store.buffer.dtype)
    moving, _ = Analyzer().exact(store.indices[0]).varying({loop.loop_var, lanes.loop_var})
    return (
        moving.terms == {loop.loop_var: width, lanes.loop_var: 1}
        and step_bytes % STREAM_ALIGNMENT == 0
        and step_bytes * (ops.as_int(loop.extent) or 0) >= least_bytes
    )
