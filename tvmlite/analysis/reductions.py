"""Recognising updates whose order does not matter."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice, permutations, product
from typing import Any

from tvmlite.analysis.associativity import UserCombiner, operands_of, proved_combiner
from tvmlite.ir import dtypes, expr, ops
from tvmlite.ir.expr import (
    Add,
    And,
    BinaryOp,
    BufferLoad,
    Call,
    Cast,
    Max,
    Min,
    Mul,
    Not,
    Or,
    PrimExpr,
    Select,
    Sub,
    Var,
)
from tvmlite.ir.node import cached_on_node
from tvmlite.ir.stmt import Block, BufferStore, IfThenElse, LetStmt, SeqStmt, Stmt, sequence, statements
from tvmlite.ir.traversal import Replacer, all_expressions, loads_in, subexpressions, substitute, walk

Combiner = type[BinaryOp] | str | UserCombiner  # a node class, or the name of an intrinsic

ON_PAIRS = ("argmax_first", "argmax_last", "argmin_first", "argmin_last")  # of an index and a value, seen as one
IDEMPOTENT: tuple[Combiner, ...] = (Min, Max, And, Or, "bitwise_and", "bitwise_or", *ON_PAIRS)  # a term may count twice
_COMMUTATIVE: tuple[Combiner, ...] = (Add, Mul, "bitwise_xor", *IDEMPOTENT)
_MAX_PARTS = 128


@dataclass(frozen=True, eq=False)
class Accumulation:
    """A store `X[i] = combine(X[i], term)` whose combiner is associative and commutative."""

    combiner: Combiner
    term: PrimExpr


def combine(combiner: Combiner, a: PrimExpr, b: PrimExpr) -> PrimExpr:
    if combiner in ON_PAIRS:
        return Call(a.dtype, combiner, (a, b))
    return ops.intrinsic(combiner, a, b) if isinstance(combiner, str) else combiner(a, b)


def identity_of(combiner: Combiner, dtype: str) -> PrimExpr:
    """The value that the combiner ignores."""
    low, high = (-math.inf, math.inf) if dtypes.is_float(dtype) else dtypes.integer_range(dtype)
    if isinstance(combiner, UserCombiner):
        return combiner.identity
    if combiner in ON_PAIRS:
        return Call(dtype, "no_pair", ())
    if combiner == "bitwise_and":
        return ops.const(dtypes.wrap(-1, dtype), dtype)
    values: dict[Combiner, float] = {Mul: 1, And: 1, Min: high, Max: low}
    return ops.const(values.get(combiner, 0), dtype)


@cached_on_node
def accumulation(store: BufferStore) -> Accumulation | None:
    own = [load for load in loads_in(store.value, *store.indices) if load.buffer.data is store.buffer.data]
    if len(own) != 1 or own[0] is not store.target or any(load is own[0] for load in loads_in(*store.indices)):
        return None
    return _built_in(store.value, store.target) or _users(store.value, store.target)


def _built_in(value: PrimExpr, target: BufferLoad) -> Accumulation | None:
    """`y - t` adds `-t`, and a choice between an update and `y` itself has the identity for a term that it skips."""

    def is_free(expr: PrimExpr) -> bool:
        return all(load is not target for load in loads_in(expr))

    if value.is_choice:
        test, *sides = value.operands
        changes = [side for side in sides if side is not target]
        if len(changes) != 1 or not is_free(test) or not (found := _built_in(changes[0], target)):
            return None
        identity = identity_of(found.combiner, value.dtype)
        return Accumulation(
            found.combiner, ops.if_then_else(test, *[identity if s is target else found.term for s in sides])
        )
    combiner = Add if isinstance(value, Sub) and value.dtype != "bool" else combiner_of(value)
    if combiner not in _COMMUTATIVE:
        return None
    operands = _flattened(value, combiner, target)
    terms = [operand for operand in operands if operand is not target]
    if len(terms) != len(operands) - 1 or not all(map(is_free, terms)):
        return None
    return Accumulation(combiner, reduce(lambda a, b: combine(combiner, a, b), terms))


def _users(value: PrimExpr, target: BufferLoad) -> Accumulation | None:
    """The term is whichever part of the value leaves a combiner that can be proved."""
    a, b, _ = operands_of(target.dtype)
    parts = [part for part in islice(subexpressions(value), _MAX_PARTS) if part.dtype == target.dtype]
    for term in [part for part in parts if (part.vars or not part.is_pure) and target not in set(loads_in(part))]:
        if combiner := proved_combiner(Replacer({target: a, term: b}).expr(value)):
            return Accumulation(combiner, term)
    return None


def combiner_of(expr: PrimExpr) -> Combiner:
    return expr.op if isinstance(expr, Call) else type(expr) if isinstance(expr, BinaryOp) else ""


def _flattened(expr: PrimExpr, combiner: Combiner, target: BufferLoad) -> list[PrimExpr]:
    """The operands of a chain of one combiner. The budget keeps a much shared subexpression from blowing up."""
    pending, operands, budget = [expr], [], _MAX_PARTS
    while pending:
        current, budget = pending.pop(), budget - 1
        is_difference = combiner is Add and isinstance(current, Sub) and target in set(loads_in(current.a))
        if is_difference and budget >= 0:
            pending += [ops.negate(current.operands[1]), current.operands[0]]
        elif combiner_of(current) == combiner and budget >= 0:
            pending += reversed(current.operands)
        else:
            operands.append(current)
    return operands


def separate_accumulations(block: Block) -> dict[BufferLoad, Accumulation] | None:
    """By element, what the body adds, if it only accumulates into several buffers, as for a mean and a variance."""
    stores = [stmt for stmt in walk(block.body) if isinstance(stmt, BufferStore)]
    memory = {store.buffer.data for store in stores}
    indices = {store.indices for store in stores}
    axes = {axis.var for axis in block.iter_vars}
    if len(memory) < len(stores) or len(indices) != 1 or not all(i.is_pure and i.vars <= axes for i in indices.pop()):
        return None
    if any(isinstance(part, Call) and part.is_opaque for part in all_expressions(block.body)):
        return None
    if (state := _run(block.body, {store.target: store.target for store in stores})) is None:
        return None
    found = {}
    for store in stores:
        own = accumulation(BufferStore(store.buffer, state[store.target], store.indices))
        if own is None or any(load.buffer.data in memory for load in loads_in(own.term)):
            return None
        found[store.target] = own
    return found


# Argmax and argmin


def store_together(targets: Sequence[BufferLoad], values: Sequence[PrimExpr]) -> Stmt:
    """Work out all the values, then store them all: no value sees another's store."""
    if len(targets) == 1:
        return BufferStore(targets[0].buffer, values[0], targets[0].indices)
    names = [Var(f"v_{target.buffer.name}", target.dtype) for target in targets]
    body = sequence(BufferStore(t.buffer, name, t.indices) for t, name in zip(targets, names, strict=True))
    for name, value in reversed(list(zip(names, values, strict=True))):
        body = LetStmt(name, ops.cast(value, name.dtype), body)
    return body


