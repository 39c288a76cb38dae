"""Special functions on intervals. Each is a series whose remainder is bounded and added to the interval."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from itertools import count
from math import comb

from hushbayes.reals.intervals import INFINITY, ONE, ZERO, Interval, Precision, precision

_HALF = Decimal("0.5")


@cache
def pi(at: Precision) -> Interval:
    """2 Σ n! / (2n + 1)!!. Each term is under half the last, so the remainder is under the last."""
    total = term = at.of(2)
    for n in range(1, 4 * at.digits):
        term = term * Fraction(n, 2 * n + 1)
        total += term
    return total + term.hull(0)


@cache
def _bernoulli(n: int) -> Fraction:
    """The Bernoulli number at 2n."""
    earlier = sum(comb(2 * n + 1, 2 * k) * _bernoulli(k) for k in range(n))
    return Fraction(1, 2) - Fraction(earlier) / (2 * n + 1) if n else Fraction(1)


@cache
def _log_root_two_pi(at: Precision) -> Interval:
    return (2 * pi(at)).log() * _HALF


@lru_cache(2**12)
def _log_gamma(lo: Decimal, hi: Decimal, at: Precision) -> Interval:
    x = Interval(lo, hi, at)
    shift = at.of(1)
    if lo <= ZERO or hi == INFINITY:
        return Interval(INFINITY.copy_negate(), INFINITY, at)
    while x.lo < at.digits:
        x, shift = x + 1, shift * x
    total = (x - _HALF) * x.log() - x + _log_root_two_pi(at)
    power = x
    square = x * x
    for n in count(1):
        term = (_bernoulli(n) / (2 * n * (2 * n - 1))) / power
        if abs(term).hi < at.unit:
            break
        total = total + term
        power = power * square
    return total + term.hull(0) - (shift.log() if lo < at.digits else 0)


def log_gamma(x: Interval) -> Interval:
    """Stirling's series, whose remainder on x > 0 lies between 0 and the first term left out."""
    return _log_gamma(x.lo, x.hi, x.precision)


def log_beta(*weights: Interval) -> Interval:
    """The logarithm of a Beta or Dirichlet density's divisor."""
    first, *rest = weights
    return sum(map(log_gamma, rest), log_gamma(first)) - log_gamma(sum(rest, first))


def _upper_tail(point: Decimal, digits: int) -> Interval:
    """P(Z > point), for point ≥ 0. The series cancels up to `digits` digits, so it works with twice as many."""
    at = precision(2 * digits)
    x = at.of(min(point, Decimal(10**9)))
    square = x * x
    density = (-square * _HALF - _log_root_two_pi(at)).exp()
    if square.lo > 4 * digits:
        return (density / x).hull(density * x / (1 + square) if x.lo == point else 0)  # Mills' ratio
    total = term = x
    for n in count(3, 2):
        term = term * square / n
        total += term
        if n > 8 * digits + 1 and term.hi <= at.unit:  # from here each term is under half the last
            break
    return _HALF - density * (total + term.hull(0))


def normal_cdf(x: Interval) -> Interval:
    def at(point: Decimal) -> Interval:
        tail = _upper_tail(point.copy_abs(), x.precision.digits)
        return tail if point < ZERO else 1 - tail

    return Interval(at(x.lo).lo, at(x.hi).hi, x.precision).within_unit()


def _beta_series(a: Interval, b: Interval, x: Interval) -> Iterator[Interval | None]:
    """Σ xⁿ (a + b)ₙ / (a + 1)ₙ, as None for each term until it is known. The terms' ratio moves steadily to x."""
    at = x.precision
    total = term = at.of(1)
    top = a + b
    bottom = a + 1
    while True:
        ratio = x * top / bottom
        term = term * ratio
        top = top + 1
        bottom = bottom + 1
        most = max(ratio.hi, x.hi)
        if most < ONE and term.hi < at.down.multiply(total.lo, at.unit):
            yield total + (term / (1 - at.of(most))).hull(0)
        total += term
        yield None


def beta_cdf(a: Interval, b: Interval, x: Interval, rest: Interval) -> Interval:
    """P(Beta(a, b) < x), where `rest` is 1 − x. Of the series for the two tails, the first to finish is used."""
    at = x.precision
    if min(a.lo, b.lo, x.lo, rest.lo) > ZERO:
        front = (a * x.log() + b * rest.log() - log_beta(a, b)).exp()
        # With too little precision neither may finish; more precision allows more terms.
        for _, below, above in zip(range(at.digits**3), _beta_series(a, b, x), _beta_series(b, a, rest), strict=False):
            if below:
                return (front * below / a).within_unit()
            if above:
                return (1 - front * above / b).within_unit()
    return Interval(ZERO, ONE, at)
