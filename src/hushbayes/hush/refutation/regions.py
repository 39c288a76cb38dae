"""The chance that independent noise variables meet some linear conditions.

The same code runs on floats, to search, and on exact reals, to confirm. Conditions that share no variable, or that
bound one linear form, get their exact chance. Any others get a lower or an upper bound.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from hushbayes.hush.runtime.values import Meter, Value
from hushbayes.reals import numbers as n

Terms = tuple[tuple[int, Value], ...]  # variables in order, each with a coefficient that is not 0

# Where a variable's range is cut into cells: one that is unbounded, and a share.
_CUTS = sorted({Fraction(sign * k, 4) for k in (*range(13), 14, 16, 20, 24, 32) for sign in (-1, 1)})
_SHARE_CUTS = [Fraction(k, 32) for k in range(33)]


class Law(NamedTuple):
    """`laplace` or `normal`, of scale 1; or `beta`, with its parameters."""

    kind: str
    parameters: tuple[Value, ...] = ()


class Slab(NamedTuple):
    """lo < the sum of the terms < hi, where the first coefficient is 1 and None is no bound."""

    terms: Terms
    lo: Value
    hi: Value


Region = tuple[Slab, ...]


class Field(NamedTuple):
    """A kind of number to compute with."""

    of: Callable[[Any], Any]
    same: Callable[[Any, Any], bool]
    divide: Callable[[Any, Any], Any]
    sqrt: Callable[[Any], Any]
    exp: Callable[[Any], Any]
    log: Callable[[Any], Any]
    normal_tail: Callable[[Any], Any]
    beta_cdf: Callable[[Any, Any, Any], Any]


@lru_cache(2**12)
def _rough_beta_cdf(a: float, b: float, x: float) -> float:
    return float(n.enclosure(n.beta_cdf(Fraction(a), Fraction(b), Fraction(x))).hi)


EXACT = Field(lambda x: x, lambda a, b: a == b, n.divide, n.sqrt, n.exp, n.log, lambda x: n.normal_cdf(-x), n.beta_cdf)
ROUGH = Field(
    n.nearest,
    math.isclose,
    lambda a, b: a / b,
    math.sqrt,
    math.exp,
    math.log,
    lambda x: math.erfc(x / math.sqrt(2)) / 2,
    _rough_beta_cdf,
)


def narrowed(region: Region, constant: Value, terms: Terms, field: Field) -> Region | None:
    """The part of the region where the constant plus the terms is above 0; None if that is plainly empty."""
    if not terms:
        return region if constant > 0 else None
    lead = terms[0][1]
    unit = ((terms[0][0], 1), *[(variable, field.divide(weight, lead)) for variable, weight in terms[1:]])
    edge = field.divide(-constant, lead)
    lo, hi = (edge, None) if lead > 0 else (None, edge)
    for slab in region:
        if len(slab.terms) == len(unit) and all(
            a[0] == b[0] and field.same(a[1], b[1]) for a, b in zip(slab.terms, unit, strict=True)
        ):
            lo = max((end for end in (lo, slab.lo) if end is not None), default=None)
            hi = min((end for end in (hi, slab.hi) if end is not None), default=None)
            region = tuple(other for other in region if other is not slab)
            break
    return None if lo is not None and hi is not None and lo >= hi else (*region, Slab(unit, lo, hi))


def _laplace_tail(scales: Sequence[Value], x: Value, field: Field) -> Value:
    """P(sum > x) for x ≥ 0: minus the residues of exp(−sx) / (s ∏(1 − b²s²)) at the poles s = 1/b."""
    tail = 0
    done = list[Value]()
    for b in scales:
        if any(field.same(b, earlier) for earlier in done):
            continue
        done.append(b)
        pole = field.divide(1, b)
        others = [other for other in scales if not field.same(other, b)]
        series = [1]  # in powers of s − pole
        for k in range(1, len(scales) - len(others)):
            series.append(field.divide(-x * series[-1], k))
        factors = [(pole, 1), *[(1 + c * pole, c) for c in scales], *[(1 - c * pole, -c) for c in others]]
        for constant, slope in [*factors, *[(-b, 0)] * len(series)]:
            for k in range(len(series)):
                series[k] = field.divide(series[k] - (slope * series[k - 1] if k else 0), constant)
        tail -= series[-1] * field.exp(-x * pole)
    return tail


def _parts(region: Region) -> list[list[Slab]]:
    """Groups of slabs that share no variable."""
    groups: list[tuple[set[int], list[Slab]]] = []
    for slab in region:
        variables = {variable for variable, _ in slab.terms}
        slabs = [slab]
        for group in [group for group in groups if not variables.isdisjoint(group[0])]:
            groups = [other for other in groups if other is not group]
            variables = variables | group[0]
            slabs = group[1] + slabs
        groups.append((variables, slabs))
    return [slabs for _, slabs in groups]


class Measure:
    """A bound on a region's chance: from above if `upper`, and otherwise from below."""

    def __init__(self, laws: Sequence[Law], field: Field, upper: bool, meter: Meter) -> None:
        self._laws = laws
        self._field = field
        self._upper = upper
        self._meter = meter

    def chance(self, region: Region, may_slice: bool = True) -> Value:
        product = 1
        for slabs in _parts(region):
            if slabs[1:] or (mass := self._mass(slabs[0])) is None:
                mass = self._sliced(slabs) if may_slice else self._loose(slabs)
            product = product * mass
        return product

    def _loose(self, slabs: list[Slab]) -> Value:
        masses = [self._mass(slab) for slab in slabs]
        if self._upper:
            return min([mass for mass in masses if mass is not None], key=float, default=1)
        bound = 1 - sum(1 if mass is None else 1 - mass for mass in masses)
        return bound if float(bound) > 0 else 0

    def _sliced(self, slabs: list[Slab]) -> Value:
        """Cut the most shared variable's range into cells, and in each take its best or its worst end."""
        field = self._field
        total = 0
        ((cut, _),) = Counter(variable for slab in slabs for variable, _ in slab.terms).most_common(1)
        direct = next((slab for slab in slabs if slab.terms[0][0] == cut and not slab.terms[1:]), None)
        # Each other side of a slab, as a constant plus terms that must be above 0.
        sides = [
            (-sign * end, tuple((variable, sign * weight) for variable, weight in slab.terms))
            for slab in slabs
            for sign, end in ((1, slab.lo), (-1, slab.hi))
            if slab is not direct and end is not None
        ]
        cuts = map(field.of, _SHARE_CUTS if self._laws[cut].kind == "beta" else _CUTS)
        lo, hi = (direct.lo, direct.hi) if direct else (None, None)
        inside = [end for end in cuts if (lo is None or end > lo) and (hi is None or end < hi)]
        for left, right in pairwise([lo, *inside, hi]):
            region: Region | None = ()
            for constant, terms in sides:
                slope = dict(terms).get(cut)
                end = 0 if slope is None else right if (slope > 0) == self._upper else left
                if end is None:
                    region = region if self._upper else None
                elif region is not None:
                    rest = tuple(term for term in terms if term[0] != cut)
                    region = narrowed(region, constant if slope is None else constant + slope * end, rest, field)
            if region is not None:
                total += self._mass(Slab(((cut, 1),), left, right)) * self.chance(region, False)
        return total

    def _mass(self, slab: Slab) -> Value:
        """The exact chance of one slab, or None."""
        field = self._field
        terms, lo, hi = slab
        self._meter.spend(len(terms) ** 2 * (1 if field is ROUGH else 20))
        kinds = {self._laws[variable].kind for variable, _ in terms}
        if kinds == {"beta"} and len(terms) == 1:
            self._meter.spend(100)
            a, b = map(field.of, self._laws[terms[0][0]].parameters)
            if hi is None:
                return 1 if lo is None else field.beta_cdf(b, a, 1 - lo)
            return field.beta_cdf(a, b, hi) - (0 if lo is None else field.beta_cdf(a, b, lo))
        if kinds not in ({"laplace"}, {"normal"}):
            return None

        def tail(x: Value, sign: int) -> Value:
            if x is None:
                return 0
            if kinds == {"laplace"}:
                return _laplace_tail([abs(weight) for _, weight in terms], sign * x, field)
            return field.normal_tail(field.divide(sign * x, field.sqrt(sum(weight * weight for _, weight in terms))))

        if lo is not None and lo >= 0:
            return tail(lo, 1) - tail(hi, 1)
        if hi is not None and hi <= 0:
            return tail(hi, -1) - tail(lo, -1)
        return 1 - tail(hi, 1) - tail(lo, -1)
