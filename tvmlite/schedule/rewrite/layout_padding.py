"""Giving a value to the places in a new layout where no element went."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeAlias

from tvmlite.analysis.memory import allocated_by, touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Call, Not, Operand, Or, PrimExpr, Var
from tvmlite.ir.stmt import (
    AxisKind,
    Block,
    BlockRealize,
    BufferStore,
    Evaluate,
    For,
    IterVar,
    SeqStmt,
    Stmt,
    nest,
    sequence,
    serial,
    statements,
)
from tvmlite.ir.traversal import Rewriter, all_expressions, loads_in, own_expressions, substitute, walk, with_children
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.index_map import IndexMap, index_dtype
from tvmlite.schedule.rewrite import blocks
from tvmlite.schedule.sref import StmtSRef, root_sref
from tvmlite.schedule.state import State

PadValue: TypeAlias = "Operand | IndexMap | Callable[..., Any]"


def pad_function(pad_value: PadValue, buffer: Buffer) -> IndexMap:
    """The user's pad value as a map from the new indices of `buffer` to one value of its type."""

    def typed(value: Any) -> PrimExpr:
        (value,) = value if isinstance(value, tuple | list) and len(value) == 1 else (value,)
        is_like = isinstance(value, float) if dtypes.is_float(buffer.dtype) else isinstance(value, int)
        expr = ops.const(value, buffer.dtype) if is_like else ops.convert(value)
        if expr.dtype != buffer.dtype:
            raise ScheduleError(
                f"the pad value `{expr}` is {expr.dtype}, but {buffer.name} holds {buffer.dtype}; "
                f"give it as T.{buffer.dtype}(...){' or a Python float' * dtypes.is_float(buffer.dtype)}"
            )
        if not expr.is_pure:
            raise ScheduleError(f"a pad value may depend on the indices, but not on memory as `{expr}` does")
        return expr

    axes = [Var(f"axis{n}", size.dtype) for n, size in enumerate(buffer.shape)]
    if isinstance(pad_value, IndexMap):
        return IndexMap(axes, [typed(pad_value.applied_to(axes))])
    if callable(pad_value):
        function = pad_value

        @wraps(function)
        def typed_function(*indices: Var, **named: Var) -> PrimExpr:
            return typed(function(*indices, **named))

        return pad_function(
            IndexMap.from_func(typed_function, len(axes), index_dtype=index_dtype(buffer.shape)), buffer
        )
    return IndexMap(axes, [typed(pad_value)])


@dataclass(frozen=True, eq=False)
class Padding:
    old: Buffer
    new: Buffer
    inverse: IndexMap
    test: PrimExpr  # on the inverse's initial indices
    value: IndexMap

    def holds_at(self, indices: Sequence[PrimExpr]) -> PrimExpr:
        return substitute(self.test, dict(zip(self.inverse.initial_indices, indices, strict=True)))

    def grid(self) -> tuple[list[For], tuple[IterVar, ...]]:
        """New loops over the new shape, and block axes for them."""
        loops = [serial(v.fresh(), size) for v, size in zip(self.inverse.initial_indices, self.new.shape, strict=True)]
        variables = [Var(f"v_{loop.loop_var.name}", loop.loop_var.dtype) for loop in loops]
        return loops, tuple(IterVar(p.range, var, AxisKind.SPATIAL) for p, var in zip(loops, variables, strict=True))


def widen_writers(state: State, padding: Padding) -> bool:
    """Have each nest that plainly fills the old buffer fill the new one, padding and all. False if there is none."""
    known, widened = root_sref(state.func).known, []

    def visit(stmt: Stmt) -> Stmt:
        if padding.old.data not in touched(stmt).writes:
            return stmt
        loops = _loops_over(stmt, padding.old)
        if loops and _fills_elementwise(loops, padding.old, known.can_prove):
            widened.append(stmt)
            return _widened(loops, padding)
        return blocks.with_fresh_regions(with_children(stmt, [visit(child) for child in stmt.children]))

    body = visit(state.func.body)
    if widened:
        state.func = state.func.with_body(body)
    return bool(widened)


def _loops_over(stmt: Stmt, buffer: Buffer) -> list[For]:
    """The loops that `stmt` starts with, if they run over the buffer's shape."""
    loops = []
    for size in buffer.shape:
        if (
            not isinstance(stmt, For)
            or ops.as_int(stmt.min) != 0
            or stmt.extent is not ops.cast(size, stmt.extent.dtype)
        ):
            return []
        loops.append(stmt)
        stmt = stmt.body
    return loops


