"""The noise-aware likelihood as a value, which an estimating equation turns into draws."""

from dataclasses import dataclass

from hushbayes.base.arrays import Floats
from hushbayes.privacy.queries import Noisy


@dataclass(frozen=True)
class Evidence:
    """For each plausible Jacobian k, `target - slopes[k] @ u` is standard normal at the true whitened offset u."""

    position: Floats
    whitener: Floats
    target: Floats
    slopes: Floats
    jacobian: Noisy  # the likeliest
    sampling: Floats  # the variance of the summed score without noise
