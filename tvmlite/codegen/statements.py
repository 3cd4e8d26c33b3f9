"""Statements as instructions. A function returns 0, or the status of what went wrong."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from tvmlite.analysis.associativity import UserCombiner
from tvmlite.analysis.memory import touched
from tvmlite.analysis.reductions import accumulation, identity_of
from tvmlite.arith.analyzer import negated
from tvmlite.codegen import arithmetic, memory
from tvmlite.codegen.builder import Function, Value, constant, llvm_type
from tvmlite.codegen.expressions import Scope, StackBuffer
from tvmlite.codegen.transposes import load_square
from tvmlite.ir import dtypes, ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.ir.traversal import vars_used, walk
from tvmlite.lowering.marks import SECTION, SQUARE, STREAM
from tvmlite.lowering.tiles import register_tile
from tvmlite.lowering.transposes import crossing_loads

OUT_OF_MEMORY = 1
FIRST_ASSERTION = 2

_STACK_BUFFER_BYTES = 32 << 10
_STACK_BYTES = 128 << 10  # a thread's stack may be as small as 512 KiB
_HEAP_SLOTS = 16  # that the runtime keeps for each thread


@dataclass
class Frame:
    """Emits the body of one function: the kernel's own, or that of one of its parallel loops."""

    f: Function
    worker: Value
    assertions: list[str]
    stack_used: int = 0
    aliases: set[Var] = field(default_factory=set)  # pointers that a let took from other memory
    held: list[tuple[Value, Value]] = field(default_factory=list)  # slots and blocks to give back on failure

    def stmt(self, stmt: s.Stmt, scope: Scope) -> None:
        f = self.f
        scope.computed.clear()
        match stmt:
            case s.SeqStmt():
                for part in stmt.seq:
                    self.stmt(part, scope)
            case s.BufferStore():
                self.store(stmt, scope.changed(target=stmt.target))
            case s.For():
                self.loop(stmt, scope)
            case s.IfThenElse():
                test = scope.settled(stmt.condition)
                for body, condition in zip(stmt.children, (stmt.condition, negated(stmt.condition)), strict=False):
                    if test.lanes > 1:
                        self.stmt(body, scope.masked(test))
                    else:
                        with f.only_if(test):
                            self.stmt(body, scope.changed(known=scope.known.assuming(condition)))
                    test = f.binary("xor", test, 1)
            case s.LetStmt():
                if stmt.var.dtype == "handle":
                    self.aliases.add(stmt.var)
                self.stmt(stmt.body, scope.binding(stmt.var, scope.settled(stmt.value)))
            case s.Allocate():
                self.allocate(stmt, scope)
            case s.While():
                again = f.fresh("while")
                f.do(f"br label %{again}")
                f.start(again)
                with f.only_if(scope(stmt.condition)):
                    self.stmt(stmt.body, scope)
                    f.do(f"br label %{again}")
                    f.start(f.fresh("unreached"))
            case s.AssertStmt():
                self.assertions.append(stmt.message)
                self.fail_if(
                    f.binary("xor", scope(stmt.condition), 1),
                    constant(FIRST_ASSERTION + len(self.assertions) - 1, "int32"),
                )
            case s.Evaluate():
                scope(stmt.value)
            case s.AttrStmt() if stmt.attr_key == SECTION and scope.lane is None:
                self.section(stmt.body, scope)
            case s.AttrStmt() | s.DeclBuffer():
                self.stmt(stmt.body, scope)
        scope.computed.clear()

    def fail_if(self, test: Value, status: Value) -> None:
        with self.f.only_if(test):
            for slot, block in self.held:
                self.f.call("void", "tvmlite_release", slot, block)
            self.f.do(f"ret {status}")
            self.f.start(self.f.fresh("unreached"))

    def store(self, store: s.BufferStore, scope: Scope) -> None:
        f, address = self.f, scope.address(store.buffer, store.indices[0])
        if scope.lane is None or address.lanes > 1:
            memory.store(f, address, f.splat(scope(store.value), address.lanes), scope.mask)
        elif (found := accumulation(store)) and not isinstance(found.combiner, UserCombiner):  # lanes share one sum
            terms = f.splat(scope(found.term), scope.width)
            if scope.mask is not None:
                terms = f.select(
                    scope.mask, terms, f.splat(scope(identity_of(found.combiner, store.value.dtype)), scope.width)
                )
            total = arithmetic.across_lanes(f, found.combiner, terms)
            with f.only_if(constant(1, "bool") if scope.mask is None else scope.any_lane()):
                memory.store(
                    f, address, arithmetic.binary(f, found.combiner, memory.load(f, address, None), total), None
                )
        else:
            shared = memory.Address(address.pointer, dtypes.vector(address.dtype, scope.width), stride=0)
            with f.only_if(constant(1, "bool") if scope.mask is None else scope.any_lane()):
                value = scope(store.value)
                memory.store(f, *((shared, value, scope.mask) if value.lanes > 1 else (address, value, None)))

    def loop(self, loop: s.For, scope: Scope) -> None:
        f = self.f
        if loop.kind == s.ForKind.VECTORIZED:
            self.lanes(loop, scope.in_lanes(loop))
            return
        if SQUARE in loop.annotations and crossing_loads(loop):
            self.square(loop, scope)
            return
        first = scope(ops.cast(loop.min, "int64"))
        if ops.as_int(loop.min) != 0 and scope.known.may_wrap(loop.extent):  # the end is right even if the extent wraps
            stop = scope(ops.cast(loop.min + loop.extent, "int64"))
        else:
            stop = f.binary("add", first, scope(ops.cast(loop.extent, "int64")))
        if loop.kind == s.ForKind.PARALLEL:
            self.parallel(loop, scope, first, stop)
        else:
            self.iterate(loop, scope, first, stop)

    def lanes(self, loop: s.For, scope: Scope) -> None:
        if STREAM in loop.annotations and isinstance(store := loop.body, s.BufferStore) and scope.mask is None:
            address = scope.address(store.buffer, store.indices[0])
            memory.stream(self.f, address, self.f.splat(scope(store.value), address.lanes))
        else:
            self.stmt(loop.body, scope)

    def square(self, loop: s.For, scope: Scope) -> None:
        lanes = loop.body
        assert isinstance(lanes, s.For) and isinstance(lanes.body, s.BufferStore)
        loaded = {load: load_square(scope, loop, lanes, load) for load in crossing_loads(loop)}
        for row in range(ops.as_int(loop.extent) or 0):
            inner = scope.binding(loop.loop_var, constant(row, "int64"), scope.known.inside(loop)).in_lanes(lanes)
            inner.computed.update({load: rows[row] for load, rows in loaded.items()})
            self.store(lanes.body, inner)

    def iterate(self, loop: s.For, scope: Scope, first: Value, stop: Value) -> None:
        """What each iteration would take from the heap is taken once for them all."""
        buffers, body = [], loop.body
        while isinstance(body, s.Allocate):
            buffers.append(body.buffer)
            body = body.body
        shared = [
            b for b in buffers if not _fits_stack(b) and b.shape[0].is_pure and loop.loop_var not in b.shape[0].vars
        ]
        for buffer in reversed([buffer for buffer in buffers if buffer not in shared]):
            body = s.Allocate(buffer, body)
        with ExitStack() as around:
            if shared:
                around.enter_context(self.f.only_if(self.f.binary("icmp slt", first, stop)))
            for buffer in shared:
                scope = around.enter_context(self.on_heap(buffer, scope))
            with self.f.counting(first, stop) as counter:
                self.stmt(body, scope.binding(loop.loop_var, counter, scope.known.inside(loop)))

    def parallel(self, loop: s.For, scope: Scope, first: Value, stop: Value) -> None:
        """The body becomes a function over a range of iterations, which the thread pool calls."""
        bounds = [Value("%first", "int64"), Value("%stop", "int64")]
        symbol, packed = self.outlined(loop, scope, bounds, lambda frame, inner: frame.iterate(loop, inner, *bounds))
        status = self.f.call("int32", "tvmlite_parallel_for", Value(f'@"{symbol}"', "handle"), packed, first, stop)
        self.fail_if(self.f.binary("icmp ne", status, 0), status)

    def section(self, body: s.Stmt, scope: Scope) -> None:
        symbol, packed = self.outlined(body, scope, [], lambda frame, inner: frame.stmt(body, inner))
        status = self.f.call("int32", symbol, packed, self.worker, declare=False)
        self.fail_if(self.f.binary("icmp ne", status, 0), status)

    def outlined(
        self, stmt: s.Stmt, scope: Scope, extra: Sequence[Value], emit: Callable[[Frame, Scope], None]
    ) -> tuple[str, Value]:
        """Define `i32 symbol(packed, *extra, worker)` through `emit`, and pack the values that `stmt` uses."""
        f, symbol = self.f, self.f.fresh("tvmlite.task")
        needed = (
            vars_used(stmt)
            | touched(stmt).all
            | {v for p in walk(stmt) if isinstance(p, s.Allocate) for v in p.buffer.shape[0].vars}
        )
        captured = {var: value for var, value in scope.values.items() if var in needed}
        inner, worker = Function(f.module), Value("%worker", "int32")
        parameters = [Value(f"%in{n}", value.dtype) for n, value in enumerate(captured.values())]
        frame = Frame(inner, worker, self.assertions, self.stack_used, self.aliases)
        emit(frame, Scope(inner, scope.known, dict(zip(captured, parameters, strict=True))))
        are_apart = self.aliases.isdisjoint(captured)
        finish_with_packed_entry(inner, symbol, parameters, [*extra, worker], "internal", are_apart)
        packed = f.alloca(sum(map(_packed_size, parameters)) or 8)
        for value, offset in zip(captured.values(), _packed_offsets(parameters), strict=False):
            f.do(f"store {value}, {memory.element_pointer(f, packed, 'int8', constant(offset, 'int64'))}, align 8")
        return symbol, packed

    def allocate(self, allocation: s.Allocate, scope: Scope) -> None:
        f, buffer = self.f, allocation.buffer
        size = scope.known.simplify(buffer.shape[0] * dtypes.size_in_bytes(buffer.dtype))
        count = ops.as_int(size)
        if count is not None and count <= _STACK_BUFFER_BYTES and self.stack_used + count <= _STACK_BYTES:
            padded = -(-max(count, 1) // 64) * 64  # so that the last vector is whole
            self.stack_used += padded
            stack = f.alloca(padded)
            f.call("void", "llvm.lifetime.start.p0", stack)
            tile = register_tile(allocation, f.module.cpu)
            length = padded // dtypes.size_in_bytes(buffer.dtype)
            held = StackBuffer(buffer.dtype, length, tile.elements_in_use() if tile else None)
            self.stmt(
                allocation.body,
                scope.binding(buffer.data, stack).changed(on_stack={**scope.on_stack, buffer.data: held}),
            )
            f.call("void", "llvm.lifetime.end.p0", stack)
            self.stack_used -= padded
            return
        with self.on_heap(buffer, scope) as inner:
            self.stmt(allocation.body, inner)

    @contextmanager
    def on_heap(self, buffer: Buffer, scope: Scope) -> Iterator[Scope]:
        f = self.f
        slot = f.binary("add", f.binary("mul", self.worker, _HEAP_SLOTS), len(self.held) % _HEAP_SLOTS)
        f.module.definitions["tvmlite_acquire"] = "declare noalias align 64 ptr @tvmlite_acquire(i32, i64)"
        block = f.call(
            "handle",
            "tvmlite_acquire",
            slot,
            scope(scope.known.simplify(buffer.shape[0] * dtypes.size_in_bytes(buffer.dtype))),
        )
        self.fail_if(f.emit("bool", f"icmp eq {block}, null"), constant(OUT_OF_MEMORY, "int32"))
        self.held.append((slot, block))
        yield scope.binding(buffer.data, block)
        f.call("void", "tvmlite_release", *self.held.pop())


def _fits_stack(buffer: Buffer) -> bool:
    length = ops.as_int(buffer.shape[0])
    return length is not None and length * dtypes.size_in_bytes(buffer.dtype) <= _STACK_BUFFER_BYTES


def _packed_size(value: Value) -> int:
    return -(-dtypes.size_in_bytes(value.dtype) // 8) * 8


def _packed_offsets(values: Sequence[Value]) -> list[int]:
    return [0, *itertools.accumulate(map(_packed_size, values))]


def _unpacked(f: Function, slot: Value, dtype: str) -> Value:
    if dtype == "bool":  # LLVM defines the load of an i1 only where an i1 was stored
        return f.convert("trunc", _unpacked(f, slot, "uint8"), dtype)
    return f.emit(dtype, f"load {llvm_type(dtype)}, {slot}, align 8")


def finish_with_packed_entry(
    body: Function, symbol: str, parameters: Sequence[Value], extra: Sequence[Value], linkage: str, are_apart: bool
) -> None:
    """Finish `body`, and define `symbol` to call it with `parameters` read from an array of 8-byte slots.

    `are_apart` promises that memory written through one of the pointers is not reached through another.
    """
    if body.has_streamed:  # other threads see such stores only after a fence
        body.call("void", "llvm.x86.sse.sfence")
    body.do("ret i32 0")
    declared = [f"ptr noalias {p.name}" if p.dtype == "handle" and are_apart else str(p) for p in parameters]
    body.finish(
        f"{symbol}.body", f'define internal i32 @"{symbol}.body"({", ".join([*declared, *map(str, extra)])}) noinline'
    )
    entry, packed = Function(body.module), Value("%packed", "handle")
    slots = [
        memory.element_pointer(entry, packed, "int8", constant(offset, "int64"))
        for offset in _packed_offsets(parameters)
    ]
    arguments = [_unpacked(entry, slot, p.dtype) for p, slot in zip(parameters, slots, strict=False)]
    entry.do(f"ret {entry.call('int32', f'{symbol}.body', *arguments, *extra, declare=False)}")
    entry.finish(symbol, f'define {linkage} i32 @"{symbol}"({", ".join(map(str, [packed, *extra]))})')
