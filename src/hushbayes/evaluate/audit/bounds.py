"""Lower confidence bounds on the privacy loss, from runs on two neighbours.

Claim: if the code is (ε, δ)-DP, `Verdict.epsilon` exceeds ε with chance at most 1 − confidence. If it is also no
    easier to see through than a Gaussian release at μ, that same chance covers `Verdict.mu` exceeding μ too.
Argument: an event with chances p and q on the two tables has p ≤ exp(ε) q + δ, and for the Gaussian release
    Φ⁻¹(p − δ) − Φ⁻¹(q) ≤ μ. Each event is fixed before the runs that score it are looked at, so its counts are
    binomial, and Clopper and Pearson's bounds on p and q hold. The chance of error is split among those bounds.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from hushbayes.base.arrays import Floats
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.accounting.bisection import edge
from hushbayes.privacy.budget import LARGEST_EPSILON

Statistic = Callable[[Floats], Floats]
Loss = Callable[[Any, Any, float], Any]  # of p, q and δ

_LEARNING = 0.05  # the share of the runs from which statistics are made
_CHOOSING = 0.2  # the share of the runs that choose an event
_MOST_COLUMNS = 200  # released numbers that a statistic combines
_LUCK = 2  # standard errors, of the margin for luck in choosing an event
_NINE_IN_TEN = 1.28  # standard errors, within which 9 audits in 10 fall


def _epsilon(p: Any, q: Any, delta: float) -> Any:
    return np.log(np.maximum(p - delta, 1e-300) / q)


def _mu(p: Any, q: Any, delta: float) -> Any:
    return ndtri(np.maximum(p - delta, 1e-300)) - ndtri(q)


def _wilson(share: Any, runs: int, z: float) -> Any:
    """A quick bound on a chance, above for z > 0. It only guides choices."""
    return np.clip(
        (share + z**2 / (2 * runs) + z * np.sqrt(share * (1 - share) / runs + z**2 / (4 * runs**2)))
        / (1 + z**2 / runs),
        1e-300,
        1 - 1e-15,
    )


def _ranks(first: Floats, second: Floats) -> Floats:
    """For each column, how far apart the two samples' mean ranks lie, from 0 to 1."""
    both = np.sort(np.concatenate([first, second]), axis=0)
    ranks = [
        sum(np.searchsorted(all_, column, side) for side in ("left", "right"))
        for all_, column in zip(both.T, first.T, strict=True)
    ]
    return np.abs(np.mean(ranks, axis=1) / len(both) - 1) * 2


def separation(first: Floats, second: Floats) -> float:
    """A rough measure of how well runs tell the two tables apart."""
    return float(np.sum(_ranks(first, second) ** 2))


def _statistics(first: Floats, second: Floats) -> Iterator[tuple[str, Statistic]]:
    """Functions of a run that may tell the tables apart, learned from these runs."""
    kept = np.argsort(-_ranks(first[:20_000], second[:20_000]), kind="stable")[:_MOST_COLUMNS]
    for column in kept[:3]:
        yield f"released number {column + 1}", lambda runs, column=column: runs[:, column]  # type: ignore[misc]
    first = first[:, kept]
    second = second[:, kept]
    scale = (np.concatenate([first, second]) - first[0]).std(axis=0)
    scale[scale == 0] = np.inf  # a constant tells nothing
    # Fisher's discriminant. It finds a combination in which the noise cancels, as a reused draw does.
    within = np.atleast_2d(np.cov((first / scale).T) + np.cov((second / scale).T)) + 1e-9 * np.eye(len(kept))
    weights = np.linalg.solve(within, (second.mean(axis=0) - first.mean(axis=0)) / scale) / scale
    yield "a weighted sum of the released numbers", lambda runs: runs[:, kept] @ weights
    # The likelihood ratio of Laplace noise, which is flat beyond the two centres.
    centres = np.median(first, axis=0), np.median(second, axis=0)
    low = np.minimum(*centres)
    high = np.maximum(*centres)
    signs = np.sign(centres[1] - centres[0]) / scale
    yield "a sum of the released numbers, each clamped", lambda runs: runs[:, kept].clip(low, high) @ signs


