"""The second proof: each rewritten buffer has one definition, and the definitions agree. It needs no isl.

A definition is one formula, or one start and one sum. It gives an element's value whenever and however often that is
computed, so it may be put in the place of any load that comes after the element is complete.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from tvmlite.analysis.bounds import may_leave_bounds
from tvmlite.analysis.context import Access, ranges_of
from tvmlite.analysis.dependences import fills, is_one_sum
from tvmlite.analysis.operations import shared_depth
from tvmlite.analysis.products import is_widening, without_round_trip
from tvmlite.analysis.reductions import accumulation
from tvmlite.arith.analyzer import INDEX_TYPES, Analyzer
from tvmlite.arith.intervals import Interval
from tvmlite.arith.solve import determined, join_digits, solve
from tvmlite.ir import ops
from tvmlite.ir.buffer import Buffer, Range, decl_buffer
from tvmlite.ir.expr import BufferLoad, Call, FloorDiv, FloorMod, PrimExpr, Var
from tvmlite.ir.stmt import BufferStore
from tvmlite.ir.traversal import subexpressions, substitute, unchanged
from tvmlite.legality.assignments import Assignment, is_same_operator, ranges_in
from tvmlite.legality.pairing import Comparison, Program, stay_apart
from tvmlite.legality.verdict import UnprovedError, require

_MAX_UNFOLDINGS = 20_000
_MAX_ORDERS = 24  # of dimensions to try as the digits of one number


def same_definitions(comparison: Comparison) -> bool:
    try:
        prover = _Prover(comparison)
        known = comparison.change.before.context.outermost
        return all(
            prover.same(_Read(old, a, True), _Read(new, b, True), known) for old, a, new, b in comparison.obligations()
        ) and all(prover.same_result(buffer, known) for buffer in comparison.results())
    except UnprovedError:
        return False


class _Read(NamedTuple):
    """An expression whose loads are those of `by`. It is `in_step` if the other side's runs at the same time."""

    by: Assignment | None  # None for a load of a complete element, made once the fragment has run
    expr: PrimExpr
    in_step: bool = False


@dataclass(frozen=True, eq=False)
class _Definition:
    first: Assignment | None  # None if a sum adds to what the buffer held
    update: Assignment | None = None
    terms: Mapping[Var, Range] = field(default_factory=dict)  # a variable for each way in which the terms are counted
    keys: Sequence[PrimExpr] = ()  # their values at an instance of `update`
    limit: int = 1 << 30  # inside this many loops, an element may be unfinished

    @property
    def last(self) -> Assignment:
        return self.update or self.first  # type: ignore[return-value]

    @property
    def has_terms(self) -> list[PrimExpr]:
        tests = [span.extent > 0 for span in self.terms.values() if span.extent.vars]
        return [test for test in tests if not self.last.context.outermost.can_prove(test)]


def _point(target: Access, terms: Mapping[Var, Range], keys: Sequence[PrimExpr]) -> Access:
    """An element and one of its terms, as an element of a larger buffer."""
    shape = [*target.buffer.shape, *[span.extent for span in terms.values()]]
    return Access(_shaped(*shape), (*target.indices, *[k - s.min for k, s in zip(keys, terms.values(), strict=True)]))


@lru_cache(maxsize=64)
def _shaped(*shape: PrimExpr) -> Buffer:
    return decl_buffer(shape)


