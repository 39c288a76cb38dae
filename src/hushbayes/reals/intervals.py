"""Intervals of decimal numbers, rounded outwards.

Claim: the result of each operation holds every value that the operation takes on its operands' intervals.
Argument: `decimal` rounds + − × ÷ in the direction asked for. It rounds sqrt, exp and ln correctly to nearest, so
    one step outwards covers them. A lower end is never +∞ and an upper end never −∞, so no sum is ∞ − ∞.

Arb (python-flint) is faster, but keeps one precision for the whole process, which threads would change under each
other. Its balls also lose one-sided bounds: at 30 digits, exp(1e50) is not known to be positive and 1 / (1 + exp(1e50))
is NaN, and a row may hold such a value.
"""

import decimal
from decimal import Decimal
from fractions import Fraction
from functools import cache

ZERO = Decimal(0)
ONE = Decimal(1)
INFINITY = Decimal("Infinity")

Rational = int | Fraction


class Precision:
    """How many significant digits the ends of an interval keep."""

    def __init__(self, digits: int) -> None:
        self.digits = digits
        self.down, self.up = (
            decimal.Context(digits, rounding, decimal.MIN_EMIN, decimal.MAX_EMAX, clamp=0, traps=[])
            for rounding in (decimal.ROUND_FLOOR, decimal.ROUND_CEILING)
        )
        self.unit = Decimal(f"1e-{digits}")

    def of(self, value: "Operand") -> "Interval":
        if isinstance(value, Interval):
            return value if value.precision is self else Interval(value.lo, value.hi, self)
        if isinstance(value, int | Decimal):
            return Interval(point := Decimal(value), point, self)
        top = Decimal(value.numerator)
        bottom = Decimal(value.denominator)
        return Interval(self.down.divide(top, bottom), self.up.divide(top, bottom), self)


@cache
def precision(digits: int) -> Precision:
    return Precision(digits)


class Interval:
    """The reals from `lo` to `hi`."""

    __slots__ = ("hi", "lo", "precision")

    def __init__(self, lo: Decimal, hi: Decimal, precision: Precision) -> None:
        self.lo = lo
        self.hi = hi
        self.precision = precision

    def __neg__(self) -> "Interval":
        return Interval(self.hi.copy_negate(), self.lo.copy_negate(), self.precision)

    def __add__(self, other: "Operand") -> "Interval":
        at = self.precision
        other = at.of(other)
        return Interval(at.down.add(self.lo, other.lo), at.up.add(self.hi, other.hi), at)

    def __sub__(self, other: "Operand") -> "Interval":
        at = self.precision
        other = at.of(other)
        return Interval(at.down.subtract(self.lo, other.hi), at.up.subtract(self.hi, other.lo), at)

    def __rsub__(self, other: "Operand") -> "Interval":
        return -self + other

    def __mul__(self, other: "Operand") -> "Interval":
        at = self.precision
        other = at.of(other)
        down = at.down.multiply
        up = at.up.multiply
        if self.lo > ZERO and other.lo > ZERO:
            return Interval(down(self.lo, other.lo), up(self.hi, other.hi), at)
        # An infinite end stands for a large real, so its product with 0 is 0.
        ends = [(a, b) if a and b else (ZERO, ZERO) for a in (self.lo, self.hi) for b in (other.lo, other.hi)]
        return Interval(min([down(a, b) for a, b in ends]), max([up(a, b) for a, b in ends]), at)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: "Operand") -> "Interval":
        at = self.precision
        other = at.of(other)
        if other.lo < ZERO < other.hi or other.lo == other.hi == ZERO:
            return Interval(INFINITY.copy_negate(), INFINITY, at)
        # A divisor is not 0, so an end at 0 only says which side it is on.
        lo = at.down.divide(ONE, other.hi) if other.hi else INFINITY.copy_negate()
        return self * Interval(lo, at.up.divide(ONE, other.lo) if other.lo else INFINITY, at)

    def __rtruediv__(self, other: "Operand") -> "Interval":
        return self.precision.of(other) / self

    def __abs__(self) -> "Interval":
        return self.larger(-self).larger(0)

    def larger(self, other: "Operand") -> "Interval":
        other = self.precision.of(other)
        return Interval(max(self.lo, other.lo), max(self.hi, other.hi), self.precision)

    def hull(self, other: "Operand") -> "Interval":
        other = self.precision.of(other)
        return Interval(min(self.lo, other.lo), max(self.hi, other.hi), self.precision)

    def within_unit(self) -> "Interval":
        """Intersect with [0, 1], for a value that is known to lie there."""
        return Interval(max(self.lo, ZERO), min(self.hi, ONE), self.precision)

    def _rising(self, name: str, least: Decimal) -> "Interval":
        context = self.precision.down
        function = getattr(context, name)
        lo = function(self.lo)
        hi = lo if self.lo == self.hi else function(self.hi)
        return Interval(max(least, context.next_minus(lo)), context.next_plus(hi), self.precision)

    def sqrt(self) -> "Interval":
        """The square root of a value that is known not to be negative. `log` assumes the same."""
        return self.larger(0)._rising("sqrt", ZERO)

    def log(self) -> "Interval":
        return self.larger(0)._rising("ln", INFINITY.copy_negate())

    def exp(self) -> "Interval":
        return self._rising("exp", ZERO)


Operand = Interval | Decimal | Rational
