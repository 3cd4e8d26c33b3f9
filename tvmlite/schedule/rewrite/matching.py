"""Whether a block computes what an intrinsic describes, and on which windows of its buffers.

The stores must agree in form, up to the order of commuting operands. That pairs each index of the description with
one of the block. The loops need not agree at all: both are run over one statement whose axes are those indices,
and the rule of legality says whether the two give the same result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tvmlite.analysis.bounds import may_leave_bounds, outside_buffer
from tvmlite.analysis.context import Access, Context, ranges_of, shape_vars
from tvmlite.analysis.dataflow import changed_read
from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.analysis.operations import Operation, operations, operations_in
from tvmlite.analysis.relations import AccessRelation
from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.integer_sets import query
from tvmlite.arith.intervals import Sweep
from tvmlite.ir import dtypes, ops
from tvmlite.ir import expr as e
from tvmlite.ir import stmt as s
from tvmlite.ir.buffer import Buffer, BufferRegion, Range
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.traversal import Rewriter, substitute, walk
from tvmlite.schedule.errors import ScheduleError

_COMMUTING = (e.Add, e.Mul, e.Min, e.Max, e.EQ, e.NE)
_PLAIN = (s.BufferStore, s.For, s.SeqStmt, s.IfThenElse, s.LetStmt, s.AttrStmt, s.Block, s.BlockRealize)
_MAX_PAIRINGS = 32

Pairs = tuple[tuple[PrimExpr, PrimExpr], ...]  # loads and integers: the description's, and the block's


@dataclass(frozen=True, eq=False)
class Match:
    windows: dict[Buffer, BufferRegion]  # by the description's parameters
    conditions: list[PrimExpr]  # on the block's axes: where they fail, the tile is cut short


def stores_in(stmt: s.Stmt, context: Context, owner: str) -> list[Operation]:
    """The stores of a statement that does nothing else."""
    for part in walk(stmt):
        if not isinstance(part, _PLAIN) or pointers(part) or allocated_by(part):
            raise ScheduleError(f"{owner} must be plain loops and stores, with no opaque call or temporary", at=[part])
    found, written = operations_in(stmt, context), touched(stmt).writes
    for op in found:
        accesses = (*op.reads, *op.writes)
        bounds = [bound for loop in op.loops for bound in (loop.min, loop.extent)]
        deciding = [*op.context.guards, *bounds, *[index for access in accesses for index in access.indices]]
        if not all(expr.is_pure for expr in deciding) or any(access.inner_ranges for access in accesses):
            raise ScheduleError(f"{owner} has a vector access, or an index or guard that depends on data", at=[op.stmt])
        if not op.writes and any(access.buffer.data in written for access in op.reads):
            raise ScheduleError(f"{owner} holds in a variable what it goes on to overwrite", at=[op.stmt])
    return [op for op in found if op.writes]


def match(desc: PrimFunc, wanted: Sequence[Operation], actual: Sequence[Operation], known: Analyzer) -> Match:
    """Match stores with the description's. `known` holds around them, and may prove their guards."""
    if len(wanted) != len(actual):
        raise ScheduleError(f"the intrinsic has {len(wanted)} store(s), but the nest has {len(actual)}")
    choices = [_pairings_of(theirs, ours) for theirs, ours in zip(wanted, actual, strict=True)]
    errors = []
    for pairs in itertools.islice(itertools.product(*choices), _MAX_PAIRINGS):
        try:
            return _Attempt(desc, wanted, actual, pairs, known).proved()
        except ScheduleError as error:
            errors.append(error)
    raise errors[0]


def _sides(op: Operation) -> tuple[PrimExpr, PrimExpr]:
    assert isinstance(op.stmt, s.BufferStore)
    return op.context.resolve(op.stmt.target), op.context.resolve(op.stmt.value)


