"""The Laplace mechanism."""

import math
from fractions import Fraction

import numpy as np

from hushbayes.base.arguments import positive
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian, variates
from hushbayes.reals.numbers import Number, floor, nearest
from hushbayes.schema.tabulation import STEPS


def grid_of(scale: Number) -> Fraction:
    """The public spacing of noisy values: a power of two near a millionth of the scale."""
    return Fraction(gaussian.grid_of(max(positive("The scale of Laplace noise", nearest(scale)), 1e-300)))


def add_noise(entropy: Entropy, total: Number, scale: Number) -> Fraction:
    """`total` plus noise of density exp(−|x| / scale) / (2 scale), rounded to the nearest point of the grid.

    Claim: for totals at most Δ apart and a public scale, this is (Δ / scale)-DP, with nothing extra for rounding.
    Argument: the noise is an exact exponential draw with a fair sign, and the sum is an exact real. Its rounding is
        decided exactly, so the result is a function of the real Laplace mechanism's, on a grid that the scale fixes.
    Not covered: running time.
    """
    grid = grid_of(scale)
    noise = variates.exponential(entropy) * (scale if entropy.below(2) else -scale)
    return floor((total + noise) / grid + Fraction(1, 2)) * grid


def on_grid(scale: Fraction) -> Fraction:
    """The scale that `add_noise_to_all` uses: `scale`, rounded up to whole steps."""
    if not 0 < scale <= 2**32:  # above it, int64 could overflow
        raise HushbayesError("The scale of Laplace noise must lie between 0 and 4e9. Raise epsilon.")
    return Fraction(math.ceil(scale * STEPS), STEPS)


def scale_for(sensitivity: float, epsilon: Fraction) -> Fraction:
    return on_grid(Fraction(sensitivity) / epsilon)


def add_noise_to_all(entropy: Entropy, totals: Floats, scale: Fraction) -> Floats:
    """Totals that are multiples of 1 / `STEPS`, each plus its own discrete Laplace noise on that grid.

    Claim: for totals at most Δ apart in the L1 norm and a public scale, this is (Δ / scale)-DP.
    Argument: the difference of two geometric draws is k steps with chance proportional to exp(−|k| / steps in the
        scale). It is added in integers, and the float is a function of that sum.
    Not covered: running time.
    """
    steps = np.floor(np.multiply(totals, float(STEPS))).astype(np.int64)
    up, down = variates.geometric(entropy, int(on_grid(scale) * STEPS), 2 * steps.size).reshape(2, *steps.shape)
    return np.asarray((steps + (up - down)) / STEPS)
