"""How exactly a number is written, which says how surprising its match with a statistic is."""

from decimal import Decimal

import numpy as np


def written(number: float) -> Decimal:
    """Its shortest decimal, less the dust of 0.1 + 0.2. One computed in float32 keeps the digits that it had there."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return Decimal(str(single) if float(single) == number else f"{number:.14g}").normalize()


def last_place(number: float) -> float:
    """The unit of its last digit, which is 1 for any whole number."""
    return min(10.0 ** int(written(number).as_tuple().exponent), 1.0)


def roundness(number: float) -> float:
    """The spacing of numbers as round as this one: 100 for 1200, 5 for 125, and about 1000 for 999."""
    _, digits, exponent = written(number).as_tuple()
    if set(digits) == {9} and len(digits) > 1:
        return abs(number)
    return 10.0 ** int(exponent) * (5 if digits[-1] == 5 else 1)
