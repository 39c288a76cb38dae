"""Rotating a diagonal preconditioner to the principal axes of the correlations that stand out from the noise.

A whole curvature matrix is too noisy to invert long before it is too noisy to search. Along axes that are fixed
beforehand, the curvature is a diagonal, whose noise is √d times smaller. So the matrix only chooses the axes, and later
readings measure along them, also where two columns nearly cancel.
"""

import math

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.common.tail import GUESSED_CLIP
from hushbayes.inference.gradient.gradients import NO_CLIP, RowDerivatives, prior_curvature
from hushbayes.inference.gradient.preconditioner import Preconditioner
from hushbayes.inference.gradient.start import Start
from hushbayes.models.model import Model
from hushbayes.privacy.queries import Form, Noisy, Sum

_MOST_SHARE = 0.2  # of the budget, for the matrix
_WANTED_NOISE = 0.03  # in each correlation; no more is bought
_LEAST_VALUE = 0.25  # an eigenvalue is not believed below this share of the mean, until it has been measured
_LEAST_SHARE = 0.01  # of the budget, for the matrix
_NOISE_FACTOR = 0.85  # the noise in a correlation, over sensitivity · d / (rows · μ)
_ROWS_OVER_LEAST_LEVEL = 100  # the matrix's mean diagonal counts as at least the rows over this
_RESCALINGS = 3  # the most passes that measure the curvature along the axes
_RESCALING_PRECISION = 25  # the rows, over the noise wanted in such a pass
_RESCALING_SHARES = 0.001, 0.02  # the least and the most for one
_EVEN_RATIO = 3  # rescaling ends when the median curvature is under this many times the least


def correlation_noise(d: int, rows: float, mu: float, square_sensitivity: float, share: float = _MOST_SHARE) -> float:
    """About the noise in each correlation that `share` buys."""
    return _NOISE_FACTOR * square_sensitivity * d / (rows * mu * math.sqrt(share))


def _visible(square: Noisy) -> Floats:
    """The matrix's diagonal, its entries that stand out, and the eigenvectors of the rest that stand out."""
    matrix = (square.value + square.value.T) / 2
    sd = square.noise_sd / math.sqrt(2)
    d = len(square.value)
    # By chance, about one pair in the whole matrix passes.
    kept = np.where((np.abs(matrix) > sd * math.sqrt(4 * math.log(d) - 4)) | np.eye(d, dtype=bool), matrix, 0.0)
    values, vectors = np.linalg.eigh(matrix - kept)
    edge = 2 * sd * math.sqrt(d)  # of the noise's eigenvalues
    clear = np.abs(values) > edge * (1 + 2 * d ** (-2 / 3))
    # Noise pushes such an eigenvalue outward, and turns its vector. This undoes both, in the mean.
    values = np.sign(values[clear]) * np.sqrt(values[clear] ** 2 - edge**2)
    return np.asarray(kept + vectors[:, clear] * values @ vectors[:, clear].T)


def turned(
    tracker: BudgetTracker, model: Model, position: Floats, preconditioner: Preconditioner, rows: float
) -> Preconditioner:
    """Release the curvature matrix, and give the preconditioner new axes in place of those that are correlated."""
    d = model.size
    noise = correlation_noise(d, rows, tracker.mu, tracker.square_sensitivity, 1.0)
    share = min(max((noise / _WANTED_NOISE) ** 2, _LEAST_SHARE), _MOST_SHARE)
    query = Sum("root", "which parameters correlate", math.sqrt(d / 2), share, Form.SQUARE)
    matrix = _visible(tracker.ask(RowDerivatives(model), (position, preconditioner, NO_CLIP), [query])["root"].square)
    involved = np.flatnonzero(np.count_nonzero(matrix, axis=1) > 1)
    if not len(involved):
        return preconditioner
    values, vectors = np.linalg.eigh(matrix[np.ix_(involved, involved)])
    level = max(float(np.diag(matrix).mean()), rows / _ROWS_OVER_LEAST_LEVEL)
    return preconditioner.turned(involved, vectors / np.sqrt(np.maximum(values / level, _LEAST_VALUE)))


def rescaled(tracker: BudgetTracker, model: Model, start: Start, rows: float) -> Preconditioner:
    """Scale the preconditioner to the curvature along each axis. Each pass can show one that is ten times less."""
    position = start.position
    preconditioner = start.preconditioner
    bound = GUESSED_CLIP * math.sqrt(model.size)
    width = np.full(model.size, 1 / rows)
    share = tracker.share_for(tracker.square_sensitivity * bound, rows / _RESCALING_PRECISION, *_RESCALING_SHARES)
    query = Sum("curvature", "curvature along each axis", bound, share, Form.NON_NEGATIVE)
    for _ in range(_RESCALINGS):
        noisy = tracker.ask(RowDerivatives(model), (position, preconditioner, bound), [query])["curvature"].vector
        total = np.maximum(noisy.value, 2 * noisy.noise_sd) + prior_curvature(
            start.model, position, preconditioner, width
        )
        curvature = total / rows + preconditioner.curvature(start.floor)
        preconditioner = preconditioner.stretched(curvature**-0.5)
        if curvature.min() > np.median(curvature) / _EVEN_RATIO:
            break
    return preconditioner
