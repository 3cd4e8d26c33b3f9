"""Which decisions to try next: mutations of the best so far, ranked by a model of the times measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from tvmlite.auto.space import Choice, Choices

Measured = tuple[Choices, float]

_MUTANTS = 300  # that the model ranks for each proposal
_TRAINING_SET = 200
_RANK_COST = 0.03  # the prior: in log time, what each doubling of an option's rank is expected to lose
_NOISE, _SPREAD = 0.03, 0.25  # of log time: in one measurement, and between unrelated schedules
_HOPELESS = 0.7  # in log time; how much slower than this a schedule is would only drown the small differences
_OPTIMISM = 1.2  # standard deviations


class Search:
    def __init__(self, is_ranked: bool, seed: int | None) -> None:
        self._is_ranked, self._random = is_ranked, Random(seed)
        self._tried: set[frozenset[tuple[str, int]]] = set()
        self._proposals = 0

    def mark(self, choices: Choices) -> None:
        """Never propose these again."""
        self._tried.add(_identity(choices))

    def propose(self, measured: Sequence[Measured], pending: Sequence[Choices]) -> dict[str, int] | None:
        """The wishes for the next trial, or None if mutation finds nothing new."""
        measured = sorted(measured, key=lambda entry: entry[1])
        if not (parents := [choices for choices, _ in measured] or list(pending)):
            return None
        self._proposals += 1
        is_exploring = self._random.random() < 0.1 or (not self._is_ranked and self._proposals < 10)
        mutants = self._mutants(parents, is_exploring) or self._mutants(parents, is_exploring=True)
        if not mutants:
            return None
        chosen = mutants[0]
        if not is_exploring:
            mean, deviation = predict(_training_set(measured), pending, mutants, self._is_ranked)
            chosen = mutants[int(np.argmin(mean - _OPTIMISM * deviation))]
        self.mark(chosen)
        # What stood at its first option follows the rules' new first option, when another decision changes that.
        return {name: c.value for name, c in chosen.items() if c.value != c.options[0] or not self._is_ranked}

    def _mutants(self, parents: Sequence[Choices], is_exploring: bool) -> list[Choices]:
        random, found = self._random, {}
        for _ in range(_MUTANTS):
            position = random.randrange(len(parents)) if is_exploring else int(random.expovariate(0.5))
            child = dict(parents[min(position, len(parents) - 1)])
            if names := [name for name, choice in child.items() if len(choice.options) > 1]:
                count = random.randint(1, len(names)) if is_exploring else 1 + int(random.expovariate(1.2))
                for name in random.choices(names, [len(child[name].options) ** 0.5 for name in names], k=count):
                    value, options = child[name]
                    weights = [(n != value) / (1 + rank * self._is_ranked) for rank, n in enumerate(options)]
                    child[name] = Choice(random.choices(options, weights)[0], options)
            found[_identity(child)] = child
        return [child for identity, child in found.items() if identity not in self._tried]


def _identity(choices: Choices) -> frozenset[tuple[str, int]]:
    return frozenset((name, choice.value) for name, choice in choices.items())


def _training_set(fastest_first: Sequence[Measured]) -> list[Measured]:
    """The better half in full, and the rest thinned out."""
    half = _TRAINING_SET // 2
    return [*fastest_first[:half], *fastest_first[half :: max(1, len(fastest_first) // half - 1)]]


def predict(
    measured: Sequence[Measured], pending: Sequence[Choices], candidates: Sequence[Choices], is_ranked: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each candidate's log time over the best so far, and how unsure that is: a Gaussian process on the decisions.

    Trials that are still running add no time, but they do take away the doubt about their neighbours.
    """
    known, count = [*[choices for choices, _ in measured], *pending], len(measured)
    points = [*known, *candidates]
    prior = np.array([sum(math.log2(1 + c.options.index(c.value)) for c in p.values()) for p in points])
    prior = prior * _RANK_COST * is_ranked
    covariance = _SPREAD**2 * _similarity(points, len(known))
    among, across = covariance[: len(known)] + _NOISE**2 * np.eye(len(known)), covariance[len(known) :]
    variance = _SPREAD**2 - np.sum(across * np.linalg.solve(among, across.T).T, axis=1)
    mean = prior[len(known) :]
    if math.isfinite(best := min([seconds for _, seconds in measured], default=math.inf)):
        surprise = np.minimum(np.log([seconds / best for _, seconds in measured]), _HOPELESS) - prior[:count]
        level = surprise.mean()
        mean = mean + level + across[:, :count] @ np.linalg.solve(among[:count, :count], surprise - level)
    return mean, np.sqrt(np.maximum(variance, 0))


def _similarity(points: Sequence[Choices], columns: int) -> NDArray[np.float64]:
    """Of every point to the first few. Each differing decision lowers it; less so if the values are close."""
    distance = np.zeros((len(points), columns))
    for name in sorted({name for point in points for name in point}):
        values = np.array([np.arcsinh(point[name].value) if name in point else -99.0 for point in points])
        gap = np.abs(values[:, None] - values[None, :columns])
        distance += 0.6 * (gap > 0) + 0.4 * (1 - np.exp(-gap))
    # The slow decay lets what one decision does carry over to other schedules; the fast one fits how they interact.
    return 0.7 * np.exp(-distance / 6) + 0.3 * np.exp(-distance / 1.5)
