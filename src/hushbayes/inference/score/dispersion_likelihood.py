"""The noise-aware likelihood of a regression's dispersion, pooled over the estimates of all the passes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from hushbayes.base.arrays import Floats

_UNSEEN_CHANCE = 0.4  # that a longer tail of the coefficients' scores is the residuals' doing, and not the predictors'
_UNSEEN_SCALE = 1.5  # what the estimate then lacks on average, over what that tail suggests
_LEAST_UNSEEN = 0.01  # in deviations of the estimate
_MOST_MISFIT = 0.8  # the share of an estimated variance that a poor position may explain


@dataclass(frozen=True)
class DispersionEstimate:
    """An estimate of the dispersion's power, from one pass at `position`."""

    position: Floats
    value: float
    unseen: float  # what the value may lack, if its tail is as long as the coefficients' scores show
    noise: float  # each of these three is a variance
    bias: float
    sampling: float


def pooled_log_likelihood(
    estimates: Sequence[DispersionEstimate], misfit: Callable[[Floats], float], offset: float, exponent: int
) -> Callable[[Floats], Floats]:
    """Pool estimates of `dispersion ** exponent` into a log likelihood of the dispersion.

    `misfit(position)` is what reading at that position added to the variance, and `offset` is the family's.
    """
    misfits = np.array([misfit(estimate.position) for estimate in estimates])
    misfits = np.minimum(misfits, [_MOST_MISFIT * (max(estimate.value, 0) + offset) for estimate in estimates])
    noises = np.array([estimate.noise for estimate in estimates]) + (misfits / 2) ** 2
    biases = np.sqrt([estimate.bias for estimate in estimates])
    weights = 1 / (noises + len(estimates) * biases**2)
    weights /= weights.sum()
    mean = weights @ (np.array([estimate.value for estimate in estimates]) - misfits)
    # The passes read the same rows, so their biases add up, and the sampling error is counted once.
    sampling = weights @ [estimate.sampling for estimate in estimates]
    sd = math.sqrt(weights**2 @ noises + (weights @ biases) ** 2 + sampling)
    unseen = max(_UNSEEN_SCALE * float(weights @ [estimate.unseen for estimate in estimates]) / sd, _LEAST_UNSEEN)

    def log_likelihood(dispersions: Floats) -> Floats:
        """The error is normal, and by some chance has an exponential part that only lowers the estimate."""
        above = (dispersions**exponent - mean) / sd
        plain = -(above**2 + math.log(2 * math.pi)) / 2
        skewed = log_ndtr(above - 1 / unseen) + (0.5 / unseen - above) / unseen - math.log(unseen)
        return np.asarray(np.logaddexp(plain + math.log(1 - _UNSEEN_CHANCE), skewed + math.log(_UNSEEN_CHANCE)))

    return log_likelihood