@dataclass(frozen=True, eq=False)
class TupleReduction:
    """An argmax or argmin: an index and a value, updated together. Every tuple here is in store order.

    `update` breaks ties by index, so it is associative, commutative and idempotent (NaN apart). Where
    `relies_on_order`, the block itself breaks ties by arrival. It then equals `update` only while its one
    reduce axis is visited in rising order, and its own instances may not be reordered.
    """

    stores: tuple[BufferStore, ...]
    terms: tuple[PrimExpr, ...]
    relies_on_order: bool
    index_at: int  # which of the two is the index
    combiner: str  # one of ON_PAIRS
    _parameters: tuple[Var, ...]  # stand for the accumulators, then for the terms
    _results: tuple[PrimExpr, ...]

    def update(self, targets: Sequence[BufferLoad], terms: Sequence[PrimExpr]) -> Stmt:
        """The statement that folds `terms` into `targets`."""
        arguments = dict(zip(self._parameters, [*targets, *terms], strict=True))
        return store_together(targets, [substitute(result, arguments) for result in self._results])


@cached_on_node
def tuple_reduction(block: Block) -> TupleReduction | None:
    """The block's body as an argmax or argmin, however its conditions are spelled."""
    stores = tuple(stmt for stmt in walk(block.body) if isinstance(stmt, BufferStore))
    if len(stores) != 2 or block.match_buffers or not any(axis.is_reduce for axis in block.iter_vars):
        return None
    memory = {store.buffer.data for store in stores}
    indices = stores[0].indices
    own_axes = {axis.var for axis in block.iter_vars}
    if len(memory) != 2 or indices != stores[1].indices or not all(i.is_pure and i.vars <= own_axes for i in indices):
        return None
    held = [Var("held", store.target.dtype) for store in stores]
    state = _run(block.body, {store.target: var for store, var in zip(stores, held, strict=True)})
    if state is None:
        return None
    results = [state[store.target] for store in stores]
    found = _largest_parts_without(held, results)
    if len(found) != 2 or any(load.buffer.data in memory for load in loads_in(*found)):
        return None
    if any(isinstance(part, Call) and part.is_opaque for part in all_expressions(block.body)):
        return None
    for terms, at in product(permutations(found), range(2)):
        if [term.dtype for term in terms] != [var.dtype for var in held] or held[at].dtype not in dtypes.INTEGERS:
            continue
        new = [Var("new", term.dtype) for term in terms]
        formulas = list(Replacer(dict(zip(terms, new, strict=True))).exprs(results))
        index, value = (held[at], new[at]), (held[1 - at], new[1 - at])
        for name, (better, earlier) in zip(
            ON_PAIRS, product((operator.gt, operator.lt), (operator.lt, operator.gt)), strict=True
        ):
            stays = Or(better(*value), And(value[0].equal(value[1]), earlier(*index)))
            wanted = [Select(stays, *index), Select(stays, *value)]
            actual = [formulas[at], formulas[1 - at]]
            if _agree(actual, wanted, index, value, index_gaps=(-1, 0, 1)):
                return TupleReduction(stores, terms, False, at, name, (*held, *new), tuple(formulas))
            if _index_rises(block, stores[at], terms[at]) and _agree(actual, wanted, index, value, index_gaps=(0, 1)):
                formulas[at] = wanted[0]
                return TupleReduction(stores, terms, True, at, name, (*held, *new), tuple(formulas))
    return None


