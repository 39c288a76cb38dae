"""The posterior without privacy, by Laplace's approximation: a normal at the mode, whose precision is the information.

With varying intercepts the joint mode lies at a deviation of 0, so each deviation is integrated out in turn.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.evaluate.batches import Columns, batches
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression

DRAWS = 4_096
_MIXED = 64  # values of the groups' deviations, each with its own normal
_MOST_STEPS = 200  # of Newton's method
_TOLERANCE = 0.05  # the length of a step, in posterior standard deviations, at which the mode is found
_SCALE_GRID = np.arange(-9, 5, 0.5)  # around the prior's centre, for a group's unconstrained standard deviation
_FINE_POINTS = 4_000  # at which the density on that grid is interpolated


class _Local(NamedTuple):
    """A log density near a point."""

    value: Any
    gradient: Any
    information: Any

    def plus(self, other: "_Local") -> "_Local":
        return _Local(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


def _local(log_density: Callable[[Any], Any], theta: Any) -> _Local:
    def slope(theta: Any) -> Any:
        value, gradient = jax.value_and_grad(log_density)(theta)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(theta)
    return _Local(value, gradient, -hessian)


@partial(jax.jit, static_argnums=0)
def _of_batch(model: Model, theta: Any, batch: Columns, real: Any) -> _Local:
    return _local(lambda theta: jnp.sum(jax.vmap(partial(model.log_likelihood, theta))(batch), where=real), theta)


@partial(jax.jit, static_argnums=0)
def _of_prior(model: Model, theta: Any) -> _Local:
    return _local(model.log_prior, theta)


def _root(information: Floats) -> Floats:
    """A square root of the inverse. Away from the mode a curvature may be negative, and counts by its size."""
    scales = 1 / np.sqrt(np.maximum(np.abs(np.diag(information)), 1e-300))
    values, vectors = np.linalg.eigh(information * scales * scales[:, None])
    return np.asarray(scales[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-14)))


class _Posterior:
    def __init__(self, model: Model, columns: Columns, weight: float) -> None:
        self._model = model
        self._weight = weight
        self._batches = jax.device_put(list(batches(columns)))
        self.scales = [model.slopes + i for i in range(len(model.groups))] if isinstance(model, Regression) else []
        self.free = np.setdiff1d(np.arange(model.size), self.scales)

    def likelihood(self, theta: Floats) -> _Local:
        parts = [_of_batch(self._model, theta, *batch) for batch in self._batches]
        return _Local(*(self._weight * np.sum(part, axis=0) for part in zip(*parts, strict=True)))

    def given(self, likelihood: _Local, theta: Floats) -> tuple[float, Floats, Floats]:
        """With the deviations as in `theta`: the log density there, Newton's step in `root`'s units, and `root`."""
        value, gradient, information = likelihood.plus(_Local(*map(np.asarray, _of_prior(self._model, theta))))
        if not (np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(information).all()):
            return -np.inf, np.zeros(len(self.free)), np.zeros((len(theta), len(self.free)))
        root = np.zeros((len(theta), len(self.free)))
        root[self.free] = _root(information[np.ix_(self.free, self.free)])
        return float(value), root.T @ gradient, root

    def mode(self, theta: Floats) -> tuple[Floats, _Local]:
        likelihood = self.likelihood(theta)
        damping = 1.0
        value, step, root = self.given(likelihood, theta)
        for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
            # The last step is left to `draws`. A prior with a kink, such as laplace, ends with the damping instead.
            if damping * np.linalg.norm(step) < _TOLERANCE:
                return theta, likelihood
            tried = self.likelihood(trial := theta + damping * root @ step)
            if (at_trial := self.given(tried, trial))[0] >= value:
                theta = trial
                likelihood = tried
                value, step, root = at_trial
                damping = min(1.0, 2 * damping)
            else:
                damping /= 4
        raise HushbayesError("The fit without privacy, which the results are measured against, found no mode.")

    def scale_quantiles(self, likelihood: _Local, theta: Floats, scale: int, levels: Floats) -> Floats:
        """Quantiles of one group's unconstrained standard deviation, with the coefficients integrated out."""
        grid = self._model.prior_centre()[scale] + _SCALE_GRID
        logs = []
        for point in grid:
            value, step, root = self.given(likelihood, np.where(np.arange(len(theta)) == scale, point, theta))
            logs.append(value + step @ step / 2 + np.linalg.slogdet(root[self.free])[1])
        fine = np.linspace(grid[0], grid[-1], _FINE_POINTS)
        # A prior's far tail would otherwise make the spline ring.
        density = CubicSpline(grid, np.maximum(logs, max(logs) - 1e4))(fine)
        mass = np.cumsum(np.exp(density - density.max()))
        return np.interp(levels, mass / mass[-1], fine)

    def draws(self, theta: Floats, rng: np.random.Generator) -> Floats:
        theta, likelihood = self.mode(theta)
        if self.scales:
            for scale in self.scales:
                theta[scale] = self.scale_quantiles(likelihood, theta, scale, np.array([0.5]))[0]
            theta, likelihood = self.mode(theta)
        centres = np.tile(theta, (_MIXED if self.scales else 1, 1))
        for scale in self.scales:
            levels = rng.permutation((np.arange(_MIXED) + 0.5) / _MIXED)
            centres[:, scale] = self.scale_quantiles(likelihood, theta, scale, levels)
        scores = _even_scores(len(self.free), rng).reshape(len(centres), -1, len(self.free))
        normals = (self.given(likelihood, centre) for centre in centres)
        parts = zip(centres, scores, normals, strict=True)
        return np.concatenate([centre + (step + normal) @ root.T for centre, normal, (_, step, root) in parts])


def _even_scores(size: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Standard normal points spread more evenly than random ones, so that their quantiles are all but exact."""
    from scipy.stats import qmc  # slow to import

    return np.asarray(ndtri(qmc.Sobol(size, seed=rng).random(DRAWS) + 2.0**-31))


def without_privacy(
    model: Model, columns: Columns, start: Floats | None, rng: np.random.Generator, weight: float = 1.0
) -> dict[str, Floats]:
    """Draws of each parameter, as if each row stood `weight` times."""
    with jax.enable_x64(True):
        theta = np.array(model.prior_centre() if start is None else start, float)
        thetas = _Posterior(model, columns, weight).draws(theta, rng)
        return {name: np.asarray(values) for name, values in model.values(thetas).items()}
