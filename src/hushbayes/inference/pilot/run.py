"""The charged pilot: where the chains start, the shape of their proposals, and how far rows are clipped."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import betaincc

from hushbayes.base.arrays import Floats, Row
from hushbayes.base.progress import Progress
from hushbayes.inference.common.budget_tracker import ALMOST_ALL, BudgetTracker
from hushbayes.inference.common.matrices import at_least, noise_radius, power, with_eigenvalues
from hushbayes.inference.common.tail import GUESSED_CLIP, HEADROOM, UNCOUNTED, Tail, coherence_in
from hushbayes.inference.common.tuning import COMMON
from hushbayes.inference.score.dispersion import likelihood_weight
from hushbayes.inference.score.equation import Equation
from hushbayes.inference.score.method import Scored, equation_of, solve
from hushbayes.inference.score.regression import RegressionEquation
from hushbayes.models.families import Family
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression
from hushbayes.privacy.queries import Form, Sum
from hushbayes.privacy.session import Oracle

_SCORE_PART = 0.82  # of the pilot's budget; the rest is for the histogram of lengths
_FEWEST_DRAWS = 2_000  # from the pilot's posterior
_DRAWS_A_PARAMETER = 20  # from it, where that is more
_TYPICAL_ROWS = 4_096  # outcomes drawn, to find the dispersion's information
_WIDEST = 2.0  # the variance of the untempered target, or the sandwich's, over that of the pilot's own posterior
_RESOLUTION = 1e-13  # the least deviation of a parameter, over its size
_LEAST_BOUND = 1.5  # on a row's log ratio, in its own deviations
_GRADIENTS_CUT = 0.004  # of the rows; cutting them only lowers acceptance
_BOUND_MULTIPLES = 2 ** np.arange(0, 10, 1 / 8)  # of the least bound, among which the best is chosen


@dataclass(frozen=True)
class _Lengths:
    model: Model

    def __call__(self, public: Any, row: Row) -> dict[str, Any]:
        start, shape = public
        return {"lengths": jax.grad(self.model.log_likelihood)(start, row) @ shape}


@dataclass(frozen=True)
class Pilot:
    """A normal approximation of the target, and the tail of the rows' gradients.

    The target is about `start + shape @ z`, for standard normal z. All the other fields are in terms of z.
    """

    model: Model  # with its default priors scaled
    rows: float
    start: Floats
    shape: Floats
    covariance: Floats  # of the pilot's own posterior, which holds the sampling error and the noise
    sandwich: Floats  # the sampling error alone
    score_cov: Floats  # the variance of the summed gradient
    flattest: Floats  # the least curvature that the noise leaves plausible; the likeliest is the identity
    dispersion_axis: Floats  # a unit vector along a regression's dispersion, or zero
    tail: Tail  # of the lengths of the rows' gradients, which are tempered as the target is
    least_clip: float  # the pilot's own, which spares rows that are too rare for a histogram

    def offsets(self, thetas: Floats) -> Floats:
        return np.asarray((thetas - self.start) @ np.linalg.inv(self.shape).T)

    def ratio_excess(self, bounds: Any) -> Floats:
        """The total length that the gradients lose, if the log ratio of a unit step is clipped at each bound.

        In a uniformly random direction, a gradient loses the chance that the bound is passed in d + 2 dimensions.
        """
        lengths = self.tail.lengths
        cosines = np.minimum(np.asarray(bounds)[..., None, None] / lengths, 1.0)
        lost = betaincc(0.5, (len(self.start) + 1) / 2, cosines**2)
        return UNCOUNTED * self.tail.quantile(lengths * lost, COMMON.tail_quantile)

    def ratio_bound(self, effective_draws: Callable[[Floats], Floats]) -> float:
        """The bound on a unit step's log ratio with the least error: Monte Carlo's, and clipping's bias."""
        d = len(self.start)
        typical = math.sqrt(np.trace(self.score_cov) / (d * self.rows))
        least = max(_LEAST_BOUND * typical, self.least_clip / math.sqrt(d))
        bounds = least * _BOUND_MULTIPLES
        biases = coherence_in(d, COMMON.coherence) * self.ratio_excess(bounds)
        errors = d / effective_draws(bounds) + biases**2
        return float(bounds[np.argmin(errors)])

    def gradient_bound(self) -> float:
        return self.tail.clip_cutting(_GRADIENTS_CUT)


class _Sums(NamedTuple):
    """Sums over the rows, for the log likelihood."""

    curvature: Floats
    flattest: Floats  # the least curvature that the noise leaves plausible
    score_cov: Floats
    dispersion_axis: Floats  # the gradient of the spread


@jax.jit
def _prior_curvature(model: Model, theta: Any) -> Any:
    return -jax.hessian(model.log_prior)(theta)


@partial(jax.jit, static_argnums=0)
def _dispersion_scores(family: Family, outcomes: Any, eta: Any, dispersion: Any) -> Any:
    return jax.vmap(jax.grad(family.log_likelihood, 2), (0, None, None))(outcomes, eta, dispersion)


def _dispersion_information(equation: RegressionEquation, start: Floats, rng: np.random.Generator) -> float:
    """What the model expects a typical row to tell of the dispersion."""
    family = equation.model.likelihood.family
    eta = equation.overview.eta
    dispersion = float(equation.model.constrain(np, start)[0][-1])
    outcomes = family.draw(rng, np.full(_TYPICAL_ROWS, eta), dispersion)
    return float(np.nan_to_num(np.mean(np.square(_dispersion_scores(family, outcomes, eta, dispersion)))))


