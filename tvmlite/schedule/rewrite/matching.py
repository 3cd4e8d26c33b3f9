"""On which windows of its buffers a block might compute what an intrinsic describes.

The stores must agree in form, up to the order of commuting operands. That pairs each access of the description with
one of the block, which places its window. The loops need not agree at all; the judge says whether the result does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tvmlite.analysis.context import Access, Context, ranges_of
from tvmlite.analysis.memory import allocated_by, pointers, touched
from tvmlite.analysis.operations import Operation, operations_in
from tvmlite.arith.analyzer import Analyzer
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
    shortfall: str | None  # how the tile's size differs from the intrinsic's, which would explain a refusal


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


def pairings(wanted: Sequence[Operation], actual: Sequence[Operation]) -> list[tuple[Pairs, ...]]:
    """The ways in which some stores have the form of the description's."""
    if len(wanted) != len(actual):
        raise ScheduleError(f"the intrinsic has {len(wanted)} store(s), but the nest has {len(actual)}")
    choices = [_pairings_of(theirs, ours) for theirs, ours in zip(wanted, actual, strict=True)]
    return list(itertools.islice(itertools.product(*choices), _MAX_PAIRINGS))


def match(
    desc: PrimFunc, wanted: Sequence[Operation], actual: Sequence[Operation], pairs: Sequence[Pairs], known: Analyzer
) -> Match:
    """The windows for one of the pairings. `known` holds around the stores, and may prove their guards."""
    return _Attempt(desc, wanted, actual, pairs, known).placed()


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

    def placed(self) -> Match:
        actual = [self._whole_tile(op) for op in self.actual]
        for theirs, ours, pairs in zip(self.wanted, actual, self.pairs, strict=True):
            for a, b in _accesses(theirs, ours, pairs):
                self._locate(theirs, a, ours, b)
        if unused := [buffer.name for buffer in self.desc.buffers if buffer not in self.sources]:
            raise ScheduleError(f"the intrinsic's description never uses {unused[0]}, so nothing can be passed for it")
        try:
            for theirs, ours, pairs in zip(self.wanted, actual, self.pairs, strict=True):
                self._require_same_pattern(theirs, ours, pairs)
        except ScheduleError as error:
            raise ScheduleError(self.shortfall or error.cause) from None
        windows = {}
        for buffer in self.desc.buffers:
            origin = self.origins[buffer]
            shape = [1] * (len(origin) - len(buffer.shape)) + [substitute(size, self.sizes) for size in buffer.shape]
            windows[buffer] = BufferRegion(self.sources[buffer], tuple(map(Range.from_min_extent, origin, shape)))
        return Match(windows, list(dict.fromkeys(self.conditions)), self.shortfall)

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
        return replace(op, context=op.context.changed(guards=tuple(kept)))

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

    def _require_same_pattern(self, theirs: Operation, ours: Operation, pairs: Pairs) -> None:
        """Each index of a store of the description must have one value in terms of the nest's loops."""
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