class _Side:
    def __init__(self, comparison: Comparison, program: Program) -> None:
        self.comparison, self.program = comparison, program
        self._steady: set[Var] = set()
        self._definitions: dict[Var, _Definition] = {}
        self._complete: set[tuple[Assignment, Var]] = set()

    def reads_old_contents(self, reader: Assignment, memory: Var) -> bool:
        """Whether nothing in the fragment has yet written what `reader` reads of `memory`."""
        self.comparison.require_writers(memory)
        writers = self.program.writers.get(memory, [])
        if writers and writers[0] is reader:
            element = reader.target.indices
            return (
                all(unchanged(read.indices, element) for read in reader.reads_from(memory))
                and _runs_once(reader, element, 0)
                and not any(
                    shared_depth([reader, other]) and not stay_apart(reader, other, memory) for other in writers[1:]
                )
            )
        return all(writer.order > reader.order and not shared_depth([writer, reader]) for writer in writers)

    def reads_final_contents(self, reader: Assignment, memory: Var) -> bool:
        """An element that is computed again later is final only if it gets the same value each time."""
        if self.program.is_final_for(reader, memory):
            return True
        found = self.complete_definition(reader, memory)
        if memory not in self._steady:
            element = [Var("element", index.dtype) for index in found.last.target.indices]
            terms = [var.fresh() for var in found.terms]
            for writer in [own for own in (found.first, found.update) if own is not None]:
                _value_at(writer, found, element, terms if writer is found.update else ())
                sources = {read.buffer.data for read in writer.reads[bool(writer.combiner) :]}
                require(memory not in sources)
                require(
                    all(self.reads_old_contents(writer, m) or self.reads_final_contents(writer, m) for m in sources)
                )
            self._steady.add(memory)
        return True

    def complete_definition(self, reader: Assignment, memory: Var) -> _Definition:
        """The definition of `memory`, if all that `reader` reads of it is complete by then."""
        found = self.definition(memory)
        if (reader, memory) not in self._complete:
            level = shared_depth([found.last, reader])
            require(found.last.order < reader.order and level <= found.limit)
            reads = {(read.indices, read.guards): read for read in reader.reads_from(memory)}
            require(all(_covers(found, level, reader, read) for read in reads.values()))
            self._complete.add((reader, memory))
        return found

    def definition(self, memory: Var) -> _Definition:
        if memory not in self._definitions:
            self._definitions[memory] = _defined_by(self.program.writers.get(memory, []))
        return self._definitions[memory]


def _runs_once(assignment: Assignment, indices: Sequence[PrimExpr], depth: int) -> bool:
    """Whether no two instances in one iteration of the `depth` outer loops have the same indices."""
    loops = ranges_of(assignment.loops[depth:])
    return len(determined(indices, loops, assignment.context.known)) == len(loops)


def _defined_by(writers: Sequence[Assignment]) -> _Definition:
    require(1 <= len(writers) <= 2)
    for writer in writers:
        require(not writer.target.inner_ranges and all(index.is_pure for index in writer.target.indices))
    first, update = writers[0] if len(writers) == 2 or not writers[0].combiner else None, writers[-1]
    if first is update:
        return _Definition(first)
    require(update.combiner and not (first and first.combiner) and len(update.reads_from(update.memory)) == 1)
    if summed := [axis for axis in getattr(update.context.block, "iter_vars", ()) if axis.is_reduce]:
        require(not update.context.in_init)
        terms, keys = {axis.var: axis.dom for axis in summed}, [update.context.axes[axis.var] for axis in summed]
    else:
        terms = ranges_of(own for own in update.loops if not any(own.loop_var in i.vars for i in update.target.indices))
        keys = list(terms)
    ends = [end for span in terms.values() for end in (span.min, span.extent)]
    require(all(end.is_pure and _is_fixed(end, update) for end in ends))
    point = _point(update.target, terms, keys)
    summing = [n for n, loop in enumerate(update.loops) if any(loop.loop_var in key.vars for key in keys)]
    limit = next((n for n in summing if ops.as_int(update.loops[n].extent) != 1), len(update.loops))
    limit = shared_depth(writers) if first and not first.context.in_init else limit
    require(_lies_within(update, terms, keys) and _runs_once(update, point.indices, limit if first else 0))
    found = _Definition(first, update, terms, keys, limit)
    if first and first.context.in_init:
        require(is_one_sum(writers, update.memory, limit))
    elif first:
        require(
            fills(first, first.target, found.limit, update.box(update.target, found.limit), assuming=found.has_terms)
        )
    require(_covers(found, found.limit, first or update, (first or update).target))
    return found