class _Event(NamedTuple):
    """`sign` times the statistic reaches `threshold`. It should be the likelier on the table `side`."""

    promise: float
    name: str
    statistic: Statistic
    sign: int
    threshold: float
    side: int

    def count(self, runs: Floats) -> int:
        return int(np.count_nonzero(self.sign * self.statistic(runs) >= self.threshold))


def _events(
    name: str, statistic: Statistic, runs: list[Floats], loss: Loss, delta: float, z: float
) -> Iterator[_Event]:
    size = len(runs[0])
    places = np.unique(size - np.geomspace(1, size, 400).round().astype(int))
    rising = [np.sort(statistic(side)) for side in runs]
    for sign, values in ((1, rising), (-1, [-side[::-1] for side in rising])):
        for side in (0, 1):
            thresholds = values[side][places]
            p, q = (1 - np.searchsorted(values[each], thresholds) / size for each in (side, 1 - side))
            promise = loss(_wilson(p, size, -z), _wilson(q, size, z), delta)
            yield _Event(float(promise.max()), name, statistic, sign, float(thresholds[promise.argmax()]), side)


@dataclass(frozen=True)
class Verdict:
    epsilon: float
    mu: float | None
    test: str
    scored: int  # runs a side


def _error_of_each(confidence: float, gaussian: bool) -> float:
    return (1 - confidence) / (4 if gaussian else 2)


def judge(first: Floats, second: Floats, delta: float, confidence: float, gaussian: bool, number: str) -> Verdict:
    """Bound the privacy loss from below.

    Each row of `first` and `second` is one run. With `gaussian`, μ is bounded too. `number` names a lone column.
    """
    size = len(first)
    error = _error_of_each(confidence, gaussian)
    learned = max(4, int(size * _LEARNING)) if first.shape[1] > 1 else 0
    chosen = learned + int(size * _CHOOSING)
    scored = size - chosen
    statistics = list(_statistics(first[:learned], second[:learned])) if learned else [(number, np.ravel)]
    # What an event promises is the bound that the scoring runs would give, less a margin for luck in choosing.
    z = _LUCK - float(ndtri(error)) * math.sqrt((chosen - learned) / scored)

    def bound(loss: Loss) -> tuple[float, str]:
        choosing = [first[learned:chosen], second[learned:chosen]]
        events = (
            event for name, statistic in statistics for event in _events(name, statistic, choosing, loss, delta, z)
        )
        best = max(events, key=lambda event: event.promise)
        more, fewer = (best.count((first, second)[side][chosen:]) for side in (best.side, 1 - best.side))
        p = betaincinv(more, scored - more + 1, error) if more else 0.0
        q = betaincinv(fewer + 1, scored - fewer, 1 - error) if fewer < scored else 1.0
        test = f"{best.name} is at {'least' if best.sign > 0 else 'most'} {best.sign * best.threshold + 0:.4g}"
        return max(float(loss(p, q, delta)), 0.0), f"{test}: {more:,} against {fewer:,} of {scored:,} runs"

    epsilon, test = bound(_epsilon)
    return Verdict(epsilon, bound(_mu)[0] if gaussian else None, test, scored)


def smallest_violation(
    epsilon: float, delta: float, mu: float | None, scored: int, confidence: float, exposed: float = 1.0
) -> float | None:
    """The least true ε that about 9 audits in 10 would flag, or None if there is none.

    It is for Gaussian noise that is too small, or with δ = 0 for Laplace noise, when the neighbours show the share
    `exposed` of the shift that the claim allows.
    """
    z = _NINE_IN_TEN - float(ndtri(_error_of_each(confidence, mu is not None)))
    q = np.geomspace(1e-3 / scored, 0.9, 400)

    def flagged(true: float) -> bool:
        if delta:
            p = ndtr(ndtri(q) + exposed * gdp.mu_of(true, delta))
        else:
            shifted = np.where(q < 0.5, np.log(2 * q), -np.log(2 - 2 * q)) + exposed * true
            p = np.where(shifted < 0, np.exp(-np.abs(shifted)) / 2, 1 - np.exp(-np.abs(shifted)) / 2)
        ends = _wilson(p, scored, -z), _wilson(q, scored, z), delta
        return bool(_epsilon(*ends).max() > epsilon or (mu is not None and _mu(*ends).max() > mu))

    return edge(flagged, LARGEST_EPSILON, epsilon, 1e-4) if flagged(LARGEST_EPSILON) else None