def _pairings_of(wanted: Operation, actual: Operation) -> list[Pairs]:
    found = _Pairer().of_all(_sides(wanted), _sides(actual))
    if not found:
        texts = [
            f"`{op.stmt.script().strip().splitlines()[-1]:.200}` in {_sides(op)[0].dtype}" for op in (wanted, actual)
        ]
        raise ScheduleError(f"the intrinsic computes {texts[0]}, but {actual.name} computes {texts[1]}")
    return found


class _Pairer:
    def __init__(self) -> None:
        self.done: dict[tuple[PrimExpr, PrimExpr], list[Pairs]] = {}

    def of(self, wanted: PrimExpr, actual: PrimExpr) -> list[Pairs]:
        """The ways in which two expressions have the same form."""
        if (wanted, actual) not in self.done:
            self.done[wanted, actual] = self._of(wanted, actual)
        return self.done[wanted, actual]

    def _of(self, wanted: PrimExpr, actual: PrimExpr) -> list[Pairs]:
        if wanted.dtype != actual.dtype:
            return []
        are_loads = isinstance(wanted, BufferLoad) and isinstance(actual, BufferLoad)
        if are_loads or (wanted.dtype in ("int32", "int64") and wanted.vars and wanted.is_pure and actual.is_pure):
            return [((wanted, actual),)]
        if not wanted.operands:
            return [()] * (wanted is actual)
        same_kind = type(wanted) is type(actual) and getattr(wanted, "op", "") == getattr(actual, "op", "")
        if not same_kind or len(wanted.operands) != len(actual.operands):
            return []
        orders = [actual.operands, actual.operands[::-1]][: 1 + isinstance(wanted, _COMMUTING)]
        return [pairs for order in orders for pairs in self.of_all(wanted.operands, order)]

    def of_all(self, wanted: Sequence[PrimExpr], actual: Sequence[PrimExpr]) -> list[Pairs]:
        ways = itertools.product(*[self.of(a, b) for a, b in zip(wanted, actual, strict=True)])
        joined = (tuple(dict.fromkeys(itertools.chain(*way))) for way in ways)
        return list(itertools.islice(joined, _MAX_PAIRINGS))


