"""The exact cost of Gaussian noise on all rows.

Claim: a release with sensitivity / deviation = μ is (ε, δ)-DP exactly when
    δ ≥ Φ(μ/2 − ε/μ) − exp(ε) Φ(−μ/2 − ε/μ)    (Balle and Wang 2018, Theorem 8).
Several compose to one whose μ² is the sum of theirs (Dong, Roth and Su 2022, Corollary 3.3), also when each μ is
chosen from earlier answers under a total fixed beforehand (Smith and Thakurta 2022).
"""

import math
from functools import lru_cache

from scipy.special import log_ndtr

from hushbayes.privacy.accounting.bisection import edge

_TOLERANCE = 1e-12


def _holds(mu: float, epsilon: float, delta: float) -> bool:
    first = float(log_ndtr(mu / 2 - epsilon / mu))
    second = float(log_ndtr(-mu / 2 - epsilon / mu))
    if first < math.log(delta) - 1:
        return True
    # The two terms nearly cancel, so their gap is widened by more than it can have been rounded.
    gap = epsilon + second - first - 1e-14 * (1 + epsilon + abs(first) + abs(second))
    return gap < 0 and first + math.log(-math.expm1(gap)) <= math.log(delta) - 1e-12


def epsilon_of(mu: float, delta: float) -> float:
    """The least ε that μ gives at `delta`, rounded up."""
    if _holds(mu, 0.0, delta):
        return 0.0
    by_zcdp = mu * mu / 2 + mu * math.sqrt(-2 * math.log(delta))
    if math.isinf(by_zcdp):
        return math.inf
    return edge(lambda epsilon: _holds(mu, epsilon, delta), by_zcdp, by_zcdp * 1e-30, _TOLERANCE)


@lru_cache
def mu_of(epsilon: float, delta: float) -> float:
    """The largest μ that stays within (ε, δ), rounded down."""
    mu = edge(lambda mu: _holds(mu, epsilon, delta), 1e-12, 1e6, _TOLERANCE)
    margin = 1e-11
    # Rounding blurs the edge, and the search in the other direction must agree with this one.
    while epsilon_of(mu * (1 - margin), delta) > epsilon:
        margin *= 4
    return mu * (1 - margin)
