"""After a proof has failed at an element: both programs are evaluated there, on made-up inputs, to show a difference.

Only what that element needs is evaluated, by following the dataflow. Nothing is ever accepted in this way.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tvmlite.analysis.operations import Operation
from tvmlite.analysis.reductions import combine
from tvmlite.analysis.relations import element_text, sizes_text
from tvmlite.arith.integer_sets import UndecidedError, query
from tvmlite.interpreter import scalars
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import And, BinaryOp, BufferLoad, Call, Cast, FloatImm, IntImm, Not, Or, PrimExpr, Select, Var
from tvmlite.legality.assignments import ASSERTED, EFFECTS, PASSES, Assignment
from tvmlite.legality.dataflow import Dataflow, Domain, Kind, Value, as_gather
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.verdict import Objection, UnprovedError

if TYPE_CHECKING:
    import islpy as isl

_INPUTS = ((range(4), range(1, 8)), (range(-4, 5), range(-4, 5)), (range(2), range(1, 8)))  # integers, floats
_MAX_STEPS = 12_000  # of one program in one round; following a load to its source takes ten
_DEFAULT_SIZE = 3
_NEARBY = 8  # further elements to try

Point = dict[Var, int]


class _Instance(NamedTuple):
    op: Operation
    point: Point

    def key(self, run: _Run) -> tuple[object, ...]:
        """What names this instance in both programs: its store, and its block's axes or else its loops."""
        axes = self.op.context.axes.values() or [loop.loop_var for loop in self.op.loops]
        with suppress(UndecidedError):
            return self.op.stmt.uid, *[run.evaluate(axis, None, self.point) for axis in axes]
        return (object(),)

    def text(self, run: _Run, familiar: set[object]) -> str:
        """By its loops, unless the step made some of them, so that the user has not seen them."""
        op, axes = self.op, self.op.context.axes
        names: Mapping[Var, PrimExpr] = {loop.loop_var: loop.loop_var for loop in op.loops}
        is_new = run.is_old or not all(loop.loop_var in familiar for loop in op.loops)
        names = axes if axes and is_new and all(axis.is_pure for axis in axes.values()) else names
        values = ", ".join(f"{var.name}={run.evaluate(value, None, self.point)}" for var, value in names.items())
        return f"{op.name} at {values}" if values else op.name


@dataclass
class _Read:
    reader: _Instance
    element: str
    writers: dict[tuple[object, ...], _Instance]  # by their keys, with copies seen through
    has_repeats: bool = False
    value: Any = None  # None until it is known


class _UndefinedError(UndecidedError):
    def __init__(self, read: _Read) -> None:
        self.read = read


def find_witness(comparison: Comparison, failure: UnprovedError) -> Objection | None:
    """`comparison` is of whole functions, with no pairs."""
    buffer = failure.buffer
    if buffer is None or buffer in (ASSERTED, EFFECTS):
        return None
    with suppress(UndecidedError), query(comparison.change.sizes) as q, np.errstate(all="ignore"):
        flows = [Dataflow(q, comparison, program) for program in comparison.programs]
        finals = [flow.final(buffer) for flow in flows]
        for seed in range(len(_INPUTS)):
            sizes = {var: max(n, _DEFAULT_SIZE) if seed else n for var, n in failure.sizes.items()}
            old, new = (_Run(flow, dict(sizes), seed, flow is flows[0]) for flow in flows)
            for element in _elements([old.evaluate(size, None, {}) for size in buffer.shape], failure.elements):
                if found := _difference(old, new, finals, element):
                    used = {var: n for var, n in (old.sizes | new.sizes).items() if var in old.used | new.used}
                    return replace(found, text=found.text + sizes_text(used))
                if max(old.steps, new.steps) > _MAX_STEPS:
                    return None
    return None


def _elements(shape: Sequence[int], suspects: Sequence[Sequence[int]]) -> Iterator[Sequence[int]]:
    """A proof by induction fails at all elements at once, so those near the first are worth a look too."""
    first, *others = suspects
    nearby = itertools.product(*[range(at, min(size, at + _NEARBY)) for at, size in zip(first, shape, strict=True)])
    return iter(dict.fromkeys([*itertools.islice(nearby, _NEARBY), *map(tuple, others)]))


def _difference(old: _Run, new: _Run, finals: Sequence[Value], element: Sequence[int]) -> Objection | None:
    earlier = len(new.reads)
    was, now = old.result(finals[0], element), new.result(finals[1], element)
    reads = list(new.reads.items())[earlier:]
    if (
        not reads
        or isinstance(was, _UndefinedError)
        or (isinstance(now, int | float) and isinstance(was, int | float) and not _differ(was, now))
    ):
        return None
    name, writers = reads[0][1].element, reads[0][1].writers.values()
    if found := _missed_write(old, new, reads, now):
        return found if name in found.text else replace(found, text=f"{found.text}, so {name} would differ")
    if not _differ(was, now):
        return None
    culprits = tuple(own.op.context.block or own.op.stmt for own in list(writers)[-1:])
    return Objection(f"{name} would differ: for one input it is {was:g}, and would be {now:g}", culprits)


