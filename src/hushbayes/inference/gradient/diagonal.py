"""A guide that is diagonal in its frame, fitted by noisy ascent on the ELBO (Jälkö, Dikmen and Honkela 2017)."""

import math
from dataclasses import dataclass

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import ALMOST_ALL, Purse
from hushbayes.inference.common.cautions import Caution, clipping_warning, noise_warning, swamped_warning
from hushbayes.inference.common.tail import UNCOUNTED, clipping_bias
from hushbayes.inference.gradient.aligned import Posterior, Trace, noise_aware
from hushbayes.inference.gradient.gradients import (
    Bounds,
    choose_bounds,
    prior_curvature,
    prior_gradient,
    read,
    read_correlation,
    read_squares,
)
from hushbayes.inference.gradient.start import Start
from hushbayes.inference.gradient.warmup import Stepper, Summit, climb
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression

_CLIMB_SHARE = 0.2
_SETTLING_SHARE = 0.08
_AVERAGED_PART = 0.8  # about what goes to the averaged gradients, of what is left when their clip is chosen
_BROAD_PRIOR = 10.0  # times the prior's rough deviations: a prior with no curvature here still has a width
_UPDATE_EVERY = 4  # steps, for the guide's scale
_MOST_STRETCH = 0.5
_SPREAD_ENTRY = 1.5  # in a gradient that is cut, over a typical entry
# The shares of a variance from which each cause is told of.
_SWAMPED = 0.25
_NOISY = 0.75
_CLIPPED = 0.3


@dataclass(frozen=True)
class _Pace:
    """A smaller gain keeps noisy iterates where the gradient is linear; too small a one would not arrive."""

    reach: float  # how far the noise may move the iterates, in whitened units
    least_time: float  # the gain times the steps
    tolerance: float  # the movement that is left by design, in deviations


_TURNED_PACE = _Pace(0.05, 2.0, 1.5)
_PLAIN_PACE = _Pace(0.15, 4.0, 1.0)
_LARGEST_GAIN = 0.7


@dataclass(frozen=True)
class Fitted:
    thetas: Floats
    clip: float  # in typical lengths
    cut: float  # the share of the rows
    shares: dict[str, Floats]  # of each parameter's variance, by cause
    warnings: list[str]


class _Guide:
    """A normal in the summit's frame. Its precision is the sum of the likelihood's curvature and the prior's."""

    def __init__(self, model: Model, summit: Summit, bounds: Bounds, rows: float, rng: np.random.Generator) -> None:
        self._model = model
        self._summit = summit
        self._bounds = bounds
        self._rows = rows
        self._rng = rng
        self.mean = np.zeros(model.size)
        self.precision = np.full(model.size, rows)

    def position(self, whitened: Floats) -> Floats:
        return self._summit.position + self._summit.frame.offsets(whitened)

    def prior(self) -> Floats:
        return prior_curvature(
            self._summit.start.model, self.position(self.mean), self._summit.frame, 1 / self.precision
        )

    def ascend(self, purse: Purse, stepper: Stepper, steps: int, share: float, widening: float, most: float) -> Trace:
        """Each step estimates the ELBO's gradient at one draw and at its mirror image."""
        model = self._model
        frame = self._summit.frame
        rows = self._rows
        trace = Trace()
        for step in range(1, steps + 1):
            draw = widening * self._rng.standard_normal(model.size) / np.sqrt(self.precision)
            ends = self.position(self.mean + draw), self.position(self.mean - draw)
            above, below = (read(purse, model, end, frame, self._bounds, share / (2 * steps), "ELBO") for end in ends)
            pull = np.mean([prior_gradient(self._summit.start.model, end, frame) for end in ends], axis=0)
            trace.add(self.mean, draw, above, below, pull)
            if step % _UPDATE_EVERY == 0:
                # The floor keeps steps and draws short in directions where the curvature may be all noise.
                self.precision = np.maximum(trace.curvature()[0] + self.prior(), min(trace.reading.blur, rows))
            gradient = trace.gradients[-1] + pull
            noise_sd = trace.weights[-1] ** -0.5
            self.mean = self.mean + stepper.step(gradient / rows, noise_sd / rows, self.precision / rows, most)
        return trace


def _bias(model: Model, excess: float) -> Floats:
    """A deviation for the bias that clipping gives each entry of the summed gradient."""
    bias = np.full(model.size, clipping_bias(model.size, excess) / math.sqrt(model.size))
    if isinstance(model, Regression) and model.likelihood.family.spread:
        # Of a spread's score, clipping cuts off one side only.
        bias[-1] = excess * min(_SPREAD_ENTRY / math.sqrt(model.size), 1.0)
    return bias


