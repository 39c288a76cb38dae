"""Noisy means and standard deviations, for center(x) and scale(x)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.base.progress import silent
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.common.marginals import noisy_marginals
from hushbayes.models.formula.centring import Moments
from hushbayes.models.formula.expressions import Expression
from hushbayes.privacy.queries import Sum
from hushbayes.privacy.session import Oracle

_PORTION = 0.5  # of the budget, from which the histograms take a tenth at most
_LEAST_SHARE = 0.004  # of that portion, for the sums
_MOST_SHARE = 0.08  # of that portion, for the sums
_WANTED_NOISE = 0.0003  # in a sum, for each person
_VARIANCE_NOISE = 0.1  # the window widens until it puts about this much noise in the variance
_MOST_ROUGH_PASSES = 4  # passes that place the window
_SETTLED = 0.75  # a rough pass that moves no deviation past this ratio is the last
_LEAST_WINDOW = 2.5  # standard deviations to either side


@dataclass(frozen=True)
class _Numbers:
    numbers: tuple[Expression, ...]

    def __call__(self, row: Row) -> tuple[Any, Any]:
        """A row's numbers and indicators, as `noisy_marginals` takes them."""
        return jnp.array([number(row) for number in self.numbers], float), jnp.zeros(0)

    def powers(self, public: Any, row: Row) -> dict[str, Any]:
        centres, radii = public
        within = jnp.clip((self(row)[0] - centres) / radii, -1, 1)
        return {"powers": jnp.concatenate([jnp.ones(1), within, 2 * within**2 - 1])}


@dataclass(frozen=True)
class _Powers:
    """A row function that is equal for equal numbers, and so is compiled once."""

    numbers: _Numbers

    def __call__(self, public: Any, row: Row) -> dict[str, Any]:
        return self.numbers.powers(public, row)


def _short(mean: float, sd: float) -> tuple[float, float]:
    """Round both to a thousandth of the standard deviation, so that the printed numbers are the ones in use."""
    places = 3 - math.floor(math.log10(sd))
    return round(mean, places), round(sd, places)


def noisy_moments(centred: Mapping[str, Expression], oracle: Oracle) -> Moments:
    """Release the mean and standard deviation of each number.

    Histograms find where each number lies, so that generous bounds cost little. Sums within a window then follow.
    """
    numbers = _Numbers(tuple(centred.values()))
    tracker = BudgetTracker(oracle, _PORTION, silent)
    people = tracker.count_people()
    ranges = np.array([(one.lower, one.upper) for one in centred.values()])
    marginals, _ = noisy_marginals(tracker, people, numbers, ranges, 0)
    means, sds = np.array([(marginal.mean, marginal.sd) for marginal in marginals]).T

    bound = math.sqrt(1 + 2 * len(centred))
    sensitivity = tracker.vector_sensitivity * bound
    whole_share = tracker.share_for(sensitivity, _WANTED_NOISE * people, _LEAST_SHARE, _MOST_SHARE)

    def window_moments(means: Floats, sds: Floats, share: float) -> tuple[Floats, Floats, Floats]:
        """Release the means and variances within some `sds` of `means`, and give the noise in those variances."""
        noise = tracker.noise_sd(sensitivity, share) / people
        window = max(math.sqrt(_VARIANCE_NOISE / noise), _LEAST_WINDOW)
        farthest = np.abs(ranges - means[:, None]).max(axis=1)
        radii = np.clip(window * sds, 1e-12 * farthest, farthest)
        query = Sum("powers", "means and deviations, to centre and scale by", bound, share)
        sums = tracker.ask(_Powers(numbers), (means, radii), [query], averaged=True)["powers"].vector.value
        first, second = np.split(sums[1:] / max(float(sums[0]), people / 2), 2)
        variances = np.maximum((second + 1) / 2 - first**2, 0) * radii**2
        return np.clip(means + radii * first, *ranges.T), variances, noise * radii**2

    # A histogram's noise can pass for outliers and hide a tail, so the window moves until the deviations settle.
    for _ in range(_MOST_ROUGH_PASSES):
        means, variances, noises = window_moments(means, sds, whole_share / _MOST_ROUGH_PASSES)
        before = sds
        sds = np.sqrt(variances + noises)
        if np.all(np.minimum(sds / before, before / sds) > _SETTLED):
            break
    means, variances, noises = window_moments(means, sds, whole_share)
    sds = np.sqrt(np.maximum(variances, noises))
    return {name: _short(mean, sd) for name, mean, sd in zip(centred, means.tolist(), sds.tolist(), strict=True)}
