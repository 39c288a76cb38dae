"""Hellinger distance, total variation and Kullback–Leibler divergence, as exact reals.

Hellinger distance is √(1 − ∫√(pq)), so that it lies in [0, 1] as total variation does. A distance between Betas
starts as that interval, and is worked out only when a question needs more.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache

from hushbayes.reals import numbers as n
from hushbayes.reals import special
from hushbayes.reals.intervals import ONE, ZERO, Interval, Precision, precision
from hushbayes.reals.numbers import Number, Real

Pair = tuple[Number, Number]

_HALF = Fraction(1, 2)
_UNIT = Interval(ZERO, ONE, precision(n.FIRST_DIGITS))


def _from_overlap(overlap: Number) -> Number:
    return n.sqrt(n.maximum(0, 1 - overlap))


def _pending(rule: Callable[..., Interval], weights: tuple[Number, ...]) -> Real:
    return Real(rule, weights, box=_UNIT)


def _surely_same(first: Sequence[Number], second: Sequence[Number]) -> bool:
    """For a short cut, where the long way gives the same value and so no tie has to be decided."""
    return all(n.surely_zero(a - b) for a, b in zip(first, second, strict=True))


def hellinger_finite(chances: Iterable[Pair]) -> Number:
    """From each outcome's chance under the two distributions. So too `tv_finite`."""
    total: Number = 0
    for p, q in chances:
        gap = n.sqrt(p) - n.sqrt(q)
        total += gap * gap
    return n.sqrt(total * _HALF)


def tv_finite(chances: Iterable[Pair]) -> Number:
    total: Number = 0
    for p, q in chances:
        total += n.maximum(p - q, 0)
    return n.tidy(total)


def _shared(first: Pair, second: Pair) -> Number:
    return n.maximum(0, -n.maximum(-first[1], -second[1]) - n.maximum(first[0], second[0]))


def hellinger_uniform(first: Pair, second: Pair) -> Number:
    """From each one's ends. So too `tv_uniform`."""
    return _from_overlap(n.divide(_shared(first, second), n.sqrt((first[1] - first[0]) * (second[1] - second[0]))))


def tv_uniform(first: Pair, second: Pair) -> Number:
    return 1 - n.divide(_shared(first, second), n.maximum(first[1] - first[0], second[1] - second[0]))


def hellinger_normal(first: Pair, second: Pair) -> Number:
    """From each one's mean and deviation. So too `tv_normal` and `kl_normal`."""
    m, s = first
    k, t = second
    spread = s * s + t * t
    return _from_overlap(n.sqrt(n.divide(2 * s * t, spread)) * n.exp(n.divide(-(m - k) * (m - k), 4 * spread)))


def tv_normal(first: Pair, second: Pair) -> Number:
    m, s = first
    k, t = second
    if s == t:
        return 2 * n.normal_cdf(n.divide(abs(m - k), 2 * s)) - 1
    # The densities cross at the two roots of a quadratic.
    gap = t * t - s * s
    reach = s * t * n.sqrt((m - k) * (m - k) + 2 * gap * n.log(n.divide(t, s)))
    left, right = (n.divide(m * t * t - k * s * s + side * reach, gap) for side in (-1, 1))
    p, q = (n.normal_cdf(n.divide(right - c, sd)) - n.normal_cdf(n.divide(left - c, sd)) for c, sd in (first, second))
    return abs(p - q)


def kl_normal(first: Pair, second: Pair) -> Number:
    m, s = first
    k, t = second
    return n.log(n.divide(t, s)) + n.divide(s * s + (m - k) * (m - k), 2 * t * t) - _HALF


