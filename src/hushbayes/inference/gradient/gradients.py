"""Noisy gradients of the log likelihood, and exact ones of the prior, in preconditioned coordinates."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.common.tail import GUESSED_CLIP, HEADROOM, UNCOUNTED, Tail
from hushbayes.inference.common.tuning import COMMON
from hushbayes.inference.gradient.preconditioner import Preconditioner
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression
from hushbayes.privacy.queries import Form, Noisy, Sum

NO_CLIP = 1e50
_LENGTHS_SHARE = 0.03  # of what is left, for the histogram of the gradients' lengths
_SKETCH_SHARE = 0.06  # of what is left, for the sketch of the correlations
_SQUARES_SHARE = 0.04  # of what is left, for the gradient's variance
_CURVATURE_SHARE = 0.1  # of each noisy gradient's share, for its curvature
_CURVATURES_CUT = 0.01  # of the rows
_CURVATURE_NOISE = 0.15  # the most that is wanted, over a typical curvature
_MOST_PROBES = 128  # directions along which the prior's curvature is measured
_LENGTHS_OVER_SIZES = 4  # the share for the gradients' histogram, over that for the curvatures'


def _signs(d: int) -> Floats:
    return np.random.default_rng(0).choice(np.array([-1.0, 1.0]), d)


def _plain_gradient(model: Model, position: Any, row: Row) -> Any:
    gradient = model.gradient if isinstance(model, Regression) else jax.grad(model.log_likelihood)
    return gradient(position, row)


def _curvature_root(model: Regression, position: Any, row: Row) -> Any:
    """A vector r for which r rᵀ has the mean of the row's curvature."""
    likelihood = model.likelihood
    values, slopes = jax.jvp(lambda free: model.constrain(jnp, free)[0], (position,), (jnp.ones_like(position),))
    linear = likelihood.design.linear_predictor(values[: model.slopes], row)

    def at(eta: Any, log_ratio: Any) -> Any:
        third = likelihood.third(values[-1] * jnp.exp(log_ratio), row)
        return likelihood.family.log_likelihood(likelihood.outcome(row), eta, third)

    def root(argument: int) -> Any:
        return jnp.sqrt(jnp.maximum(-jax.grad(jax.grad(at, argument), argument)(linear, 0.0), 0.0))

    roots = root(0) * likelihood.design.predictors(row)
    if likelihood.family.dispersion:
        # With the residual's sign, the dispersion's entry is uncorrelated with the others, as its curvature is.
        roots = jnp.append(roots, jnp.sign(jax.grad(at)(linear, 0.0)) * root(1) / values[-1])
    return slopes * roots


@dataclass(frozen=True)
class RowGradient:
    """A row's gradient. The public values are a position and a preconditioner."""

    model: Model

    def __call__(self, public: tuple[Any, Preconditioner], row: Row) -> dict[str, Any]:
        position, preconditioner = public
        return {"gradient": preconditioner.gradients(_plain_gradient(self.model, position, row))}


@dataclass(frozen=True)
class RowDerivatives:
    """A row's gradient and curvature. The public values are a position, a preconditioner and a clip bound.

    A network's curvature is taken to be its gradient's square.
    """

    model: Model

    def __call__(self, public: tuple[Any, Preconditioner, Any], row: Row) -> dict[str, Any]:
        position, preconditioner, clip = public
        root = gradient = preconditioner.gradients(_plain_gradient(self.model, position, row))
        if isinstance(self.model, Regression):
            root = preconditioner.gradients(_curvature_root(self.model, position, row))
        kept = jnp.minimum(1.0, clip**2 / jnp.sum(gradient**2))
        signs = _signs(len(root))
        along = root @ signs
        return {
            "gradient": gradient,
            "squares": kept * gradient**2,
            "root": root,
            "curvature": kept * root**2,
            "sketch": jnp.append(root * (along - root * signs), along**2 / math.sqrt(len(signs))),
        }


class Bounds(NamedTuple):
    """The bounds on the length of a row's gradient, and on that of its curvature's diagonal."""

    clip: float
    curvature: float


class NoisyGradient(NamedTuple):
    """Sums over the rows of the clipped gradient, and of the curvature's diagonal."""

    gradient: Noisy
    curvature: Noisy

    @property
    def noise_level(self) -> float:
        """About the largest noise in the curvature."""
        return 2 * self.curvature.noise_sd


def read(
    tracker: BudgetTracker,
    model: Model,
    position: Floats,
    preconditioner: Preconditioner,
    bounds: Bounds,
    share: float,
    why: str,
) -> NoisyGradient:
    """Release the clipped gradient and the curvature's diagonal. `why` opens their lines in the receipt."""
    queries = [
        Sum("gradient", f"{why}: clipped gradient", bounds.clip, share * (1 - _CURVATURE_SHARE)),
        Sum("curvature", f"{why}: its curvature", bounds.curvature, share * _CURVATURE_SHARE, Form.NON_NEGATIVE),
    ]
    answers = tracker.ask(RowDerivatives(model), (position, preconditioner, bounds.clip), queries)
    return NoisyGradient(answers["gradient"].vector, answers["curvature"].vector)


