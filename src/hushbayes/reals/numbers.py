"""Exact reals. A number is an int, a Fraction, or a `Real`: a formula that is evaluated as closely as is asked.

Claim: `sign`, `floor` and `nearest` depend on a number's value alone, never on the formula that gave it.
Argument: each answers only once an interval that holds the value settles the answer, or exact algebra does: see
    `identities`. Two numbers are never taken to be equal because they are close.
Not covered: a question that neither settles, with `MOST_DIGITS` digits, raises `Unsettled`. Whether it does depends on
    the formula.
"""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

from hushbayes.base.errors import HushbayesError
from hushbayes.reals import identities, special
from hushbayes.reals.intervals import ZERO, Interval, Precision, precision

FIRST_DIGITS = 30
MOST_DIGITS = 1920
_LONGEST_FRACTION = 2048  # bits; past this a formula is cheaper, and a sum over rows stays linear in time
_LARGEST_FORMULA = 10**6  # operations; past this no algebra is tried
_MOST_COMPARED = 1000  # pairs of parts; past this two formulas count as different
_TOO_CLOSE = (
    f"A number is too large, or too close to another, to settle with {MOST_DIGITS:,} digits. Clamp what goes into "
    "`exp`, and use `min`, `max` or a tolerance where a comparison of irrational numbers can be a tie."
)

Number: TypeAlias = "int | Fraction | Real"


class Unsettled(HushbayesError):
    """The exact answer is out of reach, and a guess could break a proof.

    Whether this is raised depends on how a number was made and how far it has been worked out. A secret can change
    both, even for a public number. So a run must stop on it, or go on to just the same result.
    """

    def __init__(self, message: str = _TOO_CLOSE) -> None:
        super().__init__(message)


def _binary(rule: Callable[..., Interval], reflected: bool = False) -> Callable[["Real", Any], Any]:
    def method(self: "Real", other: Any) -> Any:
        if not isinstance(other, Real | int | Fraction):
            return NotImplemented
        if rule is operator.mul and other is self and self.rule is Interval.sqrt:
            return self.parts[0]
        if rule is operator.mul and not isinstance(other, Real) and other == 0:
            return 0
        return Real(rule, (other, self) if reflected else (self, other))

    return method


def _comparison(holds: Callable[[int, int], bool]) -> Callable[["Real", Any], Any]:
    def method(self: "Real", other: Any) -> Any:
        return holds(_compare(self, other), 0) if isinstance(other, Real | int | Fraction) else NotImplemented

    return method


class Real:
    """A real number as a formula: `rule` of the intervals of `parts`; with no parts, `rule` of a `Precision`.

    `box` holds the value. Given one at the start, the rule does not run until a question needs it. `size` counts
    the formula's operations, and is infinite where algebra is of no use.
    """

    __slots__ = ("box", "digits", "parts", "rule", "size")

    def __init__(
        self, rule: Callable[..., Interval], parts: tuple[Number, ...], size: float = 1, box: Interval | None = None
    ) -> None:
        self.rule = rule
        self.parts = parts
        self.size = float(size)
        self.digits = 0 if box else FIRST_DIGITS
        for part in parts:
            if isinstance(part, Real):
                self.size += part.size
                if part.digits < self.digits:
                    self.digits = part.digits
        self.box = box or self._evaluated(precision(FIRST_DIGITS))

    def _evaluated(self, at: Precision) -> Interval:
        if not self.parts:
            return self.rule(at)
        return self.rule(*[at.of(part.box if isinstance(part, Real) else part) for part in self.parts])

    def refined(self, digits: int) -> Interval:
        """The interval from working with `digits` digits. A formula may be as deep as a table is long."""
        pending = [self]
        while pending:
            node = pending[-1]
            if node.digits >= digits:
                pending.pop()
            elif stale := [part for part in node.parts if isinstance(part, Real) and part.digits < digits]:
                pending += stale
            else:
                node.box = node._evaluated(precision(digits))
                node.digits = digits
        return self.box

    def boxes(self) -> Iterator[Interval]:
        """Ever narrower intervals, and then `Unsettled`."""
        yield self.box
        while self.digits < MOST_DIGITS:
            yield self.refined(max(FIRST_DIGITS, 2 * self.digits))
        raise Unsettled

    __add__ = _binary(operator.add)
    __radd__ = _binary(operator.add, True)
    __sub__ = _binary(operator.sub)
    __rsub__ = _binary(operator.sub, True)
    __mul__ = _binary(operator.mul)
    __rmul__ = _binary(operator.mul, True)
    __truediv__ = _binary(operator.truediv)
    __rtruediv__ = _binary(operator.truediv, True)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __eq__ = _comparison(operator.eq)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __ne__ = _comparison(operator.ne)

    def __neg__(self) -> "Real":
        return Real(operator.neg, (self,))

    def __abs__(self) -> "Real":
        return Real(abs, (self,))

    def __bool__(self) -> bool:
        return sign(self) != 0

    def __float__(self) -> float:
        return nearest(self)


