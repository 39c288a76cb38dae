"""Making a formula's columns orthogonal to its baseline, and each factor's to each other.

The noisy marginals' means and counts are too rough for this where columns are many: their errors add up to a strong
correlation with the baseline, which a diagonal preconditioner cannot hold. So they are measured again.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.common.matrices import power
from hushbayes.models.formula.design import Design
from hushbayes.models.formula.standardising import Standardising
from hushbayes.privacy.queries import Form, Sum

_MANY = 10  # columns, from which their means are measured again
_LEAST_EIGENVALUE = 1e-3  # of the marginals' correlations
_MEANS_BOUND = 1.3  # on a row's standardised columns, in typical lengths
_MEANS_NOISE = 0.15  # the length wanted for the noise in all the standardised means together
_MEANS_SHARES = 0.0005, 0.05  # the least and the most of the budget
_LEVELS_PRECISION = 8  # an average level's count, over the noise wanted in it
_LEVELS_SHARES = 0.0005, 0.03  # the least and the most of the budget


@dataclass(frozen=True)
class _Columns:
    """A row's predictors, standardised; and its vote for its level of each factor, the reference included."""

    design: Design
    factors: tuple[int, ...]  # places among the blocks

    def __call__(self, whitener: Any, row: Row) -> dict[str, Any]:
        votes = [self.design.blocks[place](row) for place in self.factors]
        levels = jnp.concatenate([jnp.zeros(0), *(jnp.append(1 - others.sum(), others) for others in votes)])
        return {"means": self.design.predictors(row) @ whitener, "levels": levels}


def level_effects(shares: Floats) -> tuple[Floats, Floats]:
    """Effects on a factor's levels that are orthonormal and have mean 0, in columns; and their levels' shares.

    Each level but the commonest gets one. The reference needs its own, since every coefficient rests on it.
    """
    commonest = int(np.argmax(shares))
    levels = np.arange(1, len(shares))
    levels[levels == commonest] = 0
    effects = (np.eye(len(shares))[:, levels] - shares[levels]) / np.sqrt(shares[levels])
    axis = np.sqrt(shares[levels] / shares[levels].sum())
    return effects + (shares[commonest] ** -0.5 - 1) * np.outer(effects @ axis, axis), shares[levels]


def _factors(design: Design) -> dict[int, Any]:
    """The columns of each factor that stands by itself and has a reference, by its place among the blocks."""
    ends = np.cumsum([len(block.names) for block in design.blocks])
    return {
        place: np.arange(end - len(block.names), end)
        for place, (block, end) in enumerate(zip(design.blocks, ends, strict=True))
        if len(block.names) > 1 and not block.numbers and [reduced for _, reduced in block.factors] == [True]
    }


def _standardising_whitener(terms: Standardising, others: Any) -> tuple[Floats, Floats]:
    """A whitener that standardises the terms, and undoes the marginals' correlations among `others`; and its scales."""
    sds = np.sqrt(np.diag(terms.covariance))
    whitener = np.linalg.solve(terms.centring, np.diag(1 / sds))
    if others.any():
        correlations = (terms.covariance / np.outer(sds, sds))[np.ix_(others, others)]
        whitener[:, others] = whitener[:, others] @ power(correlations + _LEAST_EIGENVALUE * np.eye(others.sum()), -0.5)
    return whitener, 1 / sds


def orthogonal(
    design: Design, terms: Standardising, unit: float, tracker: BudgetTracker, rows: float
) -> tuple[Floats, Floats]:
    """A whitener, each of whose columns moves the linear predictor by about `unit`; and those columns' scales."""
    baseline = design.baseline
    factors = _factors(design)
    others = ~baseline
    for columns in factors.values():
        others[columns] = False
    whitener, scales = (unit * part for part in _standardising_whitener(terms, others))
    if not baseline.any():
        return whitener, scales
    function = _Columns(design, tuple(factors))
    public = whitener * others / unit

    if (count := np.count_nonzero(others)) >= _MANY:
        bound = _MEANS_BOUND * math.sqrt(count)
        share = tracker.share_for(
            tracker.vector_sensitivity * bound, _MEANS_NOISE * rows / math.sqrt(count), *_MEANS_SHARES
        )
        noisy = tracker.ask(function, public, [Sum("means", "mean of each column", bound, share)])["means"].vector
        shifts = noisy.value[others] / rows
        trust = max(1 - (noisy.noise_sd / rows) ** 2 / float(np.mean(shifts**2)), 0)
        whitener[np.ix_(baseline, others)] -= unit * trust * shifts

    if factors:
        bound = math.sqrt(len(factors))
        sizes = [len(columns) + 1 for columns in factors.values()]
        share = tracker.share_for(
            tracker.square_sensitivity * bound, rows / (_LEVELS_PRECISION * max(sizes)), *_LEVELS_SHARES
        )
        query = Sum("levels", "count of each level", bound, share, Form.NON_NEGATIVE)
        noisy = tracker.ask(function, public, [query])["levels"].vector
        counts = np.split(np.maximum(noisy.value, max(noisy.noise_sd, 1)), np.cumsum(sizes)[:-1])
        for columns, level_counts in zip(factors.values(), counts, strict=True):
            effects, shares = level_effects(level_counts / level_counts.sum())
            whitener[:, columns] = unit * np.outer(baseline, effects[0])
            whitener[np.ix_(columns, columns)] = unit * (effects[1:] - effects[0])
            scales[columns] = unit / np.sqrt(shares)
    return whitener, scales