def _run(stmt: Stmt, state: dict[PrimExpr, PrimExpr]) -> dict[PrimExpr, PrimExpr] | None:
    """What the elements and let variables of `state` hold after `stmt`; None unless it is lets, ifs and stores."""
    match stmt:
        case BufferStore():
            return {**state, stmt.target: Replacer(state).expr(stmt.value)}
        case LetStmt():
            return _run(stmt.body, {**state, stmt.var: Replacer(state).expr(stmt.value)})
        case SeqStmt():
            after: dict[PrimExpr, PrimExpr] | None = state
            for part in stmt.seq:
                after = after and _run(part, after)
            return after
        case IfThenElse(else_case=None):
            test, taken = Replacer(state).expr(stmt.condition), _run(stmt.then_case, state)
            return taken and {k: old if taken[k] is old else Select(test, taken[k], old) for k, old in state.items()}
    return None


def _largest_parts_without(variables: Sequence[Var], exprs: Sequence[PrimExpr]) -> list[PrimExpr]:
    users = [part for part in subexpressions(*exprs) if not part.vars.isdisjoint(variables)]
    parts = [*exprs, *[operand for user in users for operand in user.operands]]
    return list(dict.fromkeys(part for part in parts if part.vars.isdisjoint(variables)))


def _index_rises(block: Block, store: BufferStore, term: PrimExpr) -> bool:
    """Whether the new index is never below the held one, given that the reduce axis is visited in rising order."""
    axis, *others = [axis for axis in block.iter_vars if axis.is_reduce]
    widened = isinstance(term, Cast) and term.dtype == "int64"
    if others or block.init is None or (term.operands[0] if widened else term) is not axis.var:
        return False
    seeds = statements(block.init)
    if not all(isinstance(seed, BufferStore) for seed in seeds):
        return False
    firsts = [ops.as_int(seed.value) for seed in seeds if isinstance(seed, BufferStore) and seed.target is store.target]
    start = ops.as_int(axis.dom.min)
    return start is not None and len(firsts) == 1 and firsts[0] is not None and firsts[0] <= start


_ORDER: dict[Combiner, Callable[[int, int], Any]] = {
    expr.LT: operator.lt, expr.LE: operator.le, expr.GT: operator.gt, expr.GE: operator.ge,
    expr.EQ: operator.eq, expr.NE: operator.ne, Min: min, Max: max,
}  # fmt: skip
_Rank = tuple[str, int]  # an index, a value or a truth, and its place in the order of its kind


def _agree(
    actual: Sequence[PrimExpr],
    wanted: Sequence[PrimExpr],
    index: tuple[Var, Var],
    value: tuple[Var, Var],
    index_gaps: Sequence[int],
) -> bool:
    """Formulas that only compare and choose are equal everywhere if they are under each ordering of their inputs."""
    for index_gap, value_gap in product(index_gaps, (-1, 0, 1)):
        ranks: dict[PrimExpr, _Rank | None] = {index[0]: ("index", 0), index[1]: ("index", index_gap)}
        ranks |= {value[0]: ("value", 0), value[1]: ("value", value_gap)}
        for part in sorted(subexpressions(*actual, *wanted), key=lambda part: part.depth):
            if part not in ranks:
                ranks[part] = _rank(part, [ranks[operand] for operand in part.operands])
        if any(ranks[a] != ranks[b] for a, b in zip(actual, wanted, strict=True)):
            return False
    return True


def _rank(part: PrimExpr, operands: Sequence[_Rank | None]) -> _Rank | None:
    known = [operand for operand in operands if operand is not None]
    if not known or len(known) < len(operands):
        return None
    kinds, places = zip(*known, strict=True)
    name = combiner_of(part)
    if part.is_choice:
        return known[1 if places[0] else 2] if kinds[0] == "truth" else None
    if len(set(kinds)) > 1:
        return None
    if name in _ORDER:
        return kinds[0] if name in (Min, Max) else "truth", int(_ORDER[name](*places))
    if kinds[0] != "truth":
        return None
    if isinstance(part, Not):
        return "truth", 1 - places[0]
    pick = min if name in (And, "bitwise_and") else max if name in (Or, "bitwise_or") else None
    return pick and ("truth", pick(places))