def _stretch(model: Model, found: Posterior, cut: float) -> float:
    """A deviation for the factor by which all effects may be off together.

    Under a curved link, noise in many coefficients blurs the linear predictor, and clipping cuts the rows that fit
    worst. Both inflate every effect, by about this much in simulations, which matters for one that is strong.
    """
    if not isinstance(model, Regression) or model.likelihood.family.link.is_linear:
        return 0.0
    blur = float(np.median(found.variances * (1 - found.causes["sampling"]))) * model.size
    return min(2 * (blur + cut), _MOST_STRETCH)


def _unsettled(trace: Trace, found: Posterior) -> float:
    """How far the averaged iterates still move, or lie from where the gradients point, in posterior deviations."""
    half = len(trace.means) // 2
    drift = trace.mean(trace.means, slice(half, None)) - trace.mean(trace.means, slice(half))
    # Noise alone moves the two halves up to two deviations apart.
    return max(math.sqrt(np.mean(gap**2 / found.variances)) for gap in (drift / 3, found.correction))


def _warnings(names: tuple[str, ...], shares: dict[str, Floats], unsettled: float) -> list[str]:
    warnings = []
    if unsettled > 1:
        warnings.append(
            Caution(
                "vi had not converged when its steps ran out",
                ", so all the intervals have been widened, by a factor of "
                f"{unsettled:.1f}. Use more steps, or the method score.",
            )
        )
    if (swamped := shares["curvature"] > _SWAMPED).any():
        warnings.append(swamped_warning(names, swamped))
    if (noisy := shares["privacy noise"] > _NOISY).any():
        warnings.append(noise_warning(names, noisy, shares["privacy noise"]))
    if (clipped := shares["clipping"] > _CLIPPED).any():
        warnings.append(clipping_warning(names, clipped))
    return warnings


def fit_diagonal(
    model: Model,
    purse: Purse,
    rows: float,
    begun: Start,
    rng: np.random.Generator,
    *,
    turn: bool,
    steps: int,
    draws: int,
    clip: float | None,
) -> Fitted:
    d = model.size
    pace = _TURNED_PACE if turn else _PLAIN_PACE
    summit = climb(model, purse, rows, begun, _CLIMB_SHARE, turn=turn)
    frame = summit.frame
    correlation = read_correlation(purse, model, summit.position, frame)
    noise_sd = purse.noise_sd(purse.vector_reach, _AVERAGED_PART * purse.left)
    bounds, tail = choose_bounds(purse, model, summit.position, frame, rows, noise_sd, clip, rng)

    noise = noise_sd * bounds.clip / math.sqrt(rows)  # of the average, in standard errors
    # Wider draws show the curvature through the noise, as far as the likelihood stays nearly quadratic.
    widening = max(1.0, min(10 * noise, math.sqrt(0.2 * math.sqrt(rows) * max(noise, 1) / d)))
    gain = min(_LARGEST_GAIN, max(pace.reach / (noise * math.sqrt(steps * d / rows)), pace.least_time / steps))
    guide = _Guide(model, summit, bounds, rows, rng)
    stepper = Stepper(gain)
    stepper.gain = min(gain, summit.gain)
    guide.ascend(purse, stepper, steps // 2, _SETTLING_SHARE * purse.left, widening, most=10.0)
    filling = read_squares(purse, model, guide.position(guide.mean), frame, bounds)
    trace = guide.ascend(purse, stepper, steps, purse.left * ALMOST_ALL, widening, most=1.0)

    curvature, unexplained = trace.curvature()
    prior = guide.prior() + frame.curvature(begun.prior_root / _BROAD_PRIOR)
    bias = _bias(model, UNCOUNTED * float(tail.excess(bounds.clip)))
    found = noise_aware(trace, curvature, filling, prior, bias, max(unexplained, correlation))
    unsettled = _unsettled(trace, found) / pace.tolerance
    thetas = guide.position(found.mean + max(unsettled, 1.0) * rng.normal(0, np.sqrt(found.variances), (draws, d)))
    cut = tail.share_cut(bounds.clip)
    thetas += (
        _stretch(model, found, cut) * rng.standard_normal((draws, 1)) * (guide.position(found.mean) - begun.position)
    )

    parts = frame.offsets(np.diag(np.sqrt(found.variances))) ** 2  # by axis and parameter
    shares = {cause: share @ parts / parts.sum(axis=0) for cause, share in found.causes.items()}
    return Fitted(thetas, bounds.clip / tail.typical_length, cut, shares, _warnings(model.names, shares, unsettled))