def _same_formula(a: Number, b: Number) -> bool:
    pending = [(a, b)]
    for _ in range(_MOST_COMPARED):
        if not pending:
            return True
        a, b = pending.pop()
        if isinstance(a, Real) and isinstance(b, Real):
            if a is not b:
                if a.rule is not b.rule or len(a.parts) != len(b.parts):
                    return False
                pending += zip(a.parts, b.parts, strict=True)
        elif isinstance(a, Real) or isinstance(b, Real) or a != b:
            return False
    return False


def enclosure(x: Number) -> Interval:
    """An interval that holds `x`, at no cost. Which one depends on the formula."""
    return x.box if isinstance(x, Real) else precision(FIRST_DIGITS).of(x)


def _compare(a: Real, b: Number) -> int:
    box = enclosure(b)
    if a.box.lo > box.hi or a.box.hi < box.lo:
        return 1 if a.box.lo > box.hi else -1
    return 0 if _same_formula(a, b) else sign(a - b)


def _rational(x: Real) -> Fraction | None:
    return identities.rational(x) if x.size <= _LARGEST_FORMULA else None


def sign(x: Number) -> int:
    if not isinstance(x, Real):
        return (x > 0) - (x < 0)
    tried = False
    for box in x.boxes():
        if box.lo > ZERO or box.hi < ZERO:
            return 1 if box.lo > ZERO else -1
        if box.lo == box.hi == ZERO:
            break
        if not tried and x.digits > FIRST_DIGITS:
            if (value := _rational(x)) is not None:
                return sign(value)
            tried = True
    return 0


def surely_negative(x: Real) -> bool:
    """Whether `x` is shown to be below 0 at the first precision.

    This tests a domain that a proof has settled already, so it must not get stuck on the domain's edge.
    """
    return x.refined(FIRST_DIGITS).hi < ZERO


def surely_zero(x: Number) -> bool:
    """Whether `x` is shown to be 0, without refining it. False shows nothing, so it must steer no program."""
    if not isinstance(x, Real):
        return x == 0
    return x.box.lo <= ZERO <= x.box.hi and (x.box.lo == x.box.hi or _rational(x) == 0)


def floor(x: Number) -> int:
    if not isinstance(x, Real):
        return math.floor(x)
    for box in x.boxes():
        if (box - box).hi < 1:
            magnitude = abs(box).hi
            if magnitude and magnitude.adjusted() > MOST_DIGITS:
                break
            whole = math.floor(box.hi)
            return whole - (x < whole)
    raise Unsettled


def nearest(x: Number) -> float:
    """The float nearest `x`; the largest float for anything beyond it, and never −0.0."""
    most = sys.float_info.max
    if not isinstance(x, Real):
        try:
            return float(x) + 0.0
        except OverflowError:
            return most if x > 0 else -most
    for box in x.boxes():
        lo, hi = (max(-most, min(most, float(end))) + 0.0 for end in (box.lo, box.hi))
        if math.nextafter(lo, hi) == hi:
            break
    if lo == hi:
        return lo
    middle = (Fraction(lo) + Fraction(hi)) / 2
    side = _compare(x, middle)
    if side == 0:
        return nearest(middle)
    return hi if side > 0 else lo


def exact(x: float | Decimal) -> int | Fraction:
    """A finite float's own value."""
    value = Fraction(x)
    return value.numerator if value.denominator == 1 else value


def tidy(x: Any) -> Any:
    """The same value: a whole Fraction as an int, and a very long one as a formula."""
    if type(x) is Fraction:
        if (bottom := x.denominator) == 1:
            return x.numerator
        if bottom.bit_length() > _LONGEST_FRACTION:
            return Real(operator.add, (x, 0))
    return x


def divide(a: Any, b: Any) -> Any:
    return tidy(Fraction(a, b) if type(a) is int and type(b) is int else a / b)


def maximum(a: Number, b: Number) -> Number:
    """The larger, which needs no decision when the two are close."""
    if not isinstance(a, Real) and not isinstance(b, Real):
        return a if a >= b else b
    first = enclosure(a)
    second = enclosure(b)
    if first.lo >= second.hi:
        return a
    if second.lo >= first.hi:
        return b
    return Real(Interval.larger, (a, b))


def sqrt(x: Number) -> Number:
    if not isinstance(x, Real):
        root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
        if root * root == x:
            return tidy(root)
    return Real(Interval.sqrt, (x,))


def exp(x: Number) -> Number:
    return 1 if not isinstance(x, Real) and x == 0 else Real(Interval.exp, (x,))


def log(x: Number) -> Number:
    return 0 if not isinstance(x, Real) and x == 1 else Real(Interval.log, (x,))


def pi() -> Real:
    return Real(special.pi, ())


def log_beta(*weights: Number) -> Real:
    return Real(special.log_beta, weights)


def normal_cdf(x: Number) -> Real:
    return Real(special.normal_cdf, (x,))


def beta_cdf(a: Number, b: Number, x: Number) -> Number:
    if x <= 0 or x >= 1:
        return int(x >= 1)
    return Real(special.beta_cdf, (a, b, x, 1 - x))
