"""Coordinates in which a row's gradient has about unit variance, and the matrices that live in them.

A matrix is held whole, or as a vector if it is diagonal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hushbayes.base.arrays import Floats

_RANK_STEP = 32  # ranks are padded to a multiple of this, since each is compiled anew


def spectral(matrix: Floats, function: Callable[[Floats], Any]) -> Floats:
    """The matrix with `function` applied to its eigenvalues."""
    if matrix.ndim == 1:
        return np.asarray(function(matrix))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.asarray(vectors * function(values) @ vectors.T)


def times(vectors: Floats, matrix: Floats) -> Floats:
    """Each vector along the last axis times the matrix. Two matrices of one kind can be multiplied too."""
    return vectors * matrix if matrix.ndim == 1 else vectors @ matrix


def identity(like: Floats) -> Floats:
    return np.ones(len(like)) if like.ndim == 1 else np.eye(len(like))


class Preconditioner(NamedTuple):
    """The map W = (I + left @ right) @ scales, from whitened offsets to the parameters'.

    Diagonal `scales` and a thin `left` make a row's cost linear in the number of parameters.
    """

    left: Floats
    right: Floats
    scales: Floats

    @classmethod
    def of(cls, whitener: Floats, scales: Floats) -> "Preconditioner":
        """Factor a matrix. Dividing its columns by `scales` should leave the identity plus a low rank."""
        d = len(whitener)
        # Balanced first, so that the rank does not depend on the parameters' units.
        left, values, right = np.linalg.svd(whitener / scales[:, None] - np.eye(d))
        rank = np.count_nonzero(values > 1e-9 * max(values[0], 1))
        return cls(scales[:, None] * left[:, :rank] * values[:rank], right[:rank] / scales, scales)

    @classmethod
    def plain(cls, scales: Floats) -> "Preconditioner":
        return cls(np.zeros((len(scales), 0)), np.zeros((0, len(scales))), scales)

    def offsets(self, whitened: Floats) -> Floats:
        scaled = times(whitened, self.scales.T)
        return np.asarray(scaled + scaled @ self.right.T @ self.left.T)

    def gradients(self, plain: Any) -> Any:
        """Gradients along the last axis, whitened. They may be NumPy's or JAX's."""
        return times(plain + plain @ self.left @ self.right if len(self.right) else plain, self.scales)

    def curvature(self, root: Floats) -> Floats:
        """The diagonal of `root.T @ root`, a curvature in the parameters, once it is whitened."""
        return np.asarray(np.sum(self.gradients(root) ** 2, axis=0))

    def stretched(self, matrix: Floats) -> "Preconditioner":
        return self._replace(scales=times(self.scales, matrix))

    def turned(self, which: Any, axes: Floats) -> "Preconditioner":
        """A diagonal preconditioner whose coordinates `which` give way to the columns of `axes`."""
        d = len(self.scales)
        their_scales = self.scales[which]
        rank = len(self.right) + len(which)
        spare = -rank % _RANK_STEP
        if rank + spare >= d:
            whole = self.offsets(np.eye(d)).T
            whole[:, which] = whole[:, which] @ axes
            return Preconditioner(whole / self.scales - np.eye(d), np.eye(d), self.scales)
        right = np.eye(d)[which]
        left = self.offsets((axes.T - np.eye(len(which))) @ right).T / their_scales
        zeros = np.zeros((spare, d))
        return Preconditioner(np.hstack([self.left, left, zeros.T]), np.vstack([self.right, right, zeros]), self.scales)
