"""TVM's `tir.analysis`: questions about expressions, statements and functions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.analysis.regions import with_inferred_regions
from tvmlite.arith.analyzer import Analyzer
from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer, BufferRegion
from tvmlite.ir.expr import BinaryOp, BufferLoad, Call, Comparison, Logical, Operand, PrimExpr, Var
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import cached_on_node, room_to_recurse
from tvmlite.ir.stmt import AxisKind, Block, BlockRealize, BufferStore, Evaluate, For, IfThenElse, LetStmt, Stmt
from tvmlite.ir.traversal import all_expressions, own_expressions, walk
from tvmlite.ir.verify import free_names, verify

__all__ = [
    "calculate_allocated_bytes", "detect_buffer_access_lca", "estimate_tir_flops", "expr_deep_equal",
    "find_anchor_block", "find_anchor_sblock", "get_block_access_region", "get_block_read_write_region",
    "get_sblock_access_region", "get_sblock_read_write_region", "undefined_vars", "verify_ssa", "verify_well_formed",
]  # fmt: skip


def expr_deep_equal(lhs: Operand, rhs: Operand) -> bool:
    """Whether two expressions are built alike, of the very same variables."""
    return ops.convert(lhs) is ops.convert(rhs)


@room_to_recurse()
def undefined_vars(node: Stmt | PrimExpr, defs: Iterable[Var] | None = None) -> list[Var]:
    """The variables that `node` uses and neither it nor `defs` defines. A buffer counts as its `data`."""
    stmt = node if isinstance(node, Stmt) else Evaluate(node)
    free = {name.data if isinstance(name, Buffer) else name for name in free_names(stmt)} - set(defs or ())
    in_order = [part for part in all_expressions(stmt) if isinstance(part, Var) and part in free]
    return in_order + sorted(free.difference(in_order), key=lambda var: var.name)


def verify_well_formed(obj: PrimFunc | IRModule, assert_mode: bool = True) -> bool:
    """Whether all that is used is defined there. If not, `assert_mode` raises the error that says what is not."""
    for func in as_module(obj).functions.values():
        try:
            verify(func)
        except InvalidIRError:
            if assert_mode:
                raise
            return False
    return True


def verify_ssa(func: PrimFunc) -> bool:
    """Whether each variable is defined just once."""
    defined = list(func.params)
    for stmt in walk(func.body):
        defined += [stmt.loop_var] if isinstance(stmt, For) else [stmt.var] if isinstance(stmt, LetStmt) else []
        defined += [*allocated_by(stmt), *[axis.var for axis in getattr(stmt, "iter_vars", ())]]
    return len(set(defined)) == len(defined)


# Regions


def get_block_read_write_region(block: Block, buffer_var_map: Mapping[Var, Buffer]) -> list[list[BufferRegion]]:
    """What the body of a block reads, and what it writes, of the buffers given by their `data`."""
    return _regions(block, buffer_var_map, reached_by_pointers=buffer_var_map)


def get_block_access_region(block: Block, buffer_var_map: Mapping[Var, Buffer]) -> list[list[BufferRegion]]:
    """The same, but the buffers whose bare address is handed out make a third list."""
    masked = {e.args[1] for e in all_expressions(block) if isinstance(e, Call) and e.op == "tvm_access_ptr"}
    bare = dict.fromkeys(m for stmt in walk(block) for m in pointers(stmt) if m in buffer_var_map and m not in masked)
    others = {memory: buffer for memory, buffer in buffer_var_map.items() if memory not in bare}
    return [*_regions(block, buffer_var_map, others), [buffer_var_map[memory].whole() for memory in bare]]


def _regions(
    block: Block, wanted: Mapping[Var, Buffer], reached_by_pointers: Mapping[Var, Buffer]
) -> list[list[BufferRegion]]:
    if not isinstance(block, Block):
        raise TypeError(f"expected a block, as from sch.get(sch.get_block(name)), not a {type(block).__name__}")
    with room_to_recurse():
        found = with_inferred_regions(block, reached_by_pointers)
    return [[region for region in side if region.buffer.data in wanted] for side in (found.reads, found.writes)]


def detect_buffer_access_lca(func: PrimFunc) -> dict[Buffer, Stmt | None]:
    """For each parameter and allocation that is used, the innermost loop or block around all its accesses.

    It lies outside the loops that a reduction into the buffer runs over, so the buffer could be allocated there.
    """
    buffers = [*func.buffers, *[buffer for stmt in walk(func.body) for buffer in allocated_by(stmt).values()]]
    with room_to_recurse():
        return {b: _around_accesses(func.body, b.data) for b in buffers if b.data in touched(func.body).all}


def _around_accesses(stmt: Stmt, memory: Var) -> Stmt | None:
    if isinstance(stmt, For) and stmt.loop_var in _reduced_over(stmt, memory):
        return None
    users = [child for child in stmt.children if memory in touched(child).all]
    is_user = any(memory in touched(Evaluate(expr)).all for expr in own_expressions(stmt)) or any(
        window.source.buffer.data is memory for window in getattr(stmt, "match_buffers", ())
    )
    inner = _around_accesses(users[0], memory) if len(users) == 1 and not is_user else None
    return stmt if inner is None and isinstance(stmt, For | Block) else inner


def _reduced_over(stmt: Stmt, memory: Var) -> set[Var]:
    writers = [part for part in walk(stmt) if isinstance(part, BlockRealize) and memory in touched(part).writes]
    bindings = [pair for realize in writers for pair in zip(realize.block.iter_vars, realize.iter_values, strict=True)]
    return {var for axis, value in bindings if axis.iter_type != AxisKind.SPATIAL for var in value.vars}


# Work and memory


def estimate_tir_flops(stmt_or_mod: Stmt | PrimFunc | IRModule) -> float:
    """How many arithmetic operations run at most, outside indices. A function's `estimated_flops` is believed."""
    with room_to_recurse():
        if isinstance(stmt_or_mod, Stmt):
            return float(_work(stmt_or_mod, Analyzer()))
        functions = as_module(stmt_or_mod).functions.values()
        return sum(float(func.attrs.get("estimated_flops") or _work(func.body, Analyzer())) for func in functions)