def read_squares(
    tracker: BudgetTracker, model: Model, position: Floats, preconditioner: Preconditioner, bounds: Bounds
) -> Floats:
    """Release the variance of each entry of the summed gradient, for the sandwich variance."""
    bound = max(bounds.curvature, bounds.clip**2 * math.sqrt(3 / model.size))
    query = Sum("squares", "squared entries of the gradient", bound, _SQUARES_SHARE * tracker.left, Form.NON_NEGATIVE)
    return tracker.ask(RowDerivatives(model), (position, preconditioner, bounds.clip), [query])["squares"].vector.value


def read_correlation(tracker: BudgetTracker, model: Model, position: Floats, preconditioner: Preconditioner) -> float:
    """A coordinate's squared correlations with all the others, summed, and averaged over the coordinates.

    It is read off a sketch: the curvature without its diagonal, times one vector of signs; and that diagonal's level.
    """
    d = model.size
    signs = _signs(model.size)
    query = Sum("sketch", "how strongly the parameters correlate", d / 2, _SKETCH_SHARE * tracker.left)
    sketch = tracker.ask(RowDerivatives(model), (position, preconditioner, NO_CLIP), [query])["sketch"].vector
    apart = sketch.value[:-1]
    level = max(sketch.value[-1], sketch.noise_sd) / math.sqrt(d)
    apart = apart - signs * (apart @ signs) / d  # clipping alone leaves a part along the signs
    return max(float(np.mean(apart**2)) - sketch.noise_sd**2, 0) / level**2


def chosen_clip(tail: Tail, d: int, noise_sd: float, clip: float | None) -> float:
    """The best clip, if each entry gets `noise_sd` times it; or the user's, in typical lengths, if that is wider."""
    return max(tail.best_clip(d, noise_sd, UNCOUNTED * COMMON.coherence), (clip or 0) * tail.typical_length)


def choose_bounds(
    tracker: BudgetTracker,
    model: Model,
    position: Floats,
    preconditioner: Preconditioner,
    rows: float,
    noise_sd: float,
    clip: float | None,
    rng: np.random.Generator,
) -> tuple[Bounds, Tail]:
    """Bounds from noisy histograms, and the tail of the gradients' lengths. See `chosen_clip`."""
    share = _LENGTHS_SHARE * tracker.left
    top = HEADROOM * GUESSED_CLIP * math.sqrt(model.size)
    queries = [
        Sum("gradient", "lengths of the gradients, to choose their clip", top, share, Form.LENGTHS),
        Sum(
            "curvature", "sizes of the curvatures, to choose their cap", top, share / _LENGTHS_OVER_SIZES, Form.LENGTHS
        ),
    ]
    answers = tracker.ask(RowDerivatives(model), (position, preconditioner, NO_CLIP), queries)
    tail, sizes = (Tail.of(answers[query.name].vector, top, rows, rng) for query in queries)
    cap = sizes.clip_cutting(_CURVATURES_CUT)
    # A cap that cuts a few rare levels only widens their intervals. Noise would widen them all.
    affordable = _CURVATURE_NOISE * rows / tracker.noise_sd(tracker.square_sensitivity, _CURVATURE_SHARE * tracker.left)
    cap = min(cap, max(affordable, GUESSED_CLIP * math.sqrt(model.size)))
    return Bounds(chosen_clip(tail, model.size, noise_sd, clip), cap), tail


@jax.jit
def _prior_gradients(model: Model, positions: Any) -> Any:
    return jnp.nan_to_num(jax.vmap(jax.grad(model.log_prior))(positions), posinf=0.0, neginf=0.0)


def prior_gradient(model: Model, position: Floats, preconditioner: Preconditioner) -> Floats:
    return np.asarray(preconditioner.gradients(np.asarray(_prior_gradients(model, position[None]))[0]))


def prior_curvature(model: Model, position: Floats, preconditioner: Preconditioner, variances: Floats) -> Floats:
    """Minus the log prior's second derivatives, by differences over a normal's width, so that a kink counts too."""
    d = model.size
    sds = np.sqrt(variances)
    # Parameters that share a probe have random signs, which cancel.
    count = min(d, _MOST_PROBES)
    probes = (np.arange(d) % count == np.arange(count)[:, None]) * _signs(d)
    offsets = preconditioner.offsets(probes * sds)
    below, above = (np.asarray(_prior_gradients(model, position + side * offsets)) for side in (-1, 1))
    changes = preconditioner.gradients(below - above) / 2
    return np.asarray(np.maximum((probes * changes).sum(axis=0) / sds, 0.0))