class _Attempt:
    """One way of pairing the description's loads with the nest's."""

    def __init__(
        self,
        desc: PrimFunc,
        wanted: Sequence[Operation],
        actual: Sequence[Operation],
        pairs: Sequence[Pairs],
        known: Analyzer,
    ) -> None:
        self.desc, self.wanted, self.actual, self.pairs, self.known = desc, wanted, actual, pairs, known
        self.conditions: list[PrimExpr] = []
        self.sources: dict[Buffer, Buffer] = {}
        self.origins: dict[Buffer, list[PrimExpr]] = {}
        self.sizes: dict[Var, PrimExpr] = {}  # of a description whose shapes are symbols
        self.shortfall: str | None = None

    def proved(self) -> Match:
        actual = [self._whole_tile(op) for op in self.actual]
        for theirs, ours, pairs in zip(self.wanted, actual, self.pairs, strict=True):
            for a, b in _accesses(theirs, ours, pairs):
                self._locate(theirs, a, ours, b)
        if unused := [buffer.name for buffer in self.desc.buffers if buffer not in self.sources]:
            raise ScheduleError(f"the intrinsic's description never uses {unused[0]}, so nothing can be passed for it")
        try:
            self._compare(actual)
        except ScheduleError as error:
            raise ScheduleError(self.shortfall or error.cause) from None
        windows = {}
        for buffer in self.desc.buffers:
            origin = self.origins[buffer]
            shape = [1] * (len(origin) - len(buffer.shape)) + [substitute(size, self.sizes) for size in buffer.shape]
            windows[buffer] = BufferRegion(self.sources[buffer], tuple(map(Range.from_min_extent, origin, shape)))
        return Match(windows, list(dict.fromkeys(self.conditions)))

    def _whole_tile(self, op: Operation) -> Operation:
        """A store without the guards that cut some tiles short. `conditions` gains the test that none does."""
        running, kept = ranges_of(op.loops), []
        own = [guard for guard in op.context.guards if guard.vars <= running.keys()]
        sweep = Sweep(running, Analyzer(), own)
        for guard in op.context.guards:
            if guard.vars <= running.keys():
                kept.append(guard)
            elif not self.known.inside(*op.loops).assuming(*own).can_prove(guard):
                self.conditions += _holds_throughout(guard, sweep)
        return replace(op, context=replace(op.context, guards=tuple(kept)))

    def _locate(self, theirs: Operation, a: Access, ours: Operation, b: Access) -> None:
        """Put the window of a parameter where its first access says."""
        parameter, source = a.buffer, b.buffer
        if self.sources.setdefault(parameter, source) is not source:
            raise ScheduleError(
                f"the intrinsic's {parameter.name} would be both {self.sources[parameter].name} and {source.name}"
            )
        if parameter in self.origins:
            return
        if (lead := len(source.shape) - len(parameter.shape)) < 0:
            raise ScheduleError(
                f"the intrinsic's {parameter.name} has {len(parameter.shape)} dimensions, but {source.name} has "
                f"{len(source.shape)}"
            )
        have = _box(ours, b)
        for size, span in zip(parameter.shape, have[lead:], strict=True):
            if isinstance(size, Var):
                self.sizes.setdefault(size, span.extent)
        want = [Range.from_min_extent(0, 1)] * lead + [Rewriter(self.sizes).range(part) for part in _box(theirs, a)]
        self.origins[parameter] = [Analyzer().simplify(x.min - y.min) for x, y in zip(have, want, strict=True)]
        if not all(Analyzer().can_prove_equal(x.extent, y.extent) for x, y in zip(have, want, strict=True)):
            self.shortfall = self.shortfall or (
                f"the nest covers {_extents(have)} elements of {source.name}, but the intrinsic covers "
                f"{_extents(want[lead:])} of its {parameter.name}"
            )

    def _compare(self, actual: Sequence[Operation]) -> None:
        sized = Rewriter(self.sizes)
        buffers = [sized.declare_buffer(buffer) for buffer in self.desc.buffers]
        old, new = [], []
        for theirs, ours, pairs in zip(self.wanted, actual, self.pairs, strict=True):
            values = self._index_values(theirs, ours, pairs)
            block = _over_indices(theirs, list(values))
            old.append((ours, s.BlockRealize(tuple(values.values()), ops.const(True), block)))
            new.append((theirs, s.BlockRealize(tuple(values), ops.const(True), block)))
        arrays = dict(zip(self.desc.params, buffers, strict=True))
        before, after = (PrimFunc(self.desc.params, sized.stmt(_rebuilt(side, 0)), arrays) for side in (old, new))
        _require_writes_inside(before)
        if violation := changed_read(before, after, {buffer.data for buffer in buffers}):
            raise ScheduleError(f"the intrinsic does not compute what the nest does: in it, {violation.text}")

    def _index_values(self, theirs: Operation, ours: Operation, pairs: Pairs) -> dict[PrimExpr, PrimExpr]:
        """For each index of a store of the description, its value in terms of the nest's loops."""
        known, running = ours.context.known, {loop.loop_var for loop in ours.loops}
        found = [(a, b, f"`{b}`") for a, b in pairs if not isinstance(a, BufferLoad)]
        for a, b in _accesses(theirs, ours, pairs):
            indices = [ops.const(0)] * (len(b.indices) - len(a.indices)) + list(a.indices)
            for n, (x, y, start) in enumerate(zip(indices, b.indices, self.origins[a.buffer], strict=True)):
                found.append((x, y - start, f"index {n} of {b.buffer.name}"))
        values: dict[PrimExpr, PrimExpr] = {}
        for index, value, role in found:
            value = known.simplify(value)
            if not value.vars <= running:
                raise ScheduleError(f"{role} does not follow the same pattern in every tile")
            expected = values.setdefault(index, value if index.vars else index)
            if not known.can_prove_equal(value, expected):
                raise ScheduleError(f"{role} moves by `{value}` within the tile, but the intrinsic needs `{expected}`")
        return values