def _lies_within(assignment: Assignment, ranges: Mapping[Var, Range], values: Sequence[PrimExpr]) -> bool:
    return not may_leave_bounds(assignment, _point(Access(_shaped(), ()), ranges, values))


def _is_fixed(expr: PrimExpr, assignment: Assignment) -> bool:
    return expr.vars.isdisjoint(assignment.context.values) and expr.vars.isdisjoint(ranges_of(assignment.loops))


def _covers(found: _Definition, level: int, reader: Assignment, read: Access) -> bool:
    """Whether one iteration of the `level` outer loops completes all that `read` touches in it."""
    whole = [Interval(ops.const(0), span.extent - 1) for span in found.terms.values()]
    for write, wanted in _spellings(found.last.target, read):
        if fills(
            found.last,
            _point(write, found.terms, found.keys) if whole else write,
            level,
            [*reader.box(wanted, level), *whole],
            assuming=found.has_terms,
        ):
            return True
    return False


def _spellings(write: Access, read: Access) -> Iterator[tuple[Access, Access]]:
    """Two accesses as they are; then with divided indices as one number, for a run of elements that is no box."""
    yield write, read
    shape = write.buffer.shape
    digits = [
        n for n, i in enumerate(write.indices) if any(isinstance(e, FloorDiv | FloorMod) for e in subexpressions(i))
    ]
    for order in itertools.islice(itertools.permutations(digits), _MAX_ORDERS if len(digits) > 1 else 0):
        row, rest = decl_buffer([shape[n] for n in order]), [n for n in range(len(shape)) if n not in digits]
        flat = decl_buffer([row.span(), *[shape[n] for n in rest]])
        write_flat, read_flat = (
            Access(
                flat,
                (row.element_offset([a.indices[n] for n in order]), *[a.indices[n] for n in rest]),
                a.guards,
                a.inner_ranges,
            )
            for a in (write, read)
        )
        yield write_flat, read_flat


def _value_at(
    writer: Assignment, found: _Definition, element: Sequence[PrimExpr], terms: Sequence[PrimExpr] = ()
) -> _Read:
    """What `writer` stores to an element, or adds to it as one of its terms."""
    store, context = writer.stmt, writer.context
    is_update, point = writer is found.update, [*element, *terms]
    if (
        writer.is_plain
        and isinstance(store, BufferStore)
        and all(isinstance(i, Var) or not i.vars for i in store.indices)
    ):
        value = own.term if writer.combiner and (own := accumulation(store)) else store.value
        axes = {
            i: at
            for i, at in zip([*store.indices, *(found.terms if is_update else ())], point, strict=True)
            if i in context.axes
        }
        if value.vars.isdisjoint(context.axes.keys() - axes.keys()):
            return _Read(writer, substitute(value, axes))  # type: ignore[arg-type]
    indices = [*writer.target.indices, *(found.keys if is_update else ())]
    solved = _solved(writer.value, indices, point, ranges_of(writer.loops), context.known)
    if solved is None and writer.is_plain and isinstance(store, BufferStore) and context.block and not is_update:
        domains = {axis.var: axis.dom for axis in context.block.iter_vars if axis.var in context.axes}
        require(all(_is_fixed(span.stop, writer) for span in domains.values()))
        require(_lies_within(writer, domains, [context.axes[var] for var in domains]))
        solved = _solved(store.value, store.indices, point, domains, context.outermost.with_ranges(domains.items()))
    if solved is None:
        raise UnprovedError("")
    return _Read(writer, solved)


def _solved(
    value: PrimExpr,
    indices: Sequence[PrimExpr],
    point: Sequence[PrimExpr],
    ranges: Mapping[Var, Range],
    known: Analyzer,
) -> PrimExpr | None:
    """`value` where the indices are at `point`, if that determines it."""
    names = [Var("at", index.dtype) for index in indices]
    solution = solve(join_digits(zip(indices, names, strict=True)), ranges, known)
    if not value.vars.isdisjoint(ranges.keys() - solution.keys()):
        return None
    return substitute(substitute(value, solution), dict(zip(names, point, strict=True)))