def _sums(equation: Equation, scored: Scored, start: Floats, root: Floats, rng: np.random.Generator) -> _Sums:
    """What the pilot released of them, in the coordinates z for which the parameters are `start + root @ z`."""
    evidence = scored.evidence
    model = scored.model
    if isinstance(model, Regression):
        slopes = np.exp([prior.log_slope(np, free) for prior, free in zip(model.priors, start, strict=True)])
        root = slopes[:, None] * root
    whitened = np.linalg.solve(evidence.whitener, root[: len(evidence.position)])
    weight = likelihood_weight(equation.dispersion)
    lowered = evidence.jacobian.value - noise_radius(evidence.jacobian) * np.eye(len(whitened))
    dispersion_axis = np.zeros(len(start))
    if isinstance(equation, RegressionEquation) and equation.dispersion:
        dispersion_axis = root[-1] * math.sqrt(scored.people * _dispersion_information(equation, start, rng))
    dispersion = np.outer(dispersion_axis, dispersion_axis)
    return _Sums(
        whitened.T @ at_least(evidence.jacobian.value, 0.0) @ whitened / weight + dispersion,
        whitened.T @ at_least(lowered, 0.0) @ whitened / weight + dispersion,
        whitened.T @ evidence.sampling @ whitened / weight**2 + dispersion,
        dispersion_axis,
    )


def _covariance_root(thetas: Floats, start: Floats) -> Floats:
    """A square root of the draws' covariance, by QR, since rounding would ruin that of a year and its square."""
    least = np.diag(_RESOLUTION * np.abs(start) + 1e-150)
    return np.linalg.qr(np.vstack([(thetas - start) / math.sqrt(len(thetas)), least]))[1].T


def _needed_clip(equation: Equation, scored: Scored) -> float:
    """The pilot's clip, less any room that it took only because its noise was negligible."""
    clips = scored.tail.clips
    ample = clips[np.count_nonzero(scored.tail.excess(clips[:-1]))]
    return float(min(scored.measured.clip, max(ample, equation.rare_scores(scored.evidence.whitener).length)))


def _tail(
    model: Model, tracker: BudgetTracker, public: Any, guess: float, rows: float, rng: np.random.Generator
) -> Tail:
    """Spend what is left on a histogram of the lengths of the rows' gradients. `guess` is a guess at their clip."""
    query = Sum(
        "lengths", "pilot: lengths of the scores, to choose their clip", HEADROOM * guess, ALMOST_ALL, Form.LENGTHS
    )
    return Tail.of(tracker.ask(_Lengths(model), public, [query])["lengths"].vector, query.bound, rows, rng)


def run_pilot(
    model: Model,
    oracle: Oracle,
    portion: float,
    tempering: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Pilot:
    """Run `score` on `portion` of the plan's Gaussians, for a likelihood raised to the power `tempering`."""

    def report(doing: str, fraction: float) -> None:
        progress("Pilot", fraction)

    tracker = BudgetTracker(oracle, _SCORE_PART * portion, report)
    rows = tracker.count_people()
    d = model.size
    equation = equation_of(model, tracker, rows, rng)
    scored = solve(equation, tracker, rows, rng, max(_FEWEST_DRAWS, _DRAWS_A_PARAMETER * d))
    start = np.median(scored.thetas, axis=0)
    root = _covariance_root(scored.thetas, start)

    sums = _sums(equation, scored, start, root, rng)
    prior = at_least(root.T @ np.nan_to_num(_prior_curvature(scored.model, start)) @ root, 0.0)
    precision = at_least(tempering * sums.curvature + prior, tempering / _WIDEST)
    narrowing = power(precision, -0.5)
    widening = power(precision, 0.5)
    shape = root @ narrowing
    score_cov = tempering**2 * narrowing @ sums.score_cov @ narrowing
    dispersion_axis = narrowing @ sums.dispersion_axis

    typical = max(math.sqrt(np.trace(score_cov) / rows), 1e-50)
    # `score` may stop early. What it leaves goes to the histogram.
    spent = _SCORE_PART * portion * (1 - tracker.left)
    tracker = BudgetTracker(oracle, (portion - spent) / (1 - spent), report)
    tail = _tail(model, tracker, (start, tempering * shape), GUESSED_CLIP * typical, rows, rng)
    least_clip = typical * _needed_clip(equation, scored) / math.sqrt(np.trace(scored.evidence.sampling) / rows)

    # The chains' wider clip lets in rows that the pilot cut, and with them their sampling error.
    score_cov += tail.squares_cut(least_clip, 0.5) / d * np.eye(d)
    bread = power(at_least(sums.curvature + prior, 1 / _WIDEST), -1)
    variances, axes = np.linalg.eigh(bread @ (widening @ score_cov @ widening / tempering**2 + prior) @ bread)
    sandwich = widening @ with_eigenvalues(np.minimum(variances, _WIDEST), axes) @ widening
    return Pilot(
        scored.model,
        rows,
        start,
        shape,
        covariance=precision,
        sandwich=sandwich,
        score_cov=score_cov,
        flattest=narrowing @ (tempering * sums.flattest + prior) @ narrowing,
        dispersion_axis=dispersion_axis / (np.linalg.norm(dispersion_axis) or 1.0),
        tail=tail,
        least_clip=least_clip,
    )
