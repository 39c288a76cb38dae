"""Draws of the counts behind noisy answers. No Markov chain is needed.

Given their total, counts under a Dirichlet prior and independent noise have a law that is a product over the levels.
Multiplying each factor by exp(−tilt · count) leaves that law as it is, and moves the total of independent draws. So
the levels are drawn independently, at tilts that aim at the wanted totals, and matched to those totals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from hushbayes.base.arrays import Floats

_RUNGS = np.linspace(0, 1, 64)  # a fan's edges to one side of a point, on an arcsinh scale
_AIMS = (np.arange(8) + 0.5) / 8  # the quantiles of the wanted totals at which the tilts aim
_LARGEST_POOL = 8_000_000  # counts
_SMALLEST_POOL = 250  # draws at each tilt
_TOP_SDS = 20  # of the noise: the most by which the usable rows are taken to pass their noisy count
_LARGEST_TILT = 1e8
_MOST_NEWTON_STEPS = 80
_TOLERANCE_SDS = 0.2  # within so many standard deviations of its aim, a mean total has settled
_TOLERANCE_COUNT = 0.05  # and this much more, for a total that hardly varies
_MOST_RECENTRINGS = 8  # of the fan
_RANK_JITTER = 0.05  # the share of the pool, to either side, from which a member is picked


@dataclass(frozen=True)
class _Fan:
    """Bins of the whole numbers from 0 to a top, by row, narrow near chosen points and ever wider away from them."""

    starts: Floats
    widths: Floats

    @classmethod
    def of(cls, tops: Floats, *points: Any) -> "_Fan":
        edges = []
        for point in points:
            point = np.clip(point, 0, tops).round()[:, None]
            for distance in (-point, tops[:, None] + 1 - point):
                edges.append(point + np.sinh(np.arcsinh(distance) * _RUNGS).round())
        ends = np.sort(np.hstack(edges))
        ends = ends[:, np.diff(ends, prepend=-1).any(0)]
        return cls(np.minimum(ends[:, :-1], tops[:, None]), np.diff(ends))

    @property
    def middles(self) -> Floats:
        return self.starts + np.maximum(self.widths - 1, 0) / 2

    @property
    def log_widths(self) -> Floats:
        return np.log(self.widths, out=np.full(self.widths.shape, -np.inf), where=self.widths > 0)

    def draw(self, rng: np.random.Generator, chances: Floats, size: int) -> Floats:
        """Draw whole numbers with these chances for the bins, by row and draw."""
        rows = np.arange(len(chances))[:, None]
        ends = chances.cumsum(1)
        bins = (ends / ends[:, -1:] + rows).ravel().searchsorted(rows + rng.uniform(1e-9, 1 - 1e-9, (len(rows), size)))
        return np.asarray(self.starts.flat[bins] + np.floor(self.widths.flat[bins] * rng.random(bins.shape)))


@dataclass(frozen=True)
class Usable:
    """What is known of the number of usable rows: a count with noise of deviation `sd`, which is 0 if it is exact.

    Args:
        rows: The table's public number of rows, if it is to be used. A few of them are then as likely to be lost as
            ten times more. Otherwise the number has Jeffreys' prior for a count.
        cohort: Whether a condition chose among the rows, so that their number is only a limit.
    """

    noisy: float
    sd: float
    rows: int | None
    cohort: bool

    def log_likelihood(self, usable: Floats) -> Floats:
        """The noisy count's log likelihood. A logistic law stands for any sum of Laplace or normal draws."""
        gap = abs(usable - self.noisy) * (np.pi / 3**0.5 / self.sd)
        return np.asarray(-gap - 2 * np.log1p(np.exp(-gap)))

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        if not self.sd:
            return np.full(size, float(self.noisy))
        top = np.array([np.ceil(max(self.noisy, 0) + _TOP_SDS * self.sd) if self.rows is None else self.rows], float)
        fan = _Fan.of(top, self.noisy, top)
        logs = self.log_likelihood(fan.middles) + fan.log_widths
        logs -= np.log(fan.middles + 0.5) / 2 if self.rows is None or self.cohort else np.log1p(self.rows - fan.middles)
        return fan.draw(rng, softmax(logs, 1), size)[0]


def _tilted(logs: Floats, offsets: Floats, aims: Floats) -> tuple[Floats, Floats, Floats]:
    """For each aim, the bins' chances at a tilt that gives the offsets that mean total; and their means and variances.

    Newton's method finds the tilt, with bisection where it overshoots.
    """
    tilts = np.zeros(len(aims))
    low = np.full(len(aims), -_LARGEST_TILT)
    high = np.full(len(aims), _LARGEST_TILT)
    for _ in range(_MOST_NEWTON_STEPS):
        chances = softmax(logs - tilts[:, None, None] * offsets, 2)
        means = (chances * offsets).sum(2)
        variances = (chances * (offsets - means[..., None]) ** 2).sum(2)
        excess = means.sum(1) - aims
        variance = variances.sum(1)
        if (settled := abs(excess) < _TOLERANCE_SDS * np.sqrt(variance) + _TOLERANCE_COUNT).all():
            break
        low = np.where(excess > 0, tilts, low)
        high = np.where(excess > 0, high, tilts)
        newton = tilts + excess / (variance + 1e-30)
        middle = 1e-9 * np.sinh((np.arcsinh(1e9 * low) + np.arcsinh(1e9 * high)) / 2)
        tilts = np.where(settled, tilts, np.where((low < newton) & (newton < high), newton, middle))
    return chances, means, variances


def given_totals(
    rng: np.random.Generator, log_factor: Callable[[Floats], Floats], guess: Floats, tops: Floats, totals: Floats
) -> Floats:
    """For each total, counts that add up to it, by draw and level.

    Args:
        log_factor: Of counts by level and point: each level's factor in their law.
        guess: Roughly where the counts lie.
        tops: The most that each can be.
    """
    aims = np.quantile(totals, _AIMS)
    centres = np.clip(guess, 0, tops)
    for _ in range(_MOST_RECENTRINGS):
        fan = _Fan.of(tops, centres, 0)
        logs = log_factor(fan.middles) + fan.log_widths
        chances, means, variances = _tilted(logs, fan.middles - centres[:, None], aims - centres.sum())
        if (abs(means.mean(0)) <= 2 * np.sqrt(variances.mean(0) + means.var(0)) + 1).all():
            break
        centres = centres + means.mean(0)
    size = max(_SMALLEST_POOL, min(len(totals) // 2, _LARGEST_POOL // (len(aims) * len(tops))))
    pool = np.hstack([fan.draw(rng, each, size) for each in chances])
    sums = pool.sum(0)
    order = sums.argsort()
    # A member of the pool from among those nearest in total. What is left over is spread as a regression would.
    rank = (sums[order].searchsorted(totals - 0.5) + sums[order].searchsorted(totals + 0.5)) / 2
    rank = abs(rank + rng.uniform(-_RANK_JITTER, _RANK_JITTER, len(totals)) * len(sums))
    picked = order[(len(sums) - abs(len(sums) - rank)).astype(int).clip(0, len(sums) - 1)]
    slopes = (variances + 1e-30) / (variances + 1e-30).sum(1, keepdims=True)
    moved = pool.T[picked] + (totals - sums[picked])[:, None] * slopes[picked // size]
    return np.asarray(np.floor(moved + rng.random(moved.shape)).clip(0, tops))
