"""The unit in which programs are compared: one value stored to one element, at each point of some loops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tvmlite.analysis.context import Access, Context
from tvmlite.analysis.operations import Operation, guarded_loads
from tvmlite.analysis.reductions import Combiner
from tvmlite.ir import ops
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, Call, PrimExpr, Var
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.traversal import subexpressions, substitute

ASSERTED, EFFECTS = decl_buffer((), "int32", "asserts"), decl_buffer((), "int32", "effects")
PASSES = Var("passes")


@dataclass(eq=False)
class Assignment(Operation):
    """`writes[0] = value` or, with a combiner, `writes[0] = combine(writes[0], value)`. Loads name allocations."""

    value: PrimExpr = field(kw_only=True)
    is_plain: bool = field(kw_only=True, default=False)  # whether `stmt` says the same, in its block's axes alone

    @property
    def target(self) -> Access:
        return self.writes[0]

    @property
    def memory(self) -> Var:
        return self.writes[0].buffer.data

    @property
    def data_guards(self) -> list[PrimExpr]:
        return [guard for guard in self.context.guards if not guard.is_pure]


def assignment(
    stmt: s.Stmt,
    context: Context,
    order: int,
    target: Access,
    value: PrimExpr,
    combiner: Combiner | None = None,
    is_plain: bool = False,
) -> Assignment:
    reads = [target] if combiner else []
    exprs = (value, *target.indices, *context.guards)
    ranges = {**target.inner_ranges, **{var: span for expr in exprs for var, span in bound_in(expr).items()}}
    for load, guards in guarded_loads(*exprs):
        inner = {var: span for var, span in ranges.items() if var in load.vars}
        reads.append(Access(load.buffer, load.indices, tuple(c for g in guards for c in ops.conjuncts(g)), inner))
    return Assignment(stmt, context, order, tuple(reads), (target,), combiner, value=value, is_plain=is_plain)


# Many elements as one value


def every(dtype: str, access: Access, role: str = "read") -> PrimExpr:
    """All the elements of an access as one value: `every(load, variable, extent, ...)`."""
    access = with_shared_variables(access, (role, sum(len(bound_in(index)) for index in access.indices)))
    bounds = [part for var, span in access.inner_ranges.items() for part in (var, span.extent)]
    return Call(dtype, "every", (BufferLoad(access.buffer, access.indices), *bounds))


def ranges_in(call: Call) -> dict[Var, Range]:
    pairs = zip(call.args[1::2], call.args[2::2], strict=True)
    return {var: Range.from_min_extent(0, extent) for var, extent in pairs if isinstance(var, Var)}


@cached_on_node
def bound_in(expr: PrimExpr) -> Mapping[Var, Range]:
    """The variables of all the `every` calls in an expression."""
    found = ranges_in(expr) if isinstance(expr, Call) and expr.op == "every" else {}
    for operand in expr.operands:
        found.update({} if operand.is_pure else bound_in(operand))
    return found


def with_shared_variables(access: Access, role: object) -> Access:
    """With variables that the same access gets in any program, so that equal statements come out identical."""
    if not access.inner_ranges:
        return access
    names = {
        var: made_for(span.extent).setdefault((role, n, var.dtype), var)
        for n, (var, span) in enumerate(access.inner_ranges.items())
    }
    indices = tuple(substitute(index, names) for index in access.indices)
    return Access(access.buffer, indices, (), {names[var]: span for var, span in access.inner_ranges.items()})


@cached_on_node
def made_for(expr: PrimExpr) -> dict[object, Any]:
    """Names that were made up for an expression, so that it gets the same ones in any program."""
    return {}


def is_same_operator(a: PrimExpr, b: PrimExpr) -> bool:
    """Whether the two are equal if their operands are."""
    if a.dtype != b.dtype:
        return False
    if a.is_choice and b.is_choice:  # a Select runs both of its branches, which only an opaque call can tell
        return type(a) is type(b) or not any(isinstance(e, Call) and e.is_opaque for e in subexpressions(a, b))
    if not (isinstance(a, Call) and isinstance(b, Call)):
        return type(a) is type(b) and len(a.operands) == len(b.operands) > 0
    sees_bits = a.op == "reinterpret" or a.op.startswith("call_")  # so equal numbers of two types differ
    return (
        a.op == b.op
        and len(a.args) == len(b.args)
        and not (sees_bits and [x.dtype for x in a.args] != [x.dtype for x in b.args])
    )
