"""Noisy gradient ascent to the posterior's neighbourhood, learning a frame on the way, with a diagonal curvature."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.common.budget_tracker import Purse
from hushbayes.inference.common.tail import GUESSED_CLIP
from hushbayes.inference.gradient.axes import rescaled, turned
from hushbayes.inference.gradient.gradients import Bounds, Reading, prior_curvature, prior_gradient, read
from hushbayes.inference.gradient.preconditioner import Frame
from hushbayes.inference.gradient.start import Start
from hushbayes.models.model import Model

_MOST_ROUNDS = 80
_GUESSED_CAP = 4.0  # over the root of the number of parameters


class Stepper:
    """Natural-gradient steps, times a gain that follows from how much of the slope the last step left."""

    def __init__(self, resting: float) -> None:
        self.gain = self.resting = resting
        self._last: tuple[Floats, float] | None = None
        self.clear = True  # whether the last gradient stood out from its noise

    def step(self, gradient: Floats, noise_sd: float, curvature: Floats, most: float) -> Floats:
        """All three are for one row."""
        if self._last is not None:
            last, before = self._last
            after = float(gradient @ last)
            doubt = 4 * noise_sd * float(np.linalg.norm(last))
            if before > doubt:
                self.gain /= float(np.clip(1 - after / before, 0.5, 4))
            elif after < -2 * doubt and self.gain < 2 * self.resting and self.clear:
                self.gain /= 2
            else:
                self.gain = min(1.1 * self.gain, math.sqrt(self.gain * self.resting))
        inverse = 1 / curvature
        direction = gradient * inverse
        self.gain = float(np.clip(self.gain, 1e-3, most))
        length = float(gradient @ direction)
        noise = noise_sd**2 * float(inverse.sum())
        self.clear = length > noise * (1 + 4 * math.sqrt(2 / len(gradient)))
        scale = min(self.gain, max(1.0, math.sqrt(self.gain)) / math.sqrt(length + 1e-300))
        self._last = scale * direction, scale * (length - noise)
        return scale * direction

    def carry(self, root: Floats) -> None:
        """Follow a change of frame that multiplies offsets by `root`."""
        if self._last is not None:
            self._last = self._last[0] * root, self._last[1]


def _beyond_noise(gradient: Floats, noise_sd: float) -> Floats:
    """The share of each entry to follow: James and Stein's, or more where the entry stands out by itself."""
    squares = (gradient / noise_sd) ** 2 + 1e-300
    return np.maximum(1 - 9 / squares, max(1 - 1 / float(np.minimum(squares, 9).mean()), 0.05))


def _denoised(reading: Reading, known: Floats, rows: float) -> Floats:
    """One row's curvature, drawn toward the identity by as much as noise could have moved it."""
    noisy = reading.curvature.value / rows + known
    blur = reading.blur / rows

    def beyond(excess: Any, radius: float) -> Floats:
        return np.asarray(np.sign(excess) * np.sqrt(np.maximum(excess**2 - radius**2, 0)))

    level = 1 + beyond(noisy.mean() - 1, blur / math.sqrt(len(noisy)))
    return np.asarray(np.maximum(level + beyond(noisy - noisy.mean(), blur), np.clip(blur, 0.05, 1)))


@dataclass(frozen=True)
class Summit:
    """In its frame, a row's curvature is about 1 along each axis."""

    start: Start
    position: Floats
    frame: Frame
    gain: float  # the multiple of a natural-gradient step that was last found right


def _rounds(model: Model, purse: Purse, rows: float, begun: Start, allowance: float, *, wary: bool) -> Summit:
    """Climb until the gradient is lost in its noise or is within the posterior's width, or `allowance` is spent.

    A `wary` climb takes few steps, and follows only what stands out from the noise. Otherwise the noise of many
    parameters adds up to a position where the likelihood is flat, and a rare level never finds its way back.
    """
    d = model.size
    position = begun.position
    frame = begun.frame
    stepper = Stepper(0.8)
    calm = 0
    bounds = Bounds(GUESSED_CLIP * math.sqrt(d), _GUESSED_CAP * math.sqrt(d))
    end = purse.left - allowance
    # Enough that a step's noise is a tenth of the length at which a likelihood bends.
    wanted = 10 * math.sqrt(d)
    share = purse.share_for(
        purse.vector_reach * bounds.clip, rows / wanted, allowance / _MOST_ROUNDS, allowance / (3 if wary else 8)
    )
    rescale = (1 + frame.curvature(begun.floor)) ** -0.5
    for _ in range(int((purse.left - end) / share * (1 + 1e-9))):
        frame = frame.stretched(rescale)
        reading = read(purse, model, position, frame, bounds, share, "climb")
        prior = prior_curvature(begun.model, position, frame, np.full(d, 1 / rows))
        curvature = _denoised(reading, prior / rows + frame.curvature(begun.floor), rows)
        gradient = (reading.gradient.value + prior_gradient(begun.model, position, frame)) / rows
        step = stepper.step(gradient, reading.gradient.noise_sd / rows, curvature, 100.0)
        if wary:
            step = step * _beyond_noise(gradient, reading.gradient.noise_sd / rows)
        position = position + frame.offsets(step)
        rescale = curvature**-0.5
        stepper.carry(curvature**0.5)
        near = not stepper.clear or gradient @ gradient < 4 * d / rows
        steady = np.abs(np.log(curvature)).mean() < 0.15
        calm = calm + 1 if near and steady else 0
        if calm == 3:
            break
    return Summit(begun, position, frame.stretched(rescale), stepper.gain)


def climb(model: Model, purse: Purse, rows: float, begun: Start, allowance: float, *, turn: bool) -> Summit:
    """`allowance` is for the steps. To `turn` the frame to the correlations' axes costs more."""
    if not turn:
        return _rounds(model, purse, rows, begun, allowance, wary=False)
    # The correlations depend on the position, so they are read part of the way up.
    near = _rounds(model, purse, rows, begun, allowance / 2, wary=True)
    midway = replace(begun, position=near.position, frame=turned(purse, model, near.position, near.frame, rows))
    midway = replace(midway, frame=rescaled(purse, model, midway, rows))
    return replace(_rounds(model, purse, rows, midway, allowance / 2, wary=True), start=begun)