def _hellinger_dirichlet(*weights: Interval) -> Interval:
    first = weights[: len(weights) // 2]
    second = weights[len(weights) // 2 :]
    middle = special.log_beta(*[(a + b) * _HALF for a, b in zip(first, second, strict=True)])
    return (1 - (middle - (special.log_beta(*first) + special.log_beta(*second)) * _HALF).exp()).sqrt().within_unit()


def hellinger_dirichlet(first: Sequence[Number], second: Sequence[Number]) -> Number:
    """From two lists of weights of one length. A Beta is a Dirichlet with two."""
    if len(first) < 2 or _surely_same(first, second):
        return 0
    return _pending(_hellinger_dirichlet, (*first, *second))


def _share(log_odds: Interval) -> Interval:
    return 1 / (1 + (-log_odds).exp())


def _crossing(gap: Callable[[Interval], Interval], start: Interval, way: int) -> Interval | None:
    """Where `gap` is 0. It falls steadily from above 0 to below, on going from `start` in direction `way`."""
    at = start.precision
    inner = start.hi if way > 0 else start.lo
    if gap(at.of(inner)).lo <= ZERO:
        return None
    outers = (at.down.add(inner, way * 2**power) for power in range(56))
    if (outer := next((point for point in outers if gap(at.of(point)).hi < ZERO), None)) is None:
        return None
    for _ in range(4 * at.digits):
        middle = at.down.divide(at.down.add(inner, outer), 2)
        if (at_middle := gap(at.of(middle))).lo > ZERO:
            inner = middle
        elif at_middle.hi < ZERO:
            outer = middle
        else:
            # The root is here or very near, so look for the closest points on either side that show it.
            for power in range(2 - at.digits, 0, 2):
                step = Decimal(f"{way}e{power}")
                near = at.down.subtract(middle, step)
                far = at.down.add(middle, step)
                if gap(at.of(near)).lo > ZERO > gap(at.of(far)).hi:
                    return at.of(near).hull(far)
            break
    return at.of(inner).hull(outer)


@lru_cache(2**10)
def _tv_beta(ends: tuple[tuple[Decimal, Decimal], ...], signs: tuple[int, int], at: Precision) -> Interval:
    """The densities' log ratio is (a − c) log x + (b − d) log (1 − x) less a constant: monotone, or with one turn."""
    a, b, c, d = (Interval(lo, hi, at) for lo, hi in ends)
    distance = _hellinger_dirichlet(a, b, c, d)
    rough = (distance * distance).hull(1)  # total variation is at least the squared Hellinger distance
    if (1 - rough).hi < Decimal(f"1e-{at.digits // 2}"):
        return rough
    constant = special.log_beta(a, b) - special.log_beta(c, d)
    side = signs[0] or signs[1]

    def gap(log_odds: Interval) -> Interval:
        return side * ((a - c) * log_odds - (a - c + b - d) * (1 + log_odds.exp()).log() - constant)

    if signs[0] == signs[1]:
        turn = ((a - c) / (b - d)).log()
        finite = turn.lo.is_finite() and turn.hi.is_finite()
        crossings = [_crossing(gap, turn, way) if finite else None for way in (-1, 1)]
    else:
        way = -1 if signs[0] else 1
        starts = (at.of(-way * 2**power) for power in range(56))
        start = next((point for point in starts if gap(point).lo > ZERO), None)
        crossings = [start and _crossing(gap, start, way)]
    total = at.of(0)
    for crossing in crossings:
        if crossing is None:
            return rough
        x = _share(crossing)
        rest = _share(-crossing)
        total += abs(special.beta_cdf(a, b, x, rest) - special.beta_cdf(c, d, x, rest))
    return total.within_unit()


@cache
def _tv_rule(signs: tuple[int, int]) -> Callable[..., Interval]:
    return lambda *weights: _tv_beta(tuple((w.lo, w.hi) for w in weights), signs, weights[0].precision)


def tv_beta(first: Pair, second: Pair) -> Number:
    a, b = first
    c, d = second
    signs = ((a > c) - (a < c), (b > d) - (b < d))
    return 0 if signs == (0, 0) else _pending(_tv_rule(signs), (a, b, c, d))


def _digamma(x: Interval) -> Interval:
    """log Γ is convex, so its slope lies between those of the chords on either side."""
    at = precision(2 * x.precision.digits)
    step = at.of(x.lo) * x.precision.unit
    lo = at.of(x.lo)
    hi = at.of(x.hi)
    below = (special.log_gamma(lo) - special.log_gamma(lo - step)) / step
    return x.precision.of(below.hull((special.log_gamma(hi + step) - special.log_gamma(hi)) / step))


def _kl_beta(a: Interval, b: Interval, c: Interval, d: Interval) -> Interval:
    slopes = (a - c) * _digamma(a) + (b - d) * _digamma(b) - (a - c + b - d) * _digamma(a + b)
    return (special.log_beta(c, d) - special.log_beta(a, b) + slopes).larger(0)


def kl_beta(first: Pair, second: Pair) -> Number:
    return 0 if _surely_same(first, second) else Real(_kl_beta, (*first, *second))