def find_anchor_block(mod: PrimFunc | IRModule) -> Block | None:
    """The reduction block that does the most arithmetic; None if there is no reduction."""

    def reductions(stmt: Stmt, loops: Sequence[For]) -> Iterable[tuple[int, Block]]:
        if isinstance(stmt, Block) and stmt.init is not None:
            known = Analyzer().inside(*loops)
            yield math.prod(_most(loop.extent, known) for loop in loops) * _work(stmt, known), stmt
        for child in stmt.children:
            yield from reductions(child, [*loops, stmt] if isinstance(stmt, For) else loops)

    with room_to_recurse():
        found = [pair for func in as_module(mod).functions.values() for pair in reductions(func.body, [])]
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _work(stmt: Stmt, known: Analyzer) -> int:
    match stmt:
        case For():
            return _most(stmt.extent, known) * _work(stmt.body, known.inside(stmt))
        case BlockRealize():
            return _work(stmt.block.body, known.with_values(stmt.bindings))
        case Block():
            return _work(stmt.body, known)
        case BufferStore():
            return _operations(stmt.value)
    parts = [_work(child, known) for child in stmt.children]
    return sum(map(_operations, own_expressions(stmt))) + (max(parts) if isinstance(stmt, IfThenElse) else sum(parts))


@cached_on_node
def _operations(expr: PrimExpr) -> int:
    parts = [] if isinstance(expr, BufferLoad) else list(map(_operations, expr.operands))
    if expr.is_choice:
        return parts[0] + max(parts[1:])
    is_arithmetic = isinstance(expr, BinaryOp) and not isinstance(expr, Comparison | Logical)
    return sum(parts) + (dtypes.lanes(expr.dtype) if is_arithmetic else 0)


def _most(size: PrimExpr, known: Analyzer) -> int:
    if (most := known.bounds_of(size)[1]) >= dtypes.integer_range(size.dtype)[1] and ops.as_int(size) is None:
        raise InvalidIRError(f"`{size}` has no constant bound; give symbolic sizes values with func.specialize first")
    return max(int(most), 0)


def calculate_allocated_bytes(func_or_mod: PrimFunc | IRModule) -> dict[str, dict[str, int]]:
    """For each function and storage scope, the most bytes that are allocated at one time, as the program is written."""
    with room_to_recurse():
        return {name: dict(_peak(func.body, Analyzer())) for name, func in as_module(func_or_mod).functions.items()}


def _peak(stmt: Stmt, known: Analyzer) -> Counter[str]:
    peak: Counter[str] = Counter()
    for child in stmt.children:
        peak |= _peak(child, known.inside(stmt) if isinstance(stmt, For) else known)
    for buffer in allocated_by(stmt).values():
        peak[buffer.scope()] += _most(buffer.span("int64"), known) * dtypes.size_in_bytes(buffer.dtype)
    return peak


find_anchor_sblock = find_anchor_block
get_sblock_access_region = get_block_access_region
get_sblock_read_write_region = get_block_read_write_region
