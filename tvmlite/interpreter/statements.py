"""The reference interpreter. It knows only the IR, so that a fault elsewhere cannot hide by being repeated here."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tvmlite.interpreter import races, scalars
from tvmlite.interpreter.arguments import bind_arguments
from tvmlite.interpreter.evaluation import Access, Evaluator
from tvmlite.interpreter.memory import ExecutionError, Memory, View, span
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as S
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, PrimExpr, Var
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.traversal import walk

Step = Callable[[], None]

_HINTS = ("assume", "tvm_storage_sync")  # opaque calls that do nothing in a run of one statement at a time


def interpret(func: PrimFunc | IRModule, *arrays: Any) -> None:
    """Run a function on NumPy arrays and scalars, in place.

    Raises ExecutionError, and leaves the arrays as they were, on an access out of bounds or a failed assertion, and
    when an unwritten temporary or a race decides an index, a branch or a parameter's final contents.
    """
    func = main_function(func)
    spoiled: races.Spoiled = {}
    with room_to_recurse(), np.errstate(all="ignore"):
        results = _run(func, arrays, spoiled)
        if spoiled:
            results = _run(func, arrays, spoiled)
    for array, contents in results:
        array[...] = contents


def main_function(func: PrimFunc | IRModule) -> PrimFunc:
    functions = as_module(func).functions
    if len(functions) != 1 and "main" not in functions:
        raise ValueError(f"the module has no main function; pass one of {list(functions)}, as mod[name]")
    return functions["main"] if "main" in functions else next(iter(functions.values()))


def _run(func: PrimFunc, arrays: Sequence[Any], spoiled: races.Spoiled) -> list[tuple[Any, Any]]:
    compiler = _Compiler(spoiled)
    parameters = bind_arguments(func, arrays, compiler)
    compiler.bound.update(var for var, _ in compiler.slots)
    compiler.statement(func.body)()
    return [result for parameter in parameters for result in parameter.result()]


def _in_order(steps: Sequence[Step]) -> Step:
    def run() -> None:
        for step in steps:
            step()

    return steps[0] if len(steps) == 1 else run


class _Compiler(Evaluator):
    """Statements, compiled to closures."""

    def __init__(self, spoiled: races.Spoiled) -> None:
        super().__init__()
        self.spoiled = spoiled
        self.numbers = itertools.count()  # for allocations and runs of loops
        self.bound: set[Var] = set()
        self.origins: dict[Var, Callable[[], int]] = {}  # where in its memory the `data` of a window points

    def statement(self, stmt: S.Stmt) -> Step:
        match stmt:
            case S.BufferStore():
                combiner = self.accumulators.get(stmt.target) or races.combiner_of(stmt)
                with self._accumulating({stmt.target: combiner}):
                    return self._store(stmt)
            case S.For():
                return self._loop(stmt)
            case S.BlockRealize():
                axes = [self._assignment(var, value) for var, value in stmt.bindings.items()]
                return self._branch(stmt.predicate, _in_order([*axes, self.statement(stmt.block)]))
            case S.Block():
                return self._block(stmt)
            case S.IfThenElse():
                return self._branch(stmt.condition, *map(self.statement, stmt.children))
            case S.While():
                return self._while(stmt)
            case S.LetStmt():
                return _in_order([self._assignment(stmt.var, stmt.value), self.statement(stmt.body)])
            case S.Allocate() | S.DeclBuffer():
                declare = self._declaration(stmt.buffer, allocates=isinstance(stmt, S.Allocate))
                return _in_order([declare, self.statement(stmt.body)])
            case S.AssertStmt():
                return self._branch(stmt.condition, _in_order([]), _failure(stmt))
            case S.Evaluate():
                is_hint = isinstance(stmt.value, Call) and stmt.value.op in _HINTS
                return _in_order([] if is_hint else self.lanes(stmt.value))
            case S.SeqStmt() | S.AttrStmt():
                return _in_order([self.statement(child) for child in stmt.children])
        raise ExecutionError(f"the interpreter cannot run a {type(stmt).__name__}")

    @contextmanager
    def _accumulating(self, combiners: Mapping[Any, object]) -> Iterator[None]:
        outer, self.accumulators = self.accumulators, {**self.accumulators, **combiners}
        yield
        self.accumulators = outer

    def _store(self, store: S.BufferStore) -> Step:
        values = self.lanes(store.value)
        accesses = [Access(self, store.target, lane, "write") for lane in range(len(values))]
        if len(values) == 1:
            value, locate, write = values[0], accesses[0].locate, accesses[0].write
            return lambda: write(locate(), value())

        def run() -> None:
            pending = [(access, access.locate(), value()) for access, value in zip(accesses, values, strict=True)]
            for access, position, result in pending:
                access.write(position, result)

        return run

    def _assignment(self, var: Var, expr: PrimExpr) -> Step:
        def lane_step(slot: list[Any], value: Callable[[], Any]) -> Step:
            def run() -> None:
                slot[0] = value()

            return run

        self.bound.add(var)
        return _in_order([lane_step(self.slot(var, lane), value) for lane, value in enumerate(self.lanes(expr))])

    def _branch(self, condition: PrimExpr, then: Step, otherwise: Step = lambda: None) -> Step:
        holds = self.defined(condition, "the condition")
        return lambda: then() if holds() else otherwise()

    def _while(self, loop: S.While) -> Step:
        holds, body = self.defined(loop.condition, "the condition"), self.statement(loop.body)

        def run() -> None:
            while holds():
                body()

        return run

    def _loop(self, loop: S.For) -> Step:
        self.bound.add(loop.loop_var)
        start, extent = self.defined(loop.min, "the loop start"), self.defined(loop.extent, "the loop extent")
        slot, body, detectors = self.slot(loop.loop_var), self.statement(loop.body), self.detectors

        fit = int if ops.as_int(loop.extent) is not None else scalars.fitting(loop.loop_var.dtype)

        def values() -> range:
            first = start()
            return range(first, fit(first + extent()))  # the end is right even if the extent wraps

        def in_order() -> None:
            for slot[0] in values():
                body()

        def at_once() -> None:
            for outer in detectors:
                if loop.thread_binding and outer.loop.thread_binding == loop.thread_binding:
                    was_cooperating, outer.is_cooperating = outer.is_cooperating, True
                    in_order()
                    outer.is_cooperating = was_cooperating
                    return
            iterations = values()
            detectors.append(detector := races.RaceDetector(loop, next(self.numbers), self.spoiled))
            for iteration in iterations:
                slot[0] = detector.iteration = iteration
                body()
            detectors.pop().finish()

        return at_once if loop.is_unordered else in_order

    def _block(self, block: S.Block) -> Step:
        outer = set(self.bound)
        steps = [self._declaration(buffer, allocates=True) for buffer in block.alloc_buffers]
        steps += [self._window(match) for match in block.match_buffers]
        if block.init is not None:
            stores = [stmt for stmt in walk(block.init) if isinstance(stmt, S.BufferStore)]
            with self._accumulating({store.target: races.INIT for store in stores}):
                steps.append(self._branch(block.init_condition, self.statement(block.init)))
        with self._accumulating(dict.fromkeys(races.arg_extremum_targets(block), races.ARG_EXTREMUM)):
            steps.append(self.statement(block.body))
        self.bound = outer
        return _in_order(steps)

    def _integers(self, exprs: Sequence[PrimExpr], role: str) -> Callable[[], list[int]]:
        values = [self.defined(expr, role) for expr in exprs]
        return lambda: [value() for value in values]

    def _declaration(self, buffer: Buffer, *, allocates: bool) -> Step:
        role = f"the layout of {buffer.name}:"
        shape, strides = self._integers(buffer.shape, role), self._integers(buffer.strides, role)
        offset, data, view = self.defined(buffer.elem_offset, role), self.slot(buffer.data), self.views[buffer]
        origin = self.origins.get(buffer.data, lambda: 0)

        def run() -> None:
            if allocates:
                cells = [None] * ((offset() + span(shape(), strides())) * dtypes.lanes(buffer.dtype))
                data[0] = Memory(next(self.numbers), dtypes.element(buffer.dtype), cells, is_temporary=True)
            if not isinstance(data[0], Memory):
                raise ExecutionError(f"the data of {buffer.name} points to no memory that the interpreter knows")
            view[0] = View.of(data[0], origin() + offset(), shape(), strides())

        return run

    def _window(self, match: S.MatchBufferRegion) -> Step:
        buffer, region = match.buffer, match.source.region
        role = f"the window {buffer.name}:"
        starts = self._integers([part.min for part in region], role)
        shape = self._integers([part.extent for part in region[len(region) - len(buffer.shape) :]], role)
        source, view = self.views[match.source.buffer], self.views[buffer]
        layout = (buffer.data, buffer.elem_offset, *buffer.shape, *buffer.strides)
        symbols = [(n, var) for n, var in enumerate(layout) if isinstance(var, Var) and var not in self.bound]
        self.bound.update(var for _, var in symbols)
        slots = [(n, self.slot(var)) for n, var in symbols]
        declared = self.defined(buffer.elem_offset, role)
        self.origins[buffer.data] = lambda: view[0].offset - declared()

        def run() -> None:
            view[0] = window = source[0].window(starts(), shape())
            actual = (window.memory, window.offset, *window.shape, *window.strides)
            for n, slot in slots:
                slot[0] = actual[n]

        return run


def _failure(assertion: S.AssertStmt) -> Step:
    def fail() -> None:
        raise ExecutionError(f"assertion `{assertion.condition}` failed: {assertion.message}")

    return fail