def _require_writes_inside(func: PrimFunc) -> None:
    """The comparison sees only the windows, so the nest may write nothing beyond them."""
    for op in operations(func):
        if may_leave_bounds(op, write := op.writes[0]):
            with query(shape_vars(func)) as q:
                if not outside_buffer(q, AccessRelation(q, "W", op, write)).is_empty():
                    raise ScheduleError(f"the nest writes beyond what would be the intrinsic's {write.buffer.name}")


def _holds_throughout(guard: PrimExpr, sweep: Sweep) -> Iterator[PrimExpr]:
    """Tests, free of the running loops, under which `guard` holds in all their iterations."""
    if guard.vars.isdisjoint(sweep.running):
        yield guard
        return
    if not isinstance(guard, e.LT | e.LE | e.GT | e.GE) or not dtypes.is_integer(guard.a.dtype):
        raise ScheduleError(f"the intrinsic has nothing like the guard `{guard}`")
    left, right = sweep.interval(guard.a), sweep.interval(guard.b)
    a, b = (left.high, right.low) if isinstance(guard, e.LT | e.LE) else (left.low, right.high)
    if a is None or b is None:
        raise ScheduleError(f"cannot tell in which tiles `{guard}` always holds")
    yield type(guard)(a, b)


def _accesses(theirs: Operation, ours: Operation, pairs: Pairs) -> Iterator[tuple[Access, Access]]:
    for a, b in pairs:
        if isinstance(a, BufferLoad) and isinstance(b, BufferLoad):
            yield theirs.context.access(a.buffer, a.indices), ours.context.access(b.buffer, b.indices)


def _box(op: Operation, access: Access) -> list[Range]:
    return [
        ends.as_range(whole, Analyzer())
        for ends, whole in zip(op.box(access, 0), access.buffer.whole().region, strict=True)
    ]


def _extents(box: Iterable[Range]) -> str:
    return " x ".join(str(ops.as_int(part.extent) or part.extent) for part in box) or "1"


def _over_indices(op: Operation, indices: Sequence[PrimExpr]) -> s.Block:
    """A store of the description as a block with an axis for each of its indices."""
    axes = {index: Var(f"index{n}", index.dtype) for n, index in enumerate(indices)}

    class Naming(Rewriter):
        def expr(self, expr: PrimExpr) -> PrimExpr:
            if isinstance(expr, BufferLoad):
                access = op.context.access(expr.buffer, expr.indices)
                return access.buffer[tuple(axes[index] for index in access.indices)]  # type: ignore[no-any-return]
            return axes[expr] if expr in axes and expr.vars else super().expr(expr)

    target, value = Naming().exprs(_sides(op))
    assert isinstance(target, BufferLoad)
    anything = Range.from_min_extent(0, 1)  # a domain matters only to an init
    iter_vars = tuple(s.IterVar(anything, var, s.AxisKind.OPAQUE) for var in axes.values())
    name = op.context.block.name_hint if op.context.block else "store"
    return s.Block(iter_vars, (), (), name, s.BufferStore(target.buffer, value, target.indices))


def _rebuilt(leaves: Sequence[tuple[Operation, s.Stmt]], depth: int) -> s.Stmt:
    """Statements under the loops and guards of their operations."""
    parts = []
    for orders, run in itertools.groupby(leaves, lambda leaf: leaf[0].context.loop_orders[depth : depth + 1]):
        group = list(run)
        if orders:
            parts.append(s.nest([group[0][0].loops[depth]], _rebuilt(group, depth + 1)))
        else:
            parts += [s.guarded(ops.all_of(op.context.guards), stmt) for op, stmt in group]
    return s.sequence(parts)
