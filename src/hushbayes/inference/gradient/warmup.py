"""Warm-up: noisy gradient ascent to the posterior's neighbourhood, which learns a preconditioner on the way."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import BudgetTracker
from hushbayes.inference.common.tail import GUESSED_CLIP
from hushbayes.inference.gradient.axes import rescaled, turned
from hushbayes.inference.gradient.gradients import Bounds, NoisyGradient, prior_curvature, prior_gradient, read
from hushbayes.inference.gradient.preconditioner import Preconditioner
from hushbayes.inference.gradient.start import Start
from hushbayes.models.model import Model

_MOST_ROUNDS = 80  # of gradient ascent
_GUESSED_CAP = 4.0  # over the root of the number of parameters
_FEWEST_ROUNDS = 8  # that the allowance must pay for
_FEWEST_WARY_ROUNDS = 3  # the same, for a wary ascent
_CALM_ROUNDS = 3  # in succession, near the mode and with a steady curvature, that end the ascent
_STEADY_CURVATURE = 0.15  # the mean change in its log, under which it is steady
_NEAR_MODE = 4  # the squared distance for each parameter, in posterior variances, within which the mode is near
_STEP_PRECISION = 10  # the length at which a likelihood curves, over the noise wanted in a step
_RESTING_GAIN = 0.8  # the multiple of a natural-gradient step to which the gain returns
_LEAST_GAIN = 1e-3
_MOST_GAIN = 100.0
_GAIN_DIVISORS = 0.5, 4  # the range of the factor by which one step may divide the gain
_GAIN_RECOVERY = 1.1  # the most by which the gain grows in a step that showed nothing
_CLEAR_SDS = 4  # of the noise, from which a slope or a gradient's length is real
_CLEAR_ENTRY = 9  # the squared standard deviations from which one entry stands out by itself
_LEAST_FOLLOWED = 0.05  # of any entry of the gradient
_LEAST_CURVATURE = 0.05  # of a row, along any axis


class Stepper:
    """Natural-gradient steps, times a gain that follows from how much of the slope the last step left."""

    def __init__(self, resting: float) -> None:
        self.gain = self.resting = resting
        self._last: tuple[Floats, float] | None = None
        self.clear = True  # whether the last gradient stood out from its noise

    def step(self, gradient: Floats, noise_sd: float, curvature: Floats, most: float) -> Floats:
        """Adapt the gain and return the next step. The gradient, its noise and the curvature are for one row."""
        if self._last is not None:
            last, before = self._last
            after = float(gradient @ last)
            margin = _CLEAR_SDS * noise_sd * float(np.linalg.norm(last))
            if before > margin:
                self.gain /= float(np.clip(1 - after / before, *_GAIN_DIVISORS))
            elif after < -2 * margin and self.gain < 2 * self.resting and self.clear:
                self.gain /= 2
            else:
                self.gain = min(_GAIN_RECOVERY * self.gain, math.sqrt(self.gain * self.resting))
        inverse = 1 / curvature
        direction = gradient * inverse
        self.gain = float(np.clip(self.gain, _LEAST_GAIN, most))
        length = float(gradient @ direction)
        noise = noise_sd**2 * float(inverse.sum())
        self.clear = length > noise * (1 + _CLEAR_SDS * math.sqrt(2 / len(gradient)))
        scale = min(self.gain, max(1.0, math.sqrt(self.gain)) / math.sqrt(length + 1e-300))
        self._last = scale * direction, scale * (length - noise)
        return scale * direction

    def carry(self, root: Floats) -> None:
        """Follow a change of preconditioner that multiplies offsets by `root`."""
        if self._last is not None:
            self._last = self._last[0] * root, self._last[1]


def _beyond_noise(gradient: Floats, noise_sd: float) -> Floats:
    """The share of each entry to follow: James and Stein's, or more where the entry stands out by itself."""
    squares = (gradient / noise_sd) ** 2 + 1e-300
    james_stein = 1 - 1 / float(np.minimum(squares, _CLEAR_ENTRY).mean())
    return np.maximum(1 - _CLEAR_ENTRY / squares, max(james_stein, _LEAST_FOLLOWED))


