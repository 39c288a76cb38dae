"""The distances of `distances` in floats, between many pairs at once. The tests hold each to its exact form."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hushbayes.base.arrays import Floats


def log_beta(weights: Floats) -> Floats:
    """Of Dirichlet weights along the first axis."""
    return np.asarray(special.gammaln(weights).sum(0) - special.gammaln(weights.sum(0)))


def rounding(weight: float) -> float:
    """A bound on the error in a squared Hellinger distance, or in a total variation, at this total of the weights.

    The logarithms of Γ that cancel are of size weight · log(weight). This allows 500 times their rounding.
    """
    return 1e-13 * (1e3 + weight * np.log1p(weight))


def hellinger_dirichlet(first: Floats, second: Floats, second_log_beta: Floats | None = None) -> Floats:
    """Weights lie along the first axis. `second_log_beta` saves working that out again."""
    known = log_beta(second) if second_log_beta is None else second_log_beta
    return np.sqrt(-np.expm1(np.minimum(log_beta((first + second) / 2) - (log_beta(first) + known) / 2, 0)))


def tv_beta(first: Floats, second: Floats, second_log_beta: Floats | None = None) -> Floats:
    """The gap in the chance of the event between the densities' crossings. A crossing that is off only lowers it."""
    distance = hellinger_dirichlet(first, second, second_log_beta) ** 2  # total variation lies between this and 1
    near = (distance > 0) & (distance < 1 - 1e-12)
    first, second = (weights[:, near] for weights in np.broadcast_arrays(first, second))
    rise, fall = first - second
    constant = log_beta(first) - log_beta(second)

    def log_ratio(log_odds: Floats) -> Floats:
        return np.asarray(-rise * np.logaddexp(0, -log_odds) - fall * np.logaddexp(0, log_odds) - constant)

    def gap_below(log_odds: Floats) -> Floats:
        # From the nearer end, where floats are dense.
        side = log_odds < 0
        x = special.expit(-abs(log_odds))
        p, q = (special.betainc(*np.where(side, weights, weights[::-1]), x) for weights in (first, second))
        return np.asarray(abs(p - q))

    def gap_at_crossing(inner: Floats, outer: Floats) -> Floats:
        sign = np.sign(log_ratio(inner))
        for _ in range(45):
            middle = (inner + outer) / 2
            same = np.sign(log_ratio(middle)) == sign
            inner = np.where(same, middle, inner)
            outer = np.where(same, outer, middle)
        return gap_below(inner)

    turns = rise * fall > 0
    far = np.full(len(rise), 700.0)
    turn = np.where(turns, np.log(np.divide(rise, fall, out=np.ones(len(rise)), where=turns)), -far)
    gap = gap_at_crossing(turn, far)
    if turns.any():
        gap += np.where(turns, gap_at_crossing(turn, -far), 0)
    distance[near] = np.maximum(distance[near], gap)
    return distance


def hellinger_shift(gap: ArrayLike) -> Floats:
    """Between normals of one deviation whose means are `gap` deviations apart. So too `tv_shift`."""
    return np.sqrt(-np.expm1(-np.square(gap) / 8))


def tv_shift(gap: ArrayLike) -> Floats:
    return np.asarray(special.erf(np.abs(gap) / 8**0.5))
