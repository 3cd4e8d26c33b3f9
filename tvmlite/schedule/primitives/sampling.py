"""Random choices. Each takes a `decision` in place of its draw, and the trace keeps what was decided."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Sequence
from random import Random

import numpy as np

from tvmlite.ir import dtypes, ops
from tvmlite.ir.stmt import For
from tvmlite.limits import FACTOR_SEARCH, TILE_LEVELS
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.handles import BlockLike, ExprRV, Location, LoopRV
from tvmlite.schedule.primitive import primitive, would_accept
from tvmlite.schedule.primitives.compute_at import compute_at
from tvmlite.schedule.scopes import DepKind, block_scope
from tvmlite.schedule.state import State


@primitive("SampleCategorical", pure=True)
def sample_categorical(
    state: State, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
) -> ExprRV:
    """One of the integers, drawn with these weights. The decision is its position."""
    values = _integers(state, candidates, "the candidates")
    is_list = isinstance(probs, list | tuple | np.ndarray) and all(isinstance(p, numbers.Real) for p in probs)
    if not is_list or len(probs) != len(values) or min(probs, default=0) < 0 or not 0 < sum(probs) < math.inf:
        raise ScheduleError(
            f"probs must hold a weight for each of the {len(values)} candidate(s), none negative and not all zero, "
            f"but it is {probs!r:.60}"
        )
    if decision is None:
        (decision,) = state.random().choices(range(len(values)), probs)
    state.recorded["decision"] = position = _within(state, decision, "the decision", 0, len(values) - 1)
    return _sampled(values[position])


@primitive("SamplePerfectTile", pure=True)
def sample_perfect_tile(
    state: State, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
) -> list[ExprRV | None]:
    """`n` factors whose product is the loop's extent. The last is at most `max_innermost_factor`, unless that is -1.

    A symbolic extent gives None and then ones, which `split` takes.
    """
    extent, n = _extent(state.loop(loop).stmt), _within(state, n, "n", 1, TILE_LEVELS)
    limit = state.constant(max_innermost_factor, "max_innermost_factor")
    if limit < 1 and limit != -1:
        raise ScheduleError(f"max_innermost_factor must be positive, or -1 for no limit, not {limit}")
    if extent and decision is None:
        random = state.random()
        innermost = random.choice([d for d in divisors(extent) if d <= limit or limit == -1]) if n > 1 else extent
        decision = [*_shared_out(extent // innermost, n - 1, random), innermost]
    return _tile(state, extent, n, decision)


@primitive("SamplePartitionedTile", pure=True)
def sample_partitioned_tile(
    state: State,
    loop: LoopRV,
    n: int,
    partition_pos: int = 0,
    innerpart_factor: int = 1,
    decision: Sequence[int] | None = None,
) -> list[ExprRV | None]:
    """Like `sample_perfect_tile`, but the factors from `partition_pos` on multiply to a multiple of `innerpart_factor`.

    If that does not divide the extent, the factors are None and then ones.
    """
    extent, n = _extent(state.loop(loop).stmt), _within(state, n, "n", 1, TILE_LEVELS)
    outer = _within(state, partition_pos, "partition_pos", 0, n - 1)
    unit = _within(state, innerpart_factor, "innerpart_factor", 1, dtypes.integer_range("int64")[1])
    extent = None if extent is None or extent % unit else extent
    if extent and decision is None:
        random = state.random()
        inner = unit * random.choice(divisors(extent // unit)) if outer else extent
        decision = [*_shared_out(extent // inner, outer, random), *_shared_out(inner, n - outer, random)]
    factors = _tile(state, extent, n, decision)
    if extent and math.prod(state.recorded["decision"][outer:]) % unit:
        raise ScheduleError(f"in the decision {decision}, the factors from {outer} on give no multiple of {unit}")
    return factors


def _extent(loop: For) -> int | None:
    extent = ops.as_int(loop.extent)
    return extent if extent is not None and extent > 0 else None


def _tile(state: State, extent: int | None, n: int, decision: Sequence[int] | None) -> list[ExprRV | None]:
    """A changed decision can change the extents that later ones meet, so, as in TVM, a decision is made to fit.

    From the inside out, a factor that does not divide what is left takes all of it.
    """
    factors = [1] * n if extent is None or decision is None else _integers(state, decision, "the decision")
    if len(factors) != n or min(factors[1:], default=1) < 1:
        raise ScheduleError(f"the decision must be {n} positive factor(s), not {decision!r:.60}")
    left = extent or 1
    for level in range(n - 1, 0, -1):
        factors[level] = left if left % factors[level] else factors[level]
        left //= factors[level]
    state.recorded["decision"] = [left if extent else -1, *factors[1:]]
    return [_sampled(left) if extent else None, *map(_sampled, factors[1:])]


def prime_factors(number: int) -> Counter[int]:
    """With their powers. What has no factor up to FACTOR_SEARCH counts as a prime."""
    found: Counter[int] = Counter()
    candidate = 2
    while candidate * candidate <= number and candidate <= FACTOR_SEARCH:
        if number % candidate:
            candidate += 1
        else:
            found[candidate] += 1
            number //= candidate
    return found + Counter([number] if number > 1 else [])


def divisors(number: int) -> list[int]:
    found = [1]
    for prime, power in prime_factors(number).items():
        found = [divisor * prime**times for divisor in found for times in range(power + 1)]
    return sorted(found)


def _shared_out(number: int, parts: int, random: Random) -> list[int]:
    """Each ordered way to write `number` as a product is as likely: every prime's power is cut at random places."""
    factors = [1] * parts
    for prime, power in prime_factors(number).items():
        cuts = [-1, *sorted(random.sample(range(power + parts - 1), parts - 1)), power + parts - 1]
        factors = [factor * prime ** (cuts[n + 1] - cuts[n] - 1) for n, factor in enumerate(factors)]
    return factors


