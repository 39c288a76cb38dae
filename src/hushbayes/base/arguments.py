"""Checks of numeric arguments."""

import math
from numbers import Integral, Real

from hushbayes.base.errors import HushbayesError, quoted


def positive(name: str, value: object) -> float:
    """`value` as a float, if it is a finite number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise HushbayesError(f"{name} must be a finite number above 0, but it is {quoted(value)}.")
    return float(value)


def whole(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise HushbayesError(f"{name} must be a whole number, {least} or more, but it is {quoted(value)}.")
    if most is not None and int(value) > most:
        raise HushbayesError(f"{name} may be at most {most:,}.")
    return int(value)
