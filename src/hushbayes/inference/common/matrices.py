"""Symmetric matrices that were released with noise. Their `noise_sd` is that of the diagonal."""

import math

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.privacy.queries import Noisy


def noise_radius(matrix: Noisy) -> float:
    """About the largest eigenvalue of the noise."""
    return matrix.noise_sd * math.sqrt(2 * len(matrix.value))


def with_eigenvalues(values: Floats, vectors: Floats) -> Floats:
    """The symmetric matrix, or stack of them, with these eigenvalues and eigenvectors."""
    return np.asarray((vectors * values[..., None, :]) @ np.swapaxes(vectors, -1, -2))


def at_least(matrix: Floats, floor: float) -> Floats:
    """The matrix with no eigenvalue below `floor`."""
    values, vectors = np.linalg.eigh(matrix)
    return with_eigenvalues(np.maximum(values, floor), vectors)


def power(matrix: Floats, exponent: float) -> Floats:
    """A power of a matrix that is positive definite, but for rounding."""
    values, vectors = np.linalg.eigh(matrix)
    return with_eigenvalues(np.maximum(values, max(1e-15 * values[-1], 1e-200)) ** exponent, vectors)


def signal_share(gaps: Floats, noise_sd: float) -> float:
    """James and Stein's estimate of the share of a noisy matrix's squared eigenvalues that is not noise."""
    d = len(gaps)
    return max(0.0, 1 - noise_sd**2 * (d * (d + 1) / 2 - 1) / max(float(gaps @ gaps), 1e-300))


def denoised(gaps: Floats, noise_sd: float, least_share: float = 0.0) -> Floats:
    """Shrink eigenvalues that would be near 0 without the noise. One beyond the noise's radius keeps most of itself."""
    radius = noise_sd * math.sqrt(2 * len(gaps))
    bulk = max(signal_share(gaps, noise_sd), least_share) * np.abs(gaps)
    return np.asarray(np.sign(gaps) * np.maximum(bulk, np.sqrt(np.maximum(gaps**2 - radius**2, 0))))
