"""Noisy readings of the log likelihood's gradient, and exact ones of the prior's, in a frame's coordinates."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.inference.common.budget_tracker import Purse
from hushbayes.inference.common.tail import GUESSED_CLIP, HEADROOM, UNCOUNTED, Tail
from hushbayes.inference.common.tuning import COMMON
from hushbayes.inference.gradient.preconditioner import Frame
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression
from hushbayes.privacy.queries import Form, Noisy, Sum

NO_CLIP = 1e50
# Shares of what is left, or of a reading.
_LENGTHS_SHARE = 0.03
_SKETCH_SHARE = 0.06
_SQUARES_SHARE = 0.04
_CURVATURE_SHARE = 0.1
_CURVATURES_CUT = 0.01  # of the rows
_CURVATURE_NOISE = 0.15  # the most that is wanted, over a typical curvature
_MOST_PROBES = 128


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
    if likelihood.family.spread:
        # With the residual's sign, the spread's entry is uncorrelated with the others, as its curvature is.
        roots = jnp.append(roots, jnp.sign(jax.grad(at)(linear, 0.0)) * root(1) / values[-1])
    return slopes * roots


@dataclass(frozen=True)
class RowGradient:
    """A row's gradient. The public values are a position and a frame."""

    model: Model

    def __call__(self, public: tuple[Any, Frame], row: Row) -> dict[str, Any]:
        position, frame = public
        return {"gradient": frame.gradients(_plain_gradient(self.model, position, row))}


@dataclass(frozen=True)
class RowDerivatives:
    """A row's gradient and curvature. The public values are a position, a frame and a clip bound.

    A network's curvature is taken to be its gradient's square.
    """

    model: Model

    def __call__(self, public: tuple[Any, Frame, Any], row: Row) -> dict[str, Any]:
        position, frame, clip = public
        root = gradient = frame.gradients(_plain_gradient(self.model, position, row))
        if isinstance(self.model, Regression):
            root = frame.gradients(_curvature_root(self.model, position, row))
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
    """On the length of a row's gradient, and on that of its curvature's diagonal."""

    clip: float
    curvature: float


class Reading(NamedTuple):
    """Sums over the rows of the clipped gradient, and of the curvature's diagonal."""

    gradient: Noisy
    curvature: Noisy

    @property
    def blur(self) -> float:
        """About the largest noise in the curvature."""
        return 2 * self.curvature.noise_sd


def read(purse: Purse, model: Model, position: Floats, frame: Frame, bounds: Bounds, share: float, why: str) -> Reading:
    queries = [
        Sum("gradient", f"{why}: clipped gradient", bounds.clip, share * (1 - _CURVATURE_SHARE)),
        Sum("curvature", f"{why}: its curvature", bounds.curvature, share * _CURVATURE_SHARE, Form.NON_NEGATIVE),
    ]
    answers = purse.ask(RowDerivatives(model), (position, frame, bounds.clip), queries)
    return Reading(answers["gradient"].vector, answers["curvature"].vector)


def read_squares(purse: Purse, model: Model, position: Floats, frame: Frame, bounds: Bounds) -> Floats:
    """The variance of each entry of the summed gradient, which is the sandwich's filling."""
    bound = max(bounds.curvature, bounds.clip**2 * math.sqrt(3 / model.size))
    query = Sum("squares", "squared entries of the gradient", bound, _SQUARES_SHARE * purse.left, Form.NON_NEGATIVE)
    return purse.ask(RowDerivatives(model), (position, frame, bounds.clip), [query])["squares"].vector.value


def read_correlation(purse: Purse, model: Model, position: Floats, frame: Frame) -> float:
    """A coordinate's squared correlations with all the others, summed, and averaged over the coordinates.

    It is read off a sketch: the curvature without its diagonal, times one vector of signs; and that diagonal's level.
    """
    d = model.size
    signs = _signs(model.size)
    query = Sum("sketch", "how strongly the parameters correlate", d / 2, _SKETCH_SHARE * purse.left)
    sketch = purse.ask(RowDerivatives(model), (position, frame, NO_CLIP), [query])["sketch"].vector
    apart = sketch.value[:-1]
    level = max(sketch.value[-1], sketch.noise_sd) / math.sqrt(d)
    apart = apart - signs * (apart @ signs) / d  # clipping alone leaves a part along the signs
    return max(float(np.mean(apart**2)) - sketch.noise_sd**2, 0) / level**2


def chosen_clip(tail: Tail, d: int, noise_sd: float, clip: float | None) -> float:
    """The best clip, if each entry gets `noise_sd` times it; or the user's, in typical lengths, if that is wider."""
    return max(tail.best_clip(d, noise_sd, UNCOUNTED * COMMON.coherence), (clip or 0) * tail.typical_length)


def choose_bounds(
    purse: Purse,
    model: Model,
    position: Floats,
    frame: Frame,
    rows: float,
    noise_sd: float,
    clip: float | None,
    rng: np.random.Generator,
) -> tuple[Bounds, Tail]:
    """Bounds from noisy histograms, and the tail of the gradients' lengths. See `chosen_clip`."""
    share = _LENGTHS_SHARE * purse.left
    top = HEADROOM * GUESSED_CLIP * math.sqrt(model.size)
    queries = [
        Sum("gradient", "lengths of the gradients, to choose their clip", top, share, Form.LENGTHS),
        Sum("curvature", "sizes of the curvatures, to choose their cap", top, share / 4, Form.LENGTHS),
    ]
    answers = purse.ask(RowDerivatives(model), (position, frame, NO_CLIP), queries)
    tail, sizes = (Tail.of(answers[query.name].vector, top, rows, rng) for query in queries)
    cap = sizes.clip_cutting(_CURVATURES_CUT)
    # A cap that cuts a few rare levels only widens their intervals. Noise would widen them all.
    legible = _CURVATURE_NOISE * rows / purse.noise_sd(purse.square_reach, _CURVATURE_SHARE * purse.left)
    cap = min(cap, max(legible, GUESSED_CLIP * math.sqrt(model.size)))
    return Bounds(chosen_clip(tail, model.size, noise_sd, clip), cap), tail


@jax.jit
def _prior_gradients(model: Model, positions: Any) -> Any:
    return jnp.nan_to_num(jax.vmap(jax.grad(model.log_prior))(positions), posinf=0.0, neginf=0.0)


def prior_gradient(model: Model, position: Floats, frame: Frame) -> Floats:
    return np.asarray(frame.gradients(np.asarray(_prior_gradients(model, position[None]))[0]))


def prior_curvature(model: Model, position: Floats, frame: Frame, variances: Floats) -> Floats:
    """Minus the log prior's second derivatives, by differences over a normal's width, so that a kink counts too."""
    d = model.size
    sds = np.sqrt(variances)
    # Parameters that share a probe have random signs, which cancel.
    count = min(d, _MOST_PROBES)
    probes = (np.arange(d) % count == np.arange(count)[:, None]) * _signs(d)
    offsets = frame.offsets(probes * sds)
    below, above = (np.asarray(_prior_gradients(model, position + side * offsets)) for side in (-1, 1))
    changes = frame.gradients(below - above) / 2
    return np.asarray(np.maximum((probes * changes).sum(axis=0) / sds, 0.0))
