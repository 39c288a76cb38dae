"""Exact draws from a tempered posterior on a grid: the exponential mechanism, scored by the log likelihood.

Claim: if one row's log likelihood varies by at most `span` over the grid, a draw at `temper` is (temper · span)-DP when
    a row is added or removed, and twice that when one is replaced. At that ε it is also ε²/8-zCDP.
Argument: between neighbours the log weights change by amounts that lie in one interval of length ε, and so does the
    log of the weights' sum. So the privacy loss lies in an interval of length ε that holds 0. Such a mechanism has
    bounded range, which gives ε²/8 (Cesar and Rogers 2021). The grid and the prior are public, and the draw is exact.
Not covered: running time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential
from hushbayes.reals.numbers import Number, log


def _draws(entropy: Entropy, grid: Floats, terms: Floats, exact: Callable[[Fraction], Number], count: int) -> Floats:
    """`terms` are floats, by term and point, whose sum is near `exact` of the point."""
    bounds = terms.sum(0) + 1e-13 * (1 + abs(terms).sum(0))
    return grid[exponential.choose_many(entropy, bounds, lambda at: exact(Fraction(grid[at])), count)]


def _log_split(first: Fraction, second: Fraction, share: Fraction) -> Number:
    return first * log(share) + second * log(1 - share)


@dataclass(frozen=True)
class Shares:
    """A Dirichlet posterior, as independent Betas: the levels are halved again and again, and each split has one.

    Each split's share lies on a grid from `edge` to 1 − `edge`. A row takes part in one split at each depth.
    """

    prior: tuple[float, ...]
    edge: float
    points: int

    def __post_init__(self) -> None:
        if not 0 < self.edge < 0.5:
            raise HushbayesError("The grid's edge must lie strictly between 0 and 1/2.")

    @property
    def choices(self) -> int:
        """In one draw."""
        return len(self.prior) - 1

    @property
    def span(self) -> float:
        return (len(self.prior) - 1).bit_length() * -math.log(self.edge) * (1 + 1e-14)

    def draw(self, entropy: Entropy, cells: Floats, temper: Fraction, count: int) -> Floats:
        """By draw and level."""
        grid = np.linspace(self.edge, 1 - self.edge, self.points)
        grid[-1] = grid[-1] if 1 - grid[-1] >= self.edge else math.nextafter(grid[-1], 0)
        logs = np.array([np.log(grid), np.log1p(-grid)])
        shares = np.ones((count, len(cells)))
        weights = [Fraction(weight) + temper * int(cell) for weight, cell in zip(self.prior, cells, strict=True)]
        spans = [(0, len(cells))]
        for start, end in spans:
            middle = (start + end) // 2
            first = sum(weights[start:middle], Fraction(-1))
            second = sum(weights[middle:end], Fraction(-1))
            terms = logs * [[float(first)], [float(second)]]
            split = _draws(entropy, grid, terms, partial(_log_split, first, second), count)[:, None]
            shares[:, start:middle] *= split
            shares[:, middle:end] *= 1 - split
            spans += [(low, high) for low, high in ((start, middle), (middle, end)) if high - low > 1]
        return shares


@dataclass(frozen=True)
class Mean:
    """The mean of values in [0, 1] with deviation `sigma`, on a grid over [0, 1], under a normal prior."""

    centre: float
    spread: float
    sigma: float
    points: int
    choices = 1

    @property
    def span(self) -> float:
        return 0.5 / self.sigma**2 * (1 + 1e-14)

    def draw(self, entropy: Entropy, cells: Floats, temper: Fraction, count: int) -> Floats:
        lower, upper = map(Fraction, cells)
        prior = 1 / Fraction(self.spread) ** 2
        row = temper / Fraction(self.sigma) ** 2
        slope = prior * Fraction(self.centre) + row * upper
        curvature = (prior + row * (lower + upper)) / 2
        grid = np.linspace(0, 1, self.points)
        terms = np.array([float(slope) * grid, -float(curvature) * grid**2])
        return _draws(entropy, grid, terms, lambda mean: slope * mean - curvature * mean**2, count)[:, None]
