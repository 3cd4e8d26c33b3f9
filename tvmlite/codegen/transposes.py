"""Transposing a square of values in registers."""

from __future__ import annotations

from tvmlite.codegen import memory
from tvmlite.codegen.builder import Function, Value
from tvmlite.codegen.expressions import Scope
from tvmlite.ir import ops
from tvmlite.ir.expr import BufferLoad, Ramp
from tvmlite.ir.stmt import For
from tvmlite.ir.traversal import substitute


def load_square(scope: Scope, square: For, lanes: For, load: BufferLoad) -> list[Value]:
    """For each row of the square, what `load` gives in all the lanes. Each lane's part is read as one vector."""
    side, columns = ops.as_int(square.extent) or 1, []
    for lane in range(ops.as_int(lanes.extent) or 1):
        start = substitute(load.indices[0], {square.loop_var: 0, lanes.loop_var: lane})
        address = scope.address(load.buffer, Ramp(scope.known.simplify(start), ops.const(1, start.dtype), side))
        columns.append(memory.load(scope.f, address, None))
    return _transposed(scope.f, columns + [columns[0]] * (side - len(columns)))


def _transposed(f: Function, rows: list[Value]) -> list[Value]:
    """Swap the off-diagonal halves, then the quarters within them, and so on."""
    side, rows = len(rows), list(rows)
    step = side // 2
    while step:
        for top in [n for n in range(side) if not n & step]:
            a, b = rows[top], rows[top + step]
            rows[top] = f.shuffle(a, b, [side + n - step if n & step else n for n in range(side)])
            rows[top + step] = f.shuffle(a, b, [side + n if n & step else n + step for n in range(side)])
        step //= 2
    return rows
