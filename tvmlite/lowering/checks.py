"""Mistakes in a program that show before it runs, or from its sizes alone when it is called."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from tvmlite.analysis.bounds import may_leave_bounds, outside_buffer
from tvmlite.analysis.context import Access, function_context, shape_vars
from tvmlite.analysis.memory import pointers
from tvmlite.analysis.operations import Operation, by_memory, operations
from tvmlite.analysis.relations import AccessRelation, element_text
from tvmlite.arith.analyzer import negated
from tvmlite.arith.integer_sets import Query, UndecidedError, query
from tvmlite.error import BuildError
from tvmlite.ir import expr as e
from tvmlite.ir import ops
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import AssertStmt, Block, ForKind
from tvmlite.ir.traversal import walk
from tvmlite.ir.verify import size_vars
from tvmlite.legality.races import race_on

OUT_OF_BOUNDS = "out of bounds: "  # begins the message of an assertion whose failure is an IndexError

_ISL_OPERATORS: dict[str, Callable[..., e.PrimExpr]] = {
    name: partial(ops.binary, kind)
    for kind, names in {
        e.Add: "add", e.Sub: "sub", e.Mul: "mul", e.Min: "min", e.Max: "max", e.FloorDiv: "div fdiv_q pdiv_q",
        e.FloorMod: "pdiv_r zdiv_r", e.EQ: "eq", e.LE: "le", e.LT: "lt", e.GE: "ge", e.GT: "gt",
        e.And: "and_ and_then", e.Or: "or_ or_else",
    }.items()
    for name in names.split()
}  # fmt: skip


def check_program(func: PrimFunc) -> None:
    for block in walk(func.body):
        if isinstance(block, Block) and block.init is not None and not any(axis.is_reduce for axis in block.iter_vars):
            warnings.warn(
                f"block {block.name_hint} has a T.init but no reduce axis, so the init runs at every instance; "
                'should one of its axes be "R"?',
                stacklevel=5,
            )
    size_assertions(func)
    for race in _likely_races(func, _operations(func)):
        warnings.warn(race, stacklevel=5)


_operations = cached_on_node(operations)


def _likely_races(func: PrimFunc, found: Sequence[Operation]) -> Iterator[str]:
    """Updates, on threads, of an element that data chooses. A race that is certain makes its loop serial instead."""
    suspects = {
        (loop.uid, write.buffer.data): loop
        for op in found
        for write in op.writes
        if not all(index.is_pure for index in write.indices)
        for loop in op.loops
        if loop.kind == ForKind.PARALLEL or (loop.thread_binding or "").startswith("blockIdx")
    }
    for (_, memory), loop in suspects.items():
        users = by_memory(found)[memory]
        if any(op.depth_of(loop) and op.reads_from(memory) for op in users):
            with suppress(UndecidedError):
                if (race := race_on(func, loop, memory, users)) and not race.is_certain:
                    yield (
                        f"loop {loop.loop_var} is parallel, but {race.text}; unless its iterations use different "
                        f"elements of {memory.name}, updates will be lost, so make it serial or give each a copy"
                    )


@cached_on_node
def size_assertions(func: PrimFunc) -> list[AssertStmt]:
    """Assertions that fail at just those sizes at which some access is certain to leave its buffer.

    Raises BuildError for an access that does so whenever it runs at all.
    """
    found: dict[tuple[e.PrimExpr, str], None] = {}
    for op in _operations(func):
        for access in (*op.reads, *op.writes):
            if may_leave_bounds(op, access):
                with suppress(UndecidedError):
                    if (condition := _stays_inside(func, op, access)) is not None and ops.as_int(condition) != 1:
                        buffer, verb = access.buffer, "write" if access in op.writes else "read"
                        text = f"a {verb} outside {buffer.name}, which has shape {list(buffer.shape)}"
                        found[condition, OUT_OF_BOUNDS + text] = None
    return [AssertStmt(*entry) for entry in found]


def _stays_inside(func: PrimFunc, op: Operation, access: Access) -> e.PrimExpr | None:
    """A condition on sizes; None if there is none to test, or if data decides."""
    with query(shape_vars(func)) as q:
        relation = AccessRelation(q, "T", op, access)
        if not relation.is_exact or (stray := outside_buffer(q, relation)).is_empty():
            return None
        if q.union([relation.to_element()]).params().is_subset(stray.params()):
            _, point, _, element = q.sample(stray)
            buffer = access.buffer
            raise BuildError(
                f"{relation.iteration(point)} {'writes' if access in op.writes else 'reads'} "
                f"{element_text(buffer, element)}, "
                f"but {buffer.name} has shape {list(buffer.shape)}"
            )
        given = {*func.params, *size_vars(func)}
        if pointers(op.stmt) or not all(atom.vars <= given for atom in q.parameters):
            return None  # an opaque call may declare more than it touches
        return function_context(func).outermost.simplify(negated(_membership(q, q.merged(stray).params())))


def _membership(q: Query, sizes: Any) -> e.PrimExpr:
    """Whether the parameters lie in a set of isl's."""
    build = q.isl.AstBuild.from_context(q.isl.Set.universe(sizes.get_space()))
    atoms = {name: ops.cast(atom, "int64") for atom, name in q.parameters.items()}
    return ops.condition(_expression(q, build.expr_from_set(sizes), atoms))


def _expression(q: Query, node: Any, atoms: Mapping[str, e.PrimExpr]) -> e.PrimExpr:
    if node.get_type() == q.isl.ast_expr_type.id:
        return atoms[node.id_get_id().get_name()]
    if node.get_type() == q.isl.ast_expr_type.int:
        if abs(number := node.int_get_val().to_python()) >= 1 << 62:
            raise UndecidedError("a bound does not fit in 64 bits")
        return ops.const(number, "int64")
    name = node.op_get_type().name
    operands = [_expression(q, node.op_get_arg(n), atoms) for n in range(node.op_get_n_arg())]
    if name in ("cond", "select"):
        return ops.if_then_else(*operands)
    return -operands[0] if name == "minus" else reduce(_ISL_OPERATORS[name], operands)