class _Prover:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.sides = comparison, [_Side(comparison, program) for program in comparison.programs]
        self.known = comparison.change.before.context.outermost
        self.alike: dict[Var, bool] = {}  # whether the two definitions of a memory agree at every element
        self.done: dict[object, bool] = {}

    def same_result(self, buffer: Buffer, known: Analyzer) -> bool:
        old, new = found = [side.definition(buffer.data) for side in self.sides]
        require(old.last.target.buffer is new.last.target.buffer)
        for one, other in (found, found[::-1]):
            require(_covers(one, 0, other.last, other.last.target))
            require(not one.has_terms or other.update)  # a copy would overwrite what an empty sum leaves alone
        return self.agree(old, new)

    def agree(self, old: _Definition, new: _Definition) -> bool:
        if (memory := old.last.memory) not in self.alike:
            self.alike[memory] = False
            spans = old.last.target.buffer.whole().region
            element = [Var("element", span.extent.dtype) for span in spans]
            load = BufferLoad(old.last.target.buffer, tuple(element))
            known = self.known.with_ranges(zip(element, spans, strict=True))
            self.alike[memory] = self.unfolded((_Read(None, load), old), (_Read(None, load), new), known)
        return self.alike[memory]

    def same(self, a: _Read, b: _Read, known: Analyzer) -> bool:
        if a.expr.is_pure and b.expr.is_pure and _are_equal(a.expr, b.expr, known):
            return True
        if (key := (*a, *b, known)) not in self.done:
            require(len(self.done) < _MAX_UNFOLDINGS)
            self.done[key] = self.compare(a, b, known)
        return self.done[key]

    def compare(self, a: _Read, b: _Read, known: Analyzer) -> bool:
        x, y = without_round_trip(a.expr), without_round_trip(b.expr)
        if x is not a.expr or y is not b.expr:
            return self.same(a._replace(expr=x), b._replace(expr=y), known)
        old, new = (self.definition_behind(side, read) for side, read in zip(self.sides, (a, b), strict=True))
        if isinstance(x, BufferLoad) and isinstance(y, BufferLoad) and x.buffer is y.buffer and bool(old) == bool(new):
            is_same_element = self.operands(a, b, known)
            if not (old and new):
                return is_same_element and self.same_contents(a, b, x.buffer.data)
            if is_same_element and self.agree(old, new):
                return True
        if x.dtype != y.dtype and is_widening(y):  # under a cast, a number may be held in a wider type
            return self.same(a, b._replace(expr=y.operands[0]), known)
        if x.dtype != y.dtype and new and not new.update:
            return self.unfolded((a, None), (b, new), known)
        if old or new:
            return self.unfolded((a, old), (b, new), known)
        if isinstance(x, BufferLoad) or not x.operands or not is_same_operator(x, y):
            return False
        if isinstance(x, Call) and isinstance(y, Call) and x.op == "every":
            ranges = {var.fresh(): span for var, span in ranges_in(x).items()}  # a formula may bind these too
            a, b = (
                own._replace(expr=substitute(e, dict(zip(ranges_in(e), ranges, strict=True))))
                for own, e in ((a, x), (b, y))
            )
            known = known.with_ranges(ranges.items())
        return self.operands(a, b, known)

    def operands(self, a: _Read, b: _Read, known: Analyzer) -> bool:
        pairs = zip(a.expr.operands, b.expr.operands, strict=True)
        return all(self.same(a._replace(expr=x), b._replace(expr=y), known) for x, y in pairs)

    def definition_behind(self, side: _Side, read: _Read) -> _Definition | None:
        """For a load of what the fragment has rewritten by then."""
        if not isinstance(load := read.expr, BufferLoad) or load.buffer.data not in self.comparison.rewritten:
            return None
        if read.by is None:
            return side.definition(load.buffer.data)
        if side.reads_old_contents(read.by, load.buffer.data):
            return None
        require(not any(isinstance(part, Call) and part.op == "unknown" for part in subexpressions(*load.indices)))
        require(all(index.is_pure for index in load.indices) or self._is_timeless(side, read))
        return side.complete_definition(read.by, load.buffer.data)

    def _is_timeless(self, side: _Side, read: _Read) -> bool:
        """An index goes into another assignment's formula, so what it loads must be the same there."""
        loads = [part for part in subexpressions(*read.expr.operands) if isinstance(part, BufferLoad)]
        return all(load.buffer.data not in side.program.writers for load in loads)

    def same_contents(self, a: _Read, b: _Read, memory: Var) -> bool:
        """Whether two loads of one element, which no definition stands behind, see the same."""
        if memory not in self.comparison.rewritten and a.in_step and b.in_step:
            return True
        assert a.by and b.by
        readers = list(zip(self.sides, (a.by, b.by), strict=True))
        if all(side.reads_old_contents(reader, memory) for side, reader in readers):
            return self.comparison.keeps_contents(memory)
        return all(side.reads_final_contents(reader, memory) for side, reader in readers)

    def unfolded(
        self, a: tuple[_Read, _Definition | None], b: tuple[_Read, _Definition | None], known: Analyzer
    ) -> bool:
        """Put a formula in the place of a load: a copy if there is one, so that the two sides stay in step."""
        (x, old), (y, new) = a, b
        if old and new and old.update and new.update:
            return self.same_sums(x.expr.operands, old, y.expr.operands, new, known)
        formulas = [found.first if found and not found.update else None for found in (old, new)]
        copies = [formula if formula and isinstance(formula.value, BufferLoad) else None for formula in formulas]
        first, second = copies if any(copies) else formulas
        if not (first or second):
            return False
        left = _value_at(first, old, x.expr.operands) if first and old else x
        right = _value_at(second, new, y.expr.operands) if second and new else y
        return self.same(left, right, known)

    def same_sums(
        self, i: Sequence[PrimExpr], old: _Definition, j: Sequence[PrimExpr], new: _Definition, known: Analyzer
    ) -> bool:
        assert old.update and new.update
        require(old.update.combiner == new.update.combiner and len(old.terms) == len(new.terms))
        for a, b in zip(old.terms.values(), new.terms.values(), strict=True):
            require(known.can_prove_equal(a.min, b.min) and known.can_prove_equal(a.extent, b.extent))
        memory = old.last.memory
        is_in_place = memory is new.last.memory and all(map(_are_equal, i, j, itertools.repeat(known)))
        if old.first and new.first:
            require(self.same(_value_at(old.first, old, i), _value_at(new.first, new, j), known))
            if old.has_terms and not self._is_undefined_if_empty(old):
                require(is_in_place and _is_skipped_if_empty(old) and _is_skipped_if_empty(new))
        else:
            require(not (old.first or new.first) and is_in_place and self.comparison.keeps_contents(memory))
        terms = [Var("term", var.dtype) for var in old.terms]
        known = known.with_ranges(zip(terms, old.terms.values(), strict=True))
        return self.same(_value_at(old.update, old, i, terms), _value_at(new.update, new, j, terms), known)

    def _is_undefined_if_empty(self, found: _Definition) -> bool:
        return _is_skipped_if_empty(found) and self.comparison.starts_undefined(found.last.memory)


def _is_skipped_if_empty(found: _Definition) -> bool:
    """Whether a sum of no terms leaves its element alone."""
    first = found.first
    return first is None or first.context.in_init or all(map(first.context.known.can_prove, found.has_terms))


def _are_equal(a: PrimExpr, b: PrimExpr, known: Analyzer) -> bool:
    if a is b or a.dtype not in (*INDEX_TYPES, "bool") or b.dtype not in (*INDEX_TYPES, "bool"):
        return a is b
    if a.dtype == "bool" or b.dtype == "bool":
        return known.simplify(a) is known.simplify(b)
    return known.can_prove_equal(a, b)
