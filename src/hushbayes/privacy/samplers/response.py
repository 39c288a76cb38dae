"""Randomized response."""

from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential
from hushbayes.reals.numbers import Number, divide, exp, floor

_WORD = 2**63


def respond(entropy: Entropy, truth: bool, epsilon: Number) -> bool:
    """The truth with chance exp(ε) / (1 + exp(ε)), and otherwise its opposite.

    Claim: ε-DP in `truth`, for a public ε.
    Argument: whether to lie is drawn exactly, with odds exp(−ε), and without looking at the truth.
    Not covered: running time.
    """
    if not epsilon > 0:
        raise HushbayesError("Randomized response needs an epsilon above 0.")
    return truth != bool(exponential.choose(entropy, (0, -epsilon)))


@lru_cache
def candour(epsilon: Fraction, levels: int) -> Fraction:
    """The chance that `respond_all` passes a row on as it is: (exp(ε) − 1) / (exp(ε) − 1 + levels), rounded down."""
    if not epsilon > 0:
        raise HushbayesError("Randomized response needs an epsilon above 0.")
    gain = exp(min(Fraction(epsilon), Fraction(50))) - 1  # past 50 the rounding leaves nothing to gain
    return Fraction(floor(divide(gain, gain + levels) * _WORD), _WORD)


def respond_all(entropy: Entropy, truths: NDArray[Any], levels: int, epsilon: Fraction) -> NDArray[np.int64]:
    """For each position among the levels: itself with chance `candour`, and otherwise a uniform one.

    A row without a level is −1, and always gives a uniform one. For two levels this is `respond`, to within 2⁻⁶³.

    Claim: ε-DP when one row is replaced, for a public ε.
    Argument: with γ = `candour`, an answer's chance lies between (1 − γ) / levels and γ more than that, whatever the
        row. Their ratio is at most exp(ε). γ is a whole number of 2⁻⁶³, so it is drawn exactly.
    Not covered: the number of rows, which the number of answers gives away.
    """
    candid = entropy.integers(_WORD, len(truths)) < int(candour(epsilon, levels) * _WORD)
    return np.where(candid & (truths >= 0), truths, entropy.integers(levels, len(truths)))