def _differ(a: object, b: object) -> bool:
    """By more than the rounding of another order could explain."""
    if not (isinstance(a, int | float) and isinstance(b, int | float)) or a == b or (a != a and b != b):
        return False
    return isinstance(a, int) or not math.isclose(a, b, rel_tol=1e-2, abs_tol=1e-3)


def _missed_write(old: _Run, new: _Run, reads: Sequence[tuple[object, _Read]], outcome: object) -> Objection | None:
    """The first read that sees another write than it did, and so another value."""
    undefined = outcome.read if isinstance(outcome, _UndefinedError) else None
    latest_first = [(key, read) for key, read in reversed(reads) if undefined in (None, read)]
    for key, read in latest_first:
        was = old.reads.get(key)
        if read is undefined and was is None:  # the reader is new
            was = next((own for own in old.reads.values() if own.element == read.element), None)
        is_moved = was is not None and (was.writers.keys() != read.writers.keys() or read.has_repeats)
        if not (read is undefined or (was and is_moved and _differ(was.value, read.value))):
            continue
        familiar: set[object] = {loop.loop_var for a in old.flow.program.assignments for loop in a.loops}
        lost = next((w for k, w in was.writers.items() if k not in read.writers), None) if was else None
        seen = next((w for k, w in read.writers.items() if was and k not in was.writers), None)
        if lost and seen and not _can_compare(lost.op, seen.op, old, new):
            continue
        later = lost and new.instance_like(lost, old)
        is_final = read.reader.op.order >= 1 << 30
        text = (
            f"the function would return {read.element}"
            if is_final
            else f"{read.reader.text(new, familiar)} would read {read.element}"
        )
        lost_text = later.text(new, familiar) if later else lost and lost.text(old, familiar)
        if lost and seen:
            text += f" as left by {seen.text(new, familiar)}, not by {lost_text}"
        elif lost:
            text += f" before {lost_text} writes it" if later else f", which {lost_text} would no longer write"
        elif seen:
            text += f" after {seen.text(new, familiar)} has overwritten it"
        else:
            text += " with a term added twice" if read.has_repeats else " before it is written"
        return Objection(text, tuple(own.op.context.block or own.op.stmt for own in (read.reader, lost, seen) if own))
    return None


def _can_compare(lost: Operation, seen: Operation, old: _Run, new: _Run) -> bool:
    """Not if one statement was written anew in the place of the other, or if their block has other axes now."""
    is_kept = any(
        a.stmt.uid is op.stmt.uid for op, run in ((lost, new), (seen, old)) for a in run.flow.program.assignments
    )
    return is_kept and (lost.name != seen.name or lost.context.axes.keys() == seen.context.axes.keys())


