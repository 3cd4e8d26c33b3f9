"""A search space is a function from decisions to a Schedule: autoschedule's rules, or a user's sampled function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tvmlite.auto.autoschedule import Chooser, generate
from tvmlite.auto.hints import Hints
from tvmlite.ir.function import IRModule
from tvmlite.ir.stmt import Block
from tvmlite.ir.traversal import walk
from tvmlite.schedule.errors import ScheduleError
from tvmlite.schedule.primitives.sampling import divisors
from tvmlite.schedule.schedule import Schedule
from tvmlite.target import Cpu


class Choice(NamedTuple):
    value: int
    options: tuple[int, ...]


Choices = dict[str, Choice]


@dataclass(frozen=True)
class Space:
    name: str
    make: Callable[[IRModule, Cpu, Chooser], Schedule]
    is_ranked: bool  # whether earlier options are likelier to be good

    def realize(self, mod: IRModule, cpu: Cpu, wishes: Mapping[str, int]) -> tuple[Schedule | ScheduleError, Choices]:
        """The schedule that follows the wishes where they are on offer, and what was asked and answered on the way."""
        blocks = [stmt for func in mod.functions.values() for stmt in walk(func.body) if isinstance(stmt, Block)]
        numbers = {block.name_hint: f"#{n}" for n, block in enumerate(blocks)}  # a database outlives a renaming
        choices: Choices = {}

        def choose(question: str, options: Sequence[int]) -> int:
            block, dot, rest = question.partition(".")
            name = numbers.get(block, block) + dot + rest
            wish = wishes.get(name, options[0])
            value = min(options, key=lambda option: option != wish if self.is_ranked else abs(option - wish))
            choices[name] = Choice(int(value), tuple(map(int, options)))
            return value

        try:
            return self.make(mod, cpu, choose), choices
        except ScheduleError as refusal:
            return refusal, choices


AUTOSCHEDULE = Space("autoschedule", generate, is_ranked=True)


def hinted_space(hints: Hints) -> Space:
    """autoschedule's rules, for these constants and typical sizes."""
    return Space(AUTOSCHEDULE.name, partial(generate, hints=hints), is_ranked=True)


def sampled_space(function: Callable[[Schedule], Any]) -> Space:
    """`function` schedules in place, or returns a schedule, or a list of them to choose from."""

    def make(mod: IRModule, cpu: Cpu, choose: Chooser) -> Schedule:
        result = function(sch := _Steered(mod, choose))
        made = [sch] if result is None else list(result) if isinstance(result, list | tuple) else [result]
        if not made or not all(isinstance(one, Schedule) for one in made):
            raise TypeError(f"a schedule function returns None, a Schedule or a list of them, not {result!r:.60}")
        chosen: Schedule = made[choose("variant", range(len(made)))]
        chosen.__class__ = Schedule  # from here on it samples at random, like any other
        return chosen

    return Space(getattr(function, "__qualname__", type(function).__name__), make, is_ranked=False)


class _Steered(Schedule):
    """Its samples are the search's decisions. The function runs again for each, so it may branch on them.

    Each step is first taken on a copy, which checks the arguments and settles any decision that the caller gave.
    """

    def __init__(self, mod: IRModule, choose: Chooser) -> None:
        super().__init__(mod, seed=0)
        self._choose, self._count = choose, itertools.count()

    def _ask(self, options: Sequence[int], first: int | None) -> int:
        ordered = sorted(options, key=lambda option: option != first)
        return self._choose(f"sample {next(self._count)}", ordered)

    def _rehearsed(self, method: Callable[..., Any], *arguments: Any) -> Any:
        method(twin := self._twin(), *arguments)
        return twin._decisions.popitem()[1]

    def _factors(self, extent: int, given: Sequence[int | None], limit: int = -1) -> list[int]:
        """From the inside out. Unless told otherwise, start with a long innermost loop and the rest outermost."""
        factors: list[int] = []
        for first in reversed(given[1:]):
            options = [d for d in divisors(extent) if factors or limit == -1 or d <= limit or d == first]
            factors.insert(0, self._ask(options if factors else options[::-1], first))
            extent //= factors[0]
        return [extent, *factors][: len(given)]

    def sample_categorical(self, candidates: Any, probs: Any, decision: Any = None) -> Any:
        self._rehearsed(Schedule.sample_categorical, candidates, probs, decision)
        likely = sorted([n for n, p in enumerate(probs) if p > 0 or n == decision], key=lambda n: -probs[n])
        return Schedule.sample_categorical(self, candidates, probs, self._ask(likely, decision))

    def sample_perfect_tile(self, loop: Any, n: Any, max_innermost_factor: Any = 16, decision: Any = None) -> Any:
        tile = self._rehearsed(Schedule.sample_perfect_tile, loop, n, max_innermost_factor, decision)
        if tile[0] > 0:
            tile = self._factors(math.prod(tile), tile if decision else [None] * n, max_innermost_factor)
        return Schedule.sample_perfect_tile(self, loop, n, max_innermost_factor, tile)

    def sample_partitioned_tile(
        self, loop: Any, n: Any, partition_pos: Any = 0, innerpart_factor: Any = 1, decision: Any = None
    ) -> Any:
        tile = self._rehearsed(Schedule.sample_partitioned_tile, loop, n, partition_pos, innerpart_factor, decision)
        if (extent := math.prod(tile)) > 0:
            sizes = [d for d in divisors(extent) if d % innerpart_factor == 0] if partition_pos else [extent]
            inner = self._ask(sizes, math.prod(tile[partition_pos:]))
            tile = self._factors(extent // inner, tile[:partition_pos]) + self._factors(inner, tile[partition_pos:])
        return Schedule.sample_partitioned_tile(self, loop, n, partition_pos, innerpart_factor, tile)

    def sample_compute_location(self, block: Any, decision: Any = None) -> Any:
        twin = self._twin()
        depth = max([len(twin.get_loops(consumer)) for consumer in twin.get_consumers(block)], default=0)
        return Schedule.sample_compute_location(self, block, self._ask([-1, -2, *range(depth)], decision))