def _fills_elementwise(loops: Sequence[For], buffer: Buffer, holds: Callable[[PrimExpr], bool]) -> bool:
    """Whether each iteration writes its own element and nothing else, and reads no other element of `buffer`.

    The iterations may then run in any order, and more may join them.
    """
    body, point = loops[-1].body, tuple(loop.loop_var for loop in loops)
    axes: dict[Var, PrimExpr] = {}
    for stmt in walk(body):
        match stmt:
            case For():
                is_plain = holds(stmt.extent > 0) and all(e.is_pure for e in own_expressions(stmt))
            case BlockRealize():
                axes |= stmt.bindings
                values = [value for value in stmt.iter_values if not value.vars.isdisjoint(point)]
                is_plain = (
                    ops.as_int(stmt.predicate) == 1
                    and all(value.is_pure for value in stmt.iter_values)
                    and not any(isinstance(inner, Block) for inner in list(walk(stmt.block))[1:])
                    and (not values or (len(values) == len(point) and set(values) == set(point)))
                    and all(a.iter_type == AxisKind.SPATIAL for a in stmt.block.iter_vars if axes[a.var] in point)
                )
            case Block():
                is_plain = not stmt.alloc_buffers and not stmt.match_buffers
            case BufferStore():
                own = [load for load in loads_in(stmt.target, stmt.value) if load.buffer is buffer]
                is_plain = stmt.buffer is buffer and all(
                    tuple(substitute(index, axes) for index in load.indices) == point for load in own
                )
            case _:
                is_plain = isinstance(stmt, SeqStmt)
        if not is_plain:
            return False
    return not any(isinstance(part, Call) and part.is_opaque for part in all_expressions(body))


def _widened(old_loops: Sequence[For], padding: Padding) -> Stmt:
    loops, _ = padding.grid()
    point, counters = [loop.loop_var for loop in old_loops], [loop.loop_var for loop in loops]

    def visit(stmt: Stmt, at: Sequence[Var], names: Sequence[Sequence[Var]]) -> Stmt:
        """`at` is the new element, and each of `names` stands for the old one."""
        sources = padding.inverse.applied_to(at)
        rewriter = _Padder(
            {var: source for old in names for var, source in zip(old, sources, strict=True)}, padding, at
        )
        if isinstance(stmt, BlockRealize) and not set(stmt.iter_values).isdisjoint(point):
            axes = padding.grid()[1]
            bound = {value: var for var, value in stmt.bindings.items()}
            others = [(a, v) for a, v in zip(stmt.block.iter_vars, stmt.iter_values, strict=True) if v not in point]
            block = replace(stmt.block, iter_vars=(*axes, *[axis for axis, _ in others]))
            block = visit(block, [axis.var for axis in axes], [point, [bound[var] for var in point]])  # type: ignore[assignment]
            return replace(stmt, iter_values=(*counters, *[value for _, value in others]), block=block)
        stmt = rewriter.header(stmt)
        if isinstance(stmt, BufferStore):
            (value,) = padding.value.applied_to(at)
            return replace(stmt, value=Call(value.dtype, "if_then_else", (padding.holds_at(at), value, stmt.value)))
        stmt = stmt.with_children([visit(child, at, names) for child in stmt.children])
        return with_inferred_regions(stmt) if isinstance(stmt, Block) else stmt

    return nest(loops, visit(old_loops[-1].body, counters, [point]))


class _Padder(Rewriter):
    def __init__(self, variables: dict[Var, Operand], padding: Padding, at: Sequence[Var]) -> None:
        super().__init__(variables)
        self.padding, self.at = padding, tuple(at)

    def access(self, buffer: Buffer, indices: tuple[PrimExpr, ...]) -> tuple[Buffer, tuple[PrimExpr, ...]]:
        return (self.padding.new, self.at) if buffer is self.padding.old else (buffer, indices)


def add_padding_block(state: State, padding: Padding) -> None:
    """Write the padding after the buffer's last writer or, if it is an input, state what the caller put there."""
    buffer = padding.new
    sref = _owner_body(root_sref(state.func), buffer.data)
    parts = statements(sref.stmt)
    position = max([n + 1 for n, part in enumerate(parts) if buffer.data in touched(part).writes], default=0)
    loops, axes = padding.grid()
    counters, element = tuple(loop.loop_var for loop in loops), tuple(axis.var for axis in axes)
    (value,) = padding.value.applied_to(element)
    if position:
        name, where = "padding", padding.holds_at(counters)
        body: Stmt = BufferStore(buffer, value, element)
    else:
        name, where = "assumptions", ops.const(True)
        body = Evaluate(Call("bool", "assume", (Or(Not(padding.holds_at(element)), buffer[element].equal(value)),)))
    block = with_inferred_regions(Block(axes, (), (), f"buffer_{buffer.name}_{name}", body))
    state.replace(
        sref, sequence([*parts[:position], nest(loops, BlockRealize(counters, where, block)), *parts[position:]])
    )


def _owner_body(root: StmtSRef[Stmt], memory: Var) -> StmtSRef[Stmt]:
    """The body of what allocates `memory`; for a parameter, of the function's root."""
    pending = [root]
    while pending:
        sref = pending.pop()
        if memory in allocated_by(sref.stmt):
            return sref.child(len(sref.stmt.children) - 1)
        pending += [sref.child(n) for n in range(len(sref.stmt.children))]
    is_plain_root = isinstance(root.stmt, BlockRealize) and root.stmt.block.init is None
    return root.child(0).child(0) if is_plain_root else root