class _Run:
    """One program on one input, evaluated on demand. Raises UndecidedError for what it cannot evaluate."""

    def __init__(self, flow: Dataflow, sizes: Point, seed: int, is_old: bool) -> None:
        self.flow, self.sizes, self.seed, self.is_old = flow, sizes, seed, is_old
        self.used: set[Var] = set()
        self.reads: dict[object, _Read] = {}  # outermost first
        self.steps = 0
        self._values: dict[object, Any] = {}
        self._last_read: _Read | None = None

    def result(self, final: Value, element: Sequence[int]) -> object:
        """A number, or the error that says why there is none."""
        assert final.domain is not None
        try:
            return self.evaluate(
                final.expr, final.domain, dict(zip(final.domain.relation.space.names, element, strict=True))
            )
        except UndecidedError as error:
            return error

    def evaluate(self, expr: PrimExpr, domain: Domain | None, point: Point) -> Any:
        def of(operand: PrimExpr) -> Any:
            return self.evaluate(operand, domain, point)

        match expr:
            case IntImm() | FloatImm():
                return expr.value
            case Var() if expr in point:
                return point[expr]
            case Var() if expr is not PASSES and expr.dtype in dtypes.SCALARS:
                self.used.add(expr)
                return self.sizes.setdefault(expr, _DEFAULT_SIZE)
            case _ if expr.dtype not in dtypes.SCALARS:
                pass
            case BufferLoad() if domain:
                return self.load(expr, [of(index) for index in expr.indices], domain, point)
            case Select() | Call(op="if_then_else"):
                return of(expr.operands[1 if of(expr.operands[0]) else 2])
            case And() | Or():
                return of(expr.b) if of(expr.a) == isinstance(expr, And) else int(isinstance(expr, Or))
            case Not():
                return int(not of(expr.a))
            case Cast():
                return scalars.conversion(expr.value.dtype, expr.dtype)(of(expr.value))
            case BinaryOp():
                return scalars.binary(type(expr), expr.a.dtype)(of(expr.a), of(expr.b))
            case Call() if expr.op in ops.INTRINSICS:
                return scalars.intrinsic(expr.op, expr.args[0].dtype, expr.dtype)(*map(of, expr.args))
        raise UndecidedError("no value")

    def load(self, load: BufferLoad, element: list[int], domain: Domain, point: Point) -> Any:
        buffer, self._last_read = load.buffer, None
        if not all(0 <= at < self.evaluate(size, None, {}) for at, size in zip(element, buffer.shape, strict=True)):
            raise UndecidedError("the made-up input leads outside a buffer")
        reader = _Instance(domain.op, point)
        key = (reader.key(self) if domain.op.order < 1 << 30 else (), buffer.data, *element)
        read = self.reads.setdefault(key, _Read(reader, element_text(buffer, element), {}))
        (start, *_), terms = self.sources(load, element, domain, point)
        writers = [own for own in (start, *terms) if own]
        keys = {own.key(self): own for own in writers}
        read.writers, read.has_repeats = keys, len(keys) < len(writers)
        if start:
            try:
                total = self.stored(start)
            finally:
                if isinstance(start.op, Assignment) and isinstance(start.op.value, BufferLoad) and self._last_read:
                    read.writers = self._last_read.writers | {key: own for key, own in keys.items() if own is not start}
        elif self.flow.contents(buffer).kind is Kind.CONTENTS:
            total = self.input(buffer, element)
        else:
            self._last_read = read
            raise _UndefinedError(read)
        for term in terms:
            a, b = Var("a", buffer.dtype), Var("b", buffer.dtype)
            total = self.evaluate(combine(term.op.combiner or "", a, b), None, {a: total, b: self.stored(term)})
        read.value, self._last_read = total, read
        return total

    def stored(self, instance: _Instance) -> Any:
        assert isinstance(instance.op, Assignment)
        if (key := (instance.op, *instance.point.values())) not in self._values:
            self.spend(1)
            value = self.flow.stored(instance.op)
            self._values[key] = self.evaluate(value.expr, value.domain, instance.point), self._last_read
        number, self._last_read = self._values[key]
        return number

    def input(self, buffer: Buffer, element: Sequence[int]) -> Any:
        """Small integers, which add up exactly in any order. Those that may be indices are tried from zero."""
        choices = _INPUTS[self.seed][dtypes.is_float(buffer.dtype)]
        number = zlib.crc32(repr((self.seed, buffer.name, *element)).encode())
        return scalars.fitting(buffer.dtype)(choices[number % len(choices)])

    def sources(
        self, load: BufferLoad, element: list[int], domain: Domain, point: Point
    ) -> tuple[list[_Instance | None], list[_Instance]]:
        if load.buffer.data not in self.flow.program.writers:
            return [None], []
        self.spend(10)
        if not all(map(domain.is_affine, load.indices)):
            elements = as_gather(load, domain.is_affine).args[0]
            anywhere = elements.operands[0]
            assert isinstance(elements, Call) and isinstance(anywhere, BufferLoad)
            point = point | {
                var: at
                for var, at in zip(anywhere.indices, element, strict=True)
                if isinstance(var, Var) and var not in point
            }
            load, domain = anywhere, domain.inside(elements)
        starts, terms = domain.sources(load)
        here = self.flow.query.point(domain.relation.name, [point[var] for var in domain.relation.space.names])
        found = [
            [own for edge, value in edges for own in self.instances(here.apply(edge), value)]
            for edges in (starts, terms)
        ]
        return [*found[0], None], found[1]

    def instances(self, points: isl.UnionSet, value: Value) -> Iterator[_Instance]:
        if value.domain is not None:
            query, names = self.flow.query, value.domain.relation.space.names
            sizes = {atom: self.evaluate(atom, None, {}) for atom in query.parameters}
            for coordinates in query.listed(points, sizes, _MAX_STEPS - self.steps):
                yield _Instance(value.domain.op, dict(zip(names, coordinates, strict=True)))

    def instance_like(self, instance: _Instance, other: _Run) -> _Instance | None:
        """Where this program runs an instance of the other's, if it does."""
        uid, *axes = instance.key(other)
        for own in [own for own in self.flow.program.assignments if own.stmt.uid is uid]:
            keys = list(own.context.axes.values()) or [loop.loop_var for loop in own.loops]
            with suppress(UndecidedError, ValueError):
                points = self.flow.domain(own).where(*[key.equal(at) for key, at in zip(keys, axes, strict=True)])  # type: ignore[arg-type]
                for found in self.instances(points, self.flow.stored(own)):
                    return found
        return None

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise UndecidedError("too much to evaluate")