def _sampled(value: int) -> ExprRV:
    return ExprRV(f"sampled_{value}", ops.const(value).dtype, value)


def _integers(state: State, values: Sequence[int], role: str) -> list[int]:
    if not isinstance(values, list | tuple | range | np.ndarray):
        raise ScheduleError(f"{role} must be a list of integers, not {values!r:.60}")
    return [state.constant(value, f"each of {role}") for value in values]


def _within(state: State, value: int, role: str, least: int, most: int) -> int:
    if not least <= (number := state.constant(value, role)) <= most:
        raise ScheduleError(f"{role} must be from {least} to {most}, not {number}")
    return number


@primitive("SampleComputeLocation", pure=True)
def sample_compute_location(state: State, block: BlockLike, decision: int | None = None) -> LoopRV:
    """A place that `compute_at` accepts for the block: inline (-2), where it is (-1), or a loop of its first consumer.

    A decision that is not legal falls back to the nearest loop outside it that is, and in the end to -1.
    """
    sref, scope = state.inner_block(block)
    flows = [d for d in block_scope(scope.stmt)[sref.stmt.uid] if d.kind == DepKind.RAW and d.src.uid is sref.stmt.uid]
    loops = state.sref(flows[0].dst).loops if flows else []
    if decision is None:
        choices = [-2, -1, *[n for n, loop in enumerate(loops) if ops.as_int(loop.extent) != 1]]
        state.random().shuffle(choices)
    else:
        if (first := min(state.constant(decision, "the decision"), len(loops) - 1)) < -2:
            raise ScheduleError(f"the decision is -2 to inline, -1 to stay, or the position of a loop, not {first}")
        choices = [*range(first, -1, -1), -1] if first > -2 else [-2, -1]

    def place(choice: int) -> LoopRV:
        if choice >= 0:
            return state.loop_handle(loops[choice])
        return LoopRV(state.name or "", Location(choice), Location(choice).name.lower())

    handle = state.block_handle(sref.stmt)
    state.recorded["decision"] = choice = next(n for n in choices if would_accept(state, compute_at, handle, place(n)))
    return place(choice)


@primitive("EnterPostproc")
def enter_postproc(state: State) -> None:
    """Mark the steps that follow as finishing touches, which a trace can leave out with `remove_postproc`."""
