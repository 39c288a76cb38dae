"""Where the warm-up starts: a formula's model in which no predictor matters, or a network's small random weights."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import jax
import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.gradient.centring import orthogonal
from hushbayes.inference.gradient.preconditioner import Preconditioner
from hushbayes.inference.score.dispersion import likelihood_weight
from hushbayes.inference.score.regression import RegressionEquation
from hushbayes.models.invented import invented_rows
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression

_MOST_LEVERAGE = 4.0  # of a rare row, for each parameter
_MARGIN = 0.1  # inside a prior's support, in whitened units
_BOUNDED_PRIOR_SD = 2.5  # on the unconstrained scale
_JITTER = 0.3  # of a network's first weights, in the prior's deviations or in units, whichever is less
_NETWORK_FLOOR = 0.1  # under the root of a row's information, over the inverse of a weight's scale
_PROBED_ROWS = 64  # invented rows whose gradients tell a network, beside two for each parameter
_NEAR_ZERO = 0.3  # deviations; a rough prior's mean comes from draws
_DORMANT = 0.3  # the share of the parameters from which a model is taken for a network


@dataclass(frozen=True)
class Start:
    """The warm-up's first state. `floor` and `prior_root` are roots of matrices in the parameters' own coordinates."""

    model: Model  # with its default priors scaled
    position: Floats
    preconditioner: Preconditioner
    floor: Floats  # under one row's information, so that whitening does not blow up rare rows
    prior_root: Floats  # of a rough precision


def _jittered(model: Any, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A position near the prior's centre, and each parameter's scale."""
    prior = model.rough_prior()
    scales = np.minimum(1 / np.diag(prior.root), 1.0)
    return prior.mean + _JITTER * scales * rng.standard_normal(model.size), scales


def is_network(model: Model) -> bool:
    """Whether the prior's centre is a saddle, around which the model can do far less than elsewhere.

    Such parameters, like a neural network's weights, can trade places, so there is no one fit to cover.
    """
    return not isinstance(model, Regression) and _dormant_share(cast(Hashable, model)) > _DORMANT


@lru_cache(16)
def _dormant_share(model: Any) -> float:
    prior = model.rough_prior()
    centre = np.where(np.abs(prior.root @ prior.mean) < _NEAR_ZERO, 0.0, prior.mean)
    positions = np.array([centre, _jittered(model, np.random.default_rng(0))[0]])
    each_row = jax.vmap(jax.grad(model.log_likelihood), (None, 0))
    rows = invented_rows(model.schema, _PROBED_ROWS + 2 * model.size)
    with jax.enable_x64(True):
        gradients = np.nan_to_num(np.asarray(jax.jit(jax.vmap(each_row, (0, None)))(positions, rows)))
    # Ranks, since a scale that multiplies one effect is dormant too, but adds nothing new when it wakes.
    units = np.maximum(np.abs(gradients).max(axis=1, keepdims=True), 1e-300)
    at_centre, beside = np.linalg.matrix_rank(gradients / units)
    return float(beside - at_centre) / model.size


def network_start(model: Any, rng: np.random.Generator) -> Start:
    position, scales = _jittered(model, rng)
    return Start(
        model, position, Preconditioner.plain(scales), np.diag(_NETWORK_FLOOR / scales), model.rough_prior().root
    )


def regression_start(equation: RegressionEquation, tracker: BudgetTracker, rows: float) -> Start:
    """Start from the model in which no predictor matters, with columns made orthogonal to the baseline."""
    model = equation.model
    terms = equation.overview.terms
    dispersions = model.size - model.slopes
    # How far the linear predictor moves for a whitened unit.
    first_term = math.sqrt(terms.covariance[0, 0]) * terms.centring[0] @ equation.start.whitener
    unit = float(np.linalg.norm(first_term)) * math.sqrt(likelihood_weight(equation.dispersion))
    whitener, scales = orthogonal(model.likelihood.design, terms, unit, tracker, rows)
    values = equation.start.position
    if equation.dispersion:
        values = np.append(values, equation.dispersion.value)
        scales = np.append(scales, equation.dispersion.value)
        whitener = np.pad(whitener, (0, 1))
        whitener[-1, -1] = equation.dispersion.value

    # From the named values to the unconstrained ones.
    position = np.array(
        [prior.free(np, *at) for prior, *at in zip(model.priors, values, _MARGIN * scales, strict=True)]
    )
    slopes = np.exp([prior.log_slope(np, free) for prior, free in zip(model.priors, position, strict=True)])
    floor = terms.gaps[:, None] * terms.centring / (unit * math.sqrt(_MOST_LEVERAGE * model.size))
    bounded = np.isfinite([prior.support[0] for prior in model.priors])
    prior_root = np.where(
        bounded, np.eye(model.size) / _BOUNDED_PRIOR_SD, np.pad(equation.prior.root, (0, dispersions))
    )
    preconditioner = Preconditioner.of(whitener / slopes[:, None], scales / slopes)
    return Start(model, position, preconditioner, np.pad(floor, (0, dispersions)) * slopes, prior_root)
