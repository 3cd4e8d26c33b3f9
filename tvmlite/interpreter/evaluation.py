"""Expressions and accesses, compiled to closures. A vector is one closure for each lane."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tvmlite.interpreter import scalars
from tvmlite.interpreter.memory import ExecutionError, Memory, Undefined, View, element_name
from tvmlite.interpreter.races import RaceDetector
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as E
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.lanes import lane_indices, picked_lanes, runs_over_rows

Thunk = Callable[[], Any]
Slot = list[Any]  # holds one value, which closures share


class Evaluator:
    def __init__(self) -> None:
        self.slots: dict[tuple[E.Var, int], Slot] = {}
        self.views: defaultdict[Buffer, Slot] = defaultdict(lambda: [None])
        self.detectors: list[RaceDetector] = []  # of the loops that are running
        self.accumulators: dict[E.PrimExpr, object] = {}  # the combiner of each, in the statement being compiled

    def slot(self, var: E.Var, lane: int = 0) -> Slot:
        if (var, lane) not in self.slots:
            self.slots[var, lane] = [Undefined(f"{var.name} is used where it is not defined")]
        return self.slots[var, lane]

    def lanes(self, expr: E.PrimExpr) -> list[Thunk]:
        return [self.value(expr, lane) for lane in range(dtypes.lanes(expr.dtype))]

    def defined(self, expr: E.PrimExpr, role: str) -> Thunk:
        """A scalar that steers the run, and so must be defined."""
        value = self.value(expr)

        def checked() -> Any:
            if type(result := value()) is Undefined:
                raise result.fault(f"{role} `{expr}` depends on it")
            return result

        return value if isinstance(expr, E.IntImm) else checked

    def value(self, expr: E.PrimExpr, lane: int = 0) -> Thunk:
        if dtypes.lanes(expr.dtype) == 1:
            lane = 0
        dtype = dtypes.element(expr.dtype)
        match expr:
            case E.Var():
                slot = self.slot(expr, lane)
                return lambda: slot[0]
            case E.IntImm() | E.FloatImm() | E.StringImm():
                constant = expr.value
                return lambda: constant
            case E.BufferLoad():
                return self._load(expr, lane)
            case E.Broadcast():
                return self.value(expr.value)
            case E.Call() if picks := picked_lanes(expr):
                return self.value(*picks[lane])
            case E.Call(op="dp4a", args=(a, b, total)):
                fit = scalars.fitting(dtype)
                factors = [self.value(side, 4 * lane + n) for n in range(4) for side in (a, b)]
                return _strict(
                    lambda start, *xs: fit(start + sum(x * y for x, y in zip(xs[::2], xs[1::2], strict=True))),
                    [self.value(total, lane), *factors],
                )
            case E.Call(op="vscale"):
                return lambda: ops.VSCALES[0]
            case E.Call() if expr.is_opaque:
                return _opaque(expr)
            case E.Call(op="reinterpret"):
                source = dtypes.element(expr.args[0].dtype)
                return _strict(lambda *xs: scalars.reinterpreted([*xs], source, dtype)[lane], self.lanes(expr.args[0]))
        operands = [self.value(operand, lane) for operand in expr.operands]
        source = dtypes.element(expr.operands[0].dtype)
        match expr:
            case E.And():
                return _choice(operands[0], operands[1], lambda: 0)
            case E.Or():
                return _choice(operands[0], lambda: 1, operands[1])
            case E.Call(op="if_then_else"):
                return _choice(*operands)
            case E.Select():
                return _select(*operands)
            case E.Mul() if not dtypes.is_float(source):
                return _integer_product(scalars.binary(E.Mul, source), *operands)
            case E.BinaryOp():
                return _strict(scalars.binary(type(expr), source), operands)
            case E.Not():
                return _strict(lambda x: 0 if x else 1, operands)
            case E.Cast():
                return _strict(scalars.conversion(source, dtype), operands)
            case E.Ramp():
                fit = scalars.fitting(dtype)
                return _strict(lambda base, stride: fit(base + stride * lane), operands)
            case E.Call():
                return _strict(scalars.intrinsic(expr.op, source, dtype), operands)
        raise ExecutionError(f"the interpreter cannot evaluate a {type(expr).__name__}")

    def _load(self, load: E.BufferLoad, lane: int) -> Thunk:
        access = Access(self, load, lane, "read")
        locate, read = access.locate, access.read
        return lambda: read(locate())


class Access:
    """One lane of a load or store."""

    def __init__(self, evaluator: Evaluator, target: E.BufferLoad, lane: int, verb: str) -> None:
        self.buffer, self.verb = target.buffer, verb
        self.dtype, self.width = dtypes.element(self.buffer.dtype), dtypes.lanes(self.buffer.dtype)
        index_lane, self.lane = divmod(lane, self.width)
        indices: Sequence[E.PrimExpr] = target.indices
        if runs_over_rows(self.buffer, indices):
            indices = lane_indices(self.buffer, indices, ops.const(index_lane))
        self.indices = [evaluator.value(index, index_lane) for index in indices]
        self.view, self.detectors = evaluator.views[self.buffer], evaluator.detectors
        self.combiner = evaluator.accumulators.get(target)

    def element(self) -> str:
        return element_name(self.buffer.name, [index() for index in self.indices])

    def locate(self) -> int:
        """The lane's position in memory, counted in lanes of the buffer's type."""
        view: View | None = self.view[0]
        if view is None:
            raise ExecutionError(f"buffer {self.buffer.name} is used where it is not declared")
        position = view.offset
        for index, stride, valid in zip(self.indices, view.strides, view.valid):  # noqa: B905  (a keyword is slow)
            at = index()
            if type(at) is Undefined:
                raise at.fault(f"an index of {self.buffer.name} depends on it")
            if at not in valid:
                raise self._out_of_bounds()
            position += at * stride
        return position * self.width + self.lane

    def read(self, position: int) -> Any:
        memory: Memory = self.view[0].memory
        if memory.dtype == self.dtype:
            return self._read_cell(memory, position)
        cells, index = self._cells_under(memory, position)
        values = [self._read_cell(memory, cell) for cell in cells]
        return _first_undefined(values) or scalars.reinterpreted(values, memory.dtype, self.dtype)[index]

    def write(self, position: int, value: Any) -> None:
        memory: Memory = self.view[0].memory
        if memory.dtype == self.dtype:
            self._write_cell(memory, position, value)
            return
        cells, index = self._cells_under(memory, position)
        values = [value] * len(cells)
        if type(value) is not Undefined:
            old = [cell if isinstance(cell, int | float) else 0 for cell in memory.cells[cells.start : cells.stop]]
            lanes = scalars.reinterpreted(old, memory.dtype, self.dtype)
            lanes[index] = value
            values = scalars.reinterpreted(lanes, self.dtype, memory.dtype)
        for cell, part in zip(cells, values, strict=True):
            self._write_cell(memory, cell, part)

    def _cells_under(self, memory: Memory, position: int) -> tuple[range, int]:
        """For a view of another type: the cells that hold a lane, and which of their lanes it is."""
        size, cell_size = dtypes.size_in_bytes(self.dtype), dtypes.size_in_bytes(memory.dtype)
        first, byte = divmod(position * size, cell_size)
        cells = range(first, first + max(1, size // cell_size))
        if first < 0 or cells.stop > len(memory.cells):
            raise self._out_of_bounds()
        return cells, byte // size

    def _read_cell(self, memory: Memory, cell: int) -> Any:
        if not 0 <= cell < len(memory.cells):
            raise self._out_of_bounds()
        value = memory.cells[cell]
        for detector in self.detectors:
            value = detector.read(memory, cell, self.combiner, self.element) or value
        return Undefined(f"{self.element()} is read while still unwritten") if value is None else value

    def _write_cell(self, memory: Memory, cell: int, value: Any) -> None:
        if not 0 <= cell < len(memory.cells):
            raise self._out_of_bounds()
        for detector in self.detectors:
            detector.write(memory, cell, value, self.combiner, self.element)
        memory.cells[cell] = value

    def _out_of_bounds(self) -> ExecutionError:
        shape = self.view[0].shape
        fits = all(index() in range(size) for index, size in zip(self.indices, shape, strict=True))
        why = "that lies outside the buffer it is a view of" if fits else f"its shape is {shape}"
        return ExecutionError(f"the {self.verb} of {self.element()} is out of bounds: {why}")


def _first_undefined(values: Sequence[Any]) -> Undefined | None:
    return next((value for value in values if type(value) is Undefined), None)


def _strict(operation: scalars.Operation, operands: Sequence[Thunk]) -> Thunk:
    """An operation whose result is undefined if any operand is."""
    if len(operands) == 2:
        a, b = operands

        def on_two() -> Any:
            x, y = a(), b()
            return x if type(x) is Undefined else y if type(y) is Undefined else operation(x, y)

        return on_two

    def on_any() -> Any:
        values = [operand() for operand in operands]
        return _first_undefined(values) or operation(*values)

    return on_any


def _integer_product(multiply: scalars.Operation, a: Thunk, b: Thunk) -> Thunk:
    """Zero times any integer is zero, whatever the memory held."""

    def product() -> Any:
        x, y = a(), b()
        if type(x) is Undefined or type(y) is Undefined:
            return 0 if 0 in (x, y) else _first_undefined((x, y))
        return multiply(x, y)

    return product


def _choice(condition: Thunk, if_true: Thunk, if_false: Thunk) -> Thunk:
    def choose() -> Any:
        if type(test := condition()) is Undefined:
            if_true(), if_false()  # either may be taken, so both must stay in bounds
            return test
        return if_true() if test else if_false()

    return choose


def _select(condition: Thunk, if_true: Thunk, if_false: Thunk) -> Thunk:
    def select() -> Any:
        test, a, b = condition(), if_true(), if_false()
        return test if type(test) is Undefined else a if test else b

    return select


def _opaque(call: E.Call) -> Thunk:
    def refuse() -> Any:
        raise ExecutionError(f"the interpreter cannot run the opaque call `{call}`; only a built kernel can")

    return refuse
