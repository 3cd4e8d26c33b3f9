"""Statements built by calls and `with` blocks: how the bodies of `te.extern` and of intrinsics are written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tvmlite.error import InvalidIRError
from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, Operand, PrimExpr, Var

__all__ = ["BufferVar", "IRBuilder", "create"]

_LOOP_KINDS = {
    "serial": s.ForKind.SERIAL,
    "parallel": s.ForKind.PARALLEL,
    "vectorize": s.ForKind.VECTORIZED,
    "unroll": s.ForKind.UNROLLED,
}
_Entry = s.Stmt | Callable[[s.Stmt], s.Stmt]  # a statement, or a header for the rest of its scope


def create() -> IRBuilder:
    return IRBuilder()


class IRBuilder:
    """Collects statements in order. `get` gives them as one."""

    def __init__(self) -> None:
        self._scopes: list[list[_Entry]] = [[]]

    def emit(self, stmt: s.Stmt | PrimExpr) -> None:
        """Add a statement, or a call to evaluate."""
        if not isinstance(stmt, s.Stmt | PrimExpr):
            raise InvalidIRError(f"emit takes a statement or a call, not {stmt!r:.60}")
        self._scopes[-1].append(stmt if isinstance(stmt, s.Stmt) else s.Evaluate(stmt))

    def get(self) -> s.Stmt:
        if len(self._scopes) > 1:
            raise InvalidIRError("call get() after the last `with` block of the builder has ended")
        return _closed(self._scopes[0])

    @contextmanager
    def _scope(self, header: Callable[[s.Stmt], s.Stmt]) -> Iterator[None]:
        self._scopes.append([])
        try:
            yield
        finally:
            entries = self._scopes.pop()
        self.emit(header(_closed(entries)))

    @contextmanager
    def new_scope(self) -> Iterator[None]:
        """A scope that ends the allocations, lets and attributes made in it."""
        with self._scope(lambda body: body):
            yield

    @contextmanager
    def for_range(
        self, begin: Operand, end: Operand, name: str = "i", dtype: str = "int32", kind: str = "serial", **old: str
    ) -> Iterator[Var]:
        """A loop, whose variable the `with` gives. `for_type=` is the older name of `kind=`."""
        kind = old.pop("for_type", kind)
        if old or kind not in _LOOP_KINDS:
            raise InvalidIRError(f"a loop takes name=, dtype= and kind=, which is one of {', '.join(_LOOP_KINDS)}")
        var, span = Var(name, dtype), Range.between(begin, end)
        with self._scope(partial(s.For, var, span.min, span.extent, _LOOP_KINDS[kind])):
            yield var

    @contextmanager
    def while_loop(self, condition: Operand) -> Iterator[None]:
        with self._scope(partial(s.While, ops.condition(condition))):
            yield

    @contextmanager
    def if_scope(self, cond: Operand) -> Iterator[None]:
        with self._scope(partial(s.IfThenElse, ops.condition(cond))):
            yield

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        test = self._scopes[-1][-1] if self._scopes[-1] else None
        if not isinstance(test, s.IfThenElse) or test.else_case is not None:
            raise InvalidIRError("an else_scope must come directly after an if_scope")
        self._scopes[-1].pop()
        with self._scope(lambda body: replace(test, else_case=body)):
            yield

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """A note, such as a pragma, on the rest of the scope."""
        self._scopes[-1].append(partial(s.AttrStmt, node, attr_key, ops.convert(value)))

    def let(self, var_name: str, value: Operand) -> Var:
        expr = ops.convert(value)
        self._scopes[-1].append(partial(s.LetStmt, var := Var(var_name, expr.dtype), expr))
        return var

    def allocate(self, dtype: str, shape: Any, name: str = "buf", scope: str | None = None) -> BufferVar:
        """Temporary memory for the rest of the scope."""
        self._scopes[-1].append(partial(s.Allocate, buffer := decl_buffer(shape, dtype, name, scope=scope or "")))
        return BufferVar(self, buffer)

    def buffer_ptr(self, buf: Buffer) -> BufferVar:
        if not isinstance(buf, Buffer):
            raise InvalidIRError(f"buffer_ptr takes a buffer, not {buf!r:.60}")
        return BufferVar(self, buf)

    def likely(self, expr: Operand) -> PrimExpr:
        return ops.intrinsic("likely", expr)


def _closed(entries: Sequence[_Entry]) -> s.Stmt:
    rest: list[s.Stmt] = []
    for entry in reversed(entries):
        rest = [entry, *rest] if isinstance(entry, s.Stmt) else [entry(s.sequence(rest))]
    return s.sequence(rest)


@dataclass(frozen=True, eq=False)
class BufferVar:
    """A buffer to read and assign by subscript: an index for each dimension, or one that counts in row-major order."""

    builder: IRBuilder
    buffer: Buffer

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    def asobject(self) -> Buffer:
        return self.buffer

    def __getitem__(self, index: Any) -> PrimExpr:
        return BufferLoad(self.buffer, self._indices(index))

    def __setitem__(self, index: Any, value: Operand) -> None:
        self.builder.emit(s.BufferStore(self.buffer, ops.convert(value), self._indices(index)))

    def __iter__(self) -> Any:
        return iter(self.buffer)

    def _indices(self, index: Any) -> tuple[PrimExpr, ...]:
        if isinstance(index, tuple | list):
            return self.buffer.checked_indices(index)
        flat, shape = ops.integer(index, "an index"), self.buffer.shape
        digits = [flat // ops.product(shape[n + 1 :]) for n in range(len(shape))]
        return (*digits[:1], *[digit % size for digit, size in zip(digits[1:], shape[1:], strict=True)])