def _denoised(reading: NoisyGradient, known: Floats, rows: float) -> Floats:
    """One row's curvature, drawn toward the identity by as much as noise could have moved it."""
    noisy = reading.curvature.value / rows + known
    noise_level = reading.noise_level / rows

    def beyond(excess: Any, radius: float) -> Floats:
        return np.asarray(np.sign(excess) * np.sqrt(np.maximum(excess**2 - radius**2, 0)))

    level = 1 + beyond(noisy.mean() - 1, noise_level / math.sqrt(len(noisy)))
    return np.asarray(
        np.maximum(level + beyond(noisy - noisy.mean(), noise_level), np.clip(noise_level, _LEAST_CURVATURE, 1))
    )


@dataclass(frozen=True)
class WarmedUp:
    """Where the warm-up ended. Under its preconditioner, a row's curvature is about 1 along each axis."""

    start: Start
    position: Floats
    preconditioner: Preconditioner
    gain: float  # the multiple of a natural-gradient step that was last found right


def _rounds(
    model: Model, tracker: BudgetTracker, rows: float, start: Start, allowance: float, *, wary: bool
) -> WarmedUp:
    """Ascend until the gradient is lost in its noise or is within the posterior's width, or `allowance` is spent.

    A `wary` ascent takes few steps, and follows only what stands out from the noise. Otherwise the noise of many
    parameters adds up to a position where the likelihood is flat, and a rare level never finds its way back.
    """
    d = model.size
    position = start.position
    preconditioner = start.preconditioner
    stepper = Stepper(_RESTING_GAIN)
    calm = 0
    bounds = Bounds(GUESSED_CLIP * math.sqrt(d), _GUESSED_CAP * math.sqrt(d))
    end = tracker.left - allowance
    wanted = _STEP_PRECISION * math.sqrt(d)
    fewest_rounds = _FEWEST_WARY_ROUNDS if wary else _FEWEST_ROUNDS
    share = tracker.share_for(
        tracker.vector_sensitivity * bounds.clip, rows / wanted, allowance / _MOST_ROUNDS, allowance / fewest_rounds
    )
    rescale = (1 + preconditioner.curvature(start.floor)) ** -0.5
    for _ in range(int((tracker.left - end) / share * (1 + 1e-9))):
        preconditioner = preconditioner.stretched(rescale)
        reading = read(tracker, model, position, preconditioner, bounds, share, "climb")
        prior = prior_curvature(start.model, position, preconditioner, np.full(d, 1 / rows))
        curvature = _denoised(reading, prior / rows + preconditioner.curvature(start.floor), rows)
        gradient = (reading.gradient.value + prior_gradient(start.model, position, preconditioner)) / rows
        step = stepper.step(gradient, reading.gradient.noise_sd / rows, curvature, _MOST_GAIN)
        if wary:
            step = step * _beyond_noise(gradient, reading.gradient.noise_sd / rows)
        position = position + preconditioner.offsets(step)
        rescale = curvature**-0.5
        stepper.carry(curvature**0.5)
        near = not stepper.clear or gradient @ gradient < _NEAR_MODE * d / rows
        steady = np.abs(np.log(curvature)).mean() < _STEADY_CURVATURE
        calm = calm + 1 if near and steady else 0
        if calm == _CALM_ROUNDS:
            break
    return WarmedUp(start, position, preconditioner.stretched(rescale), stepper.gain)


def warm_up(
    model: Model, tracker: BudgetTracker, rows: float, start: Start, allowance: float, *, turn: bool
) -> WarmedUp:
    """Ascend to the posterior's neighbourhood.

    `allowance` is the share of the budget for the steps. To `turn` the preconditioner to the correlations' axes costs
    more.
    """
    if not turn:
        return _rounds(model, tracker, rows, start, allowance, wary=False)
    # The correlations depend on the position, so they are read part of the way up.
    near = _rounds(model, tracker, rows, start, allowance / 2, wary=True)
    midway = replace(
        start, position=near.position, preconditioner=turned(tracker, model, near.position, near.preconditioner, rows)
    )
    midway = replace(midway, preconditioner=rescaled(tracker, model, midway, rows))
    return replace(_rounds(model, tracker, rows, midway, allowance / 2, wary=True), start=start)
