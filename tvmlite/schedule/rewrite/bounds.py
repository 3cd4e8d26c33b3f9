"""The ranges of a triangular or skewed nest in another order, by Fourier-Motzkin elimination."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce

from tvmlite.arith.analyzer import Analyzer
from tvmlite.arith.linear import Linear
from tvmlite.ir import ops
from tvmlite.ir.expr import FloorDiv, Max, Min, Var
from tvmlite.ir.stmt import For
from tvmlite.schedule.errors import ScheduleError

_MAX_FACTS = 200


def with_bounds_for_order(old: Sequence[For], new: Sequence[For], known: Analyzer) -> Sequence[For]:
    """The loops of `new`, which are those of `old`, over the same points."""
    for loop in [loop for loop in old if not (loop.min.is_pure and loop.extent.is_pure)]:
        raise ScheduleError(f"the range of loop {loop.loop_var} is read from memory", at=[loop])
    uses = {loop: loop.min.vars | loop.extent.vars for loop in old}
    if not any(inner.loop_var in uses[outer] for outer, inner in itertools.combinations(new, 2)):
        return new
    variables, facts = {loop.loop_var for loop in old}, []
    for loop in old:
        at, start = Linear.of(loop.loop_var), known.exact(loop.min)
        facts += [
            own
            for fact in (at - start, start + known.exact(loop.extent) - 1 - at)
            for own in _linear(fact, variables, known, loop)
        ]
    bounds = {}
    for loop in reversed(new):
        own = [fact for fact in facts if loop.loop_var in fact.terms]
        bounds[loop] = lower, upper = [
            [f for f in own if (f.terms[loop.loop_var] > 0) == side] for side in (True, False)
        ]
        facts = [fact for fact in facts if fact not in own]
        facts += [a * -b.terms[loop.loop_var] + b * a.terms[loop.loop_var] for a in lower for b in upper]
        if len(facts) > _MAX_FACTS or not (lower and upper):
            raise ScheduleError("the ranges of the loops depend on each other in too many ways", at=old)
    found = []
    for loop in new:
        var, (lower, upper) = loop.loop_var, bounds[loop]
        firsts = [ops.ceildiv(known.build(-fact.without(var), var.dtype), fact.terms[var]) for fact in lower]
        lasts = [known.build(fact.without(var), var.dtype) // -fact.terms[var] for fact in upper]
        first, last = known.simplify(reduce(ops.maximum, firsts)), known.simplify(reduce(ops.minimum, lasts))
        found.append(replace(loop, min=first, extent=known.simplify(last - first + 1)))
        known = known.inside(found[-1])
    return found


def _linear(fact: Linear, variables: Set[Var], known: Analyzer, loop: For) -> Iterator[Linear]:
    """Sums of multiples of the variables that are all at least zero just where `fact` is."""
    for atom, scale in fact.terms.items():
        if isinstance(atom, Var) or atom.vars.isdisjoint(variables):
            continue
        rest = fact.without(atom)
        if isinstance(atom, Min if scale > 0 else Max):
            parts = [rest.plus(known.exact(side), scale) for side in atom.operands]
        elif isinstance(atom, FloorDiv) and abs(scale) == 1 and (divisor := ops.as_int(atom.b) or 0) > 0:
            parts = [(rest * divisor).plus(known.exact(atom.a), scale) + (divisor - 1) * (scale < 0)]
        else:
            raise ScheduleError(
                f"the range of loop {loop.loop_var} depends on `{atom}`, which is not affine", at=[loop]
            )
        for part in parts:
            yield from _linear(part, variables, known, loop)
        return
    yield fact
