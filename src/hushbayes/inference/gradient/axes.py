"""Turning a diagonal frame to the principal axes of the correlations that stand out from the noise.

A whole curvature matrix is too noisy to invert long before it is too noisy to search. Along axes that are fixed
beforehand, the curvature is a diagonal, whose noise is √d times smaller. So the matrix only chooses the axes, and later
readings measure along them, also where two columns nearly cancel.
"""

import math

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import Purse
from hushbayes.inference.common.tail import GUESSED_CLIP
from hushbayes.inference.gradient.gradients import NO_CLIP, RowDerivatives, prior_curvature
from hushbayes.inference.gradient.preconditioner import Frame
from hushbayes.inference.gradient.start import Start
from hushbayes.models.model import Model
from hushbayes.privacy.queries import Form, Noisy, Sum

_MOST_SHARE = 0.2
_WANTED_NOISE = 0.03  # in each correlation; no more is bought
_LEAST_VALUE = 0.25  # an eigenvalue is not believed below this share of the mean, until it has been measured


def correlation_noise(d: int, rows: float, mu: float, square_reach: float, share: float = _MOST_SHARE) -> float:
    """About the noise in each correlation that `share` buys."""
    return 0.85 * square_reach * d / (rows * mu * math.sqrt(share))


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


def turned(purse: Purse, model: Model, position: Floats, frame: Frame, rows: float) -> Frame:
    """The frame with new axes in place of those that are correlated, and roughly scaled."""
    d = model.size
    noise = correlation_noise(d, rows, purse.mu, purse.square_reach, 1.0)
    share = min(max((noise / _WANTED_NOISE) ** 2, 0.01), _MOST_SHARE)
    query = Sum("root", "which parameters correlate", math.sqrt(d / 2), share, Form.SQUARE)
    matrix = _visible(purse.ask(RowDerivatives(model), (position, frame, NO_CLIP), [query])["root"].square)
    involved = np.flatnonzero(np.count_nonzero(matrix, axis=1) > 1)
    if not len(involved):
        return frame
    values, vectors = np.linalg.eigh(matrix[np.ix_(involved, involved)])
    level = max(float(np.diag(matrix).mean()), rows / 100)
    return frame.turned(involved, vectors / np.sqrt(np.maximum(values / level, _LEAST_VALUE)))


def rescaled(purse: Purse, model: Model, begun: Start, rows: float) -> Frame:
    """The frame, scaled to the curvature along each axis. Each reading can show one that is ten times less."""
    position = begun.position
    frame = begun.frame
    bound = GUESSED_CLIP * math.sqrt(model.size)
    width = np.full(model.size, 1 / rows)
    share = purse.share_for(purse.square_reach * bound, rows / 25, 0.001, 0.02)
    query = Sum("curvature", "curvature along each axis", bound, share, Form.NON_NEGATIVE)
    for _ in range(3):
        noisy = purse.ask(RowDerivatives(model), (position, frame, bound), [query])["curvature"].vector
        seen = np.maximum(noisy.value, 2 * noisy.noise_sd) + prior_curvature(begun.model, position, frame, width)
        curvature = seen / rows + frame.curvature(begun.floor)
        frame = frame.stretched(curvature**-0.5)
        if curvature.min() > np.median(curvature) / 3:
            break
    return frame
