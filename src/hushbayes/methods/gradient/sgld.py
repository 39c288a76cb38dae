"""`sgld`: Langevin dynamics on Poisson lots, whose privacy noise counts toward the Langevin noise.

See Wang, Fienberg and Smola 2015, and Li et al. 2019.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hushbayes.contract.budget import Budget, positive, whole
from hushbayes.contract.errors import HushbayesError, quoted
from hushbayes.contract.progress import Progress
from hushbayes.contract.queries import Floats, Oracle
from hushbayes.methods.gradient.climb import affords_full_frame, climb
from hushbayes.methods.gradient.frame import at_least, identity, power, spectral, times
from hushbayes.methods.gradient.gradients import RowGradient, choose_bounds, prior_curvature, prior_gradient, read
from hushbayes.methods.gradient.vi import check_clip, check_model, clipping_warnings
from hushbayes.methods.method import MOST_DRAWS, Inference
from hushbayes.methods.score.purse import Purse
from hushbayes.models.model import Model

_PILOT_SHARE, _CLIMB_SHARE = 0.25, 0.6  # of the budget, and of the pilot
_LONGEST_STEP = 0.2  # in units in which the posterior's variance is 1
_LEAST_TIME = 40.0  # steps times their size; the chain gives about one effective draw for each 2
_WARM_UP = 0.15  # of the steps


@dataclass(frozen=True)
class Dynamics:
    """Steps x += size · gradient + noise, whose noise has variance 2 · size · temperature in all."""

    size: float
    temperature: float
    extra_root: Floats  # of the variance that the gradient's own noise leaves to be added

    @classmethod
    def given(cls, variance: Floats, steps: int, longest: float) -> "Dynamics":
        """The longest step whose gradient, of this `variance`, does not bring too much noise by itself.

        If the chain could then not cross the posterior often enough, the step is kept longer, and the chain runs hot.
        """
        most = float(np.max(variance if variance.ndim == 1 else np.linalg.eigvalsh(variance)))
        size = min(max(2 / most, _LEAST_TIME / steps), longest)
        temperature = max(1.0, size * most / 2)
        extra = 2 * size * temperature * identity(variance) - size**2 * variance
        return cls(size, temperature, spectral(extra, lambda values: np.sqrt(np.maximum(values, 0))))

    def step(self, gradient: Floats, rng: np.random.Generator) -> Floats:
        return self.size * gradient + times(rng.standard_normal(len(gradient)), self.extra_root)


def _effective_draws(chain: Floats) -> Floats:
    """For each coordinate, from its autocorrelations up to the first that is negative."""
    steps = len(chain)
    spectrum = np.abs(np.fft.rfft(chain - chain.mean(axis=0), 2 * steps, axis=0)) ** 2
    covariances = np.fft.irfft(spectrum, axis=0)[: steps // 2 + 1]
    correlations = covariances / (covariances[0] + 1e-300)
    return np.asarray(steps / np.maximum(2 * np.sum(correlations * np.cumprod(correlations > 0, axis=0), 0) - 1, 1))


def _warnings(effective: float, temperature: float) -> list[str]:
    warnings = [
        f"sgld has no acceptance test, so its convergence is not guaranteed. It gave about {effective:.0f} "
        "effective draws."
    ]
    if effective < 10:
        warnings.append(
            "sgld has not converged: the chain still drifts, so the intervals cannot be trusted. Use more steps, "
            "centre and scale the columns, or use score or vi."
        )
    if temperature > 1.05:
        warnings.append(
            f"The gradients' noise is {temperature:.1f} times what Langevin dynamics calls for, so the chain ran hot. "
            "Its draws were drawn in to the width of the posterior plus that noise, which is right only if the "
            "posterior is nearly normal."
        )
    return warnings


@dataclass(frozen=True)
class SGLD:
    """Stochastic gradient Langevin dynamics. Its step size follows from the noise that the budget calls for.

    Args:
        steps: The length of the chain. All steps share the same budget.
        rate: Each row's chance to be in a step's lot.
        clip: The greatest length of a row's whitened gradient, in units of the typical length. By default it is
            chosen from a noisy histogram.
    """

    name: ClassVar[str] = "sgld"

    steps: int = 1_500
    rate: float = 0.1
    clip: float | None = None

    def __post_init__(self) -> None:
        whole("steps", self.steps, least=20, most=MOST_DRAWS)
        if not 1e-4 <= positive("rate", self.rate) <= 1:
            raise HushbayesError(
                f"rate is the chance that a row joins a lot, from 0.0001 to 1, not {quoted(self.rate)}."
            )
        check_clip(self.clip)

    def check(self, model: Model, budget: Budget) -> None:
        check_model(model, budget, self.name)

    def run(self, model: Model, oracle: Oracle, progress: Progress) -> Inference:
        # The schedule is fixed here, before any answer, as PLD requires.
        mu, lots = oracle.plan_piloted_lots(self.rate, self.steps, _PILOT_SHARE)
        purse = Purse(oracle, mu, 1.0, lambda *_: progress("Noisy gradients", 0.1 * (1 - purse.left)))
        rng, d = np.random.default_rng(oracle.public_seed()), model.size
        rows = purse.count_people()
        summit = climb(
            model, purse, rows, rng, _CLIMB_SHARE, "full-rank" if affords_full_frame(d, rows, purse) else "diagonal"
        )
        position, frame = summit.position, summit.frame
        lots_mu = purse.vector_reach * lots.rate * math.sqrt(lots.steps) / lots.noise
        bounds, tail = choose_bounds(purse, model, position, frame, rows, lots_mu, self.clip)
        reading = read(purse, model, position, frame, bounds, purse.left * (1 - 1e-9), "shape")
        square = at_least(reading.square.value, 0.0)
        prior = prior_curvature(model, position, frame, power(summit.curvature, -1))
        root = power(at_least(square + prior, min(reading.blur, rows)), -0.5)

        # A lot's sum over its rate has the noise of the sampling and that of the privacy. Both count.
        variance = square * (1 / lots.rate - 1) + identity(square) * (lots.noise * bounds.clip / lots.rate) ** 2
        longest = _LONGEST_STEP * min(1.0, 2 * summit.gain)
        dynamics = Dynamics.given(times(times(root, variance), root), lots.steps, longest)
        chain = np.zeros((lots.steps + 1, d))
        for step in range(lots.steps):
            at = position + frame.offsets(times(chain[step], root))
            noisy = oracle.lot_sum(
                RowGradient(model), (at, frame, bounds.clip), "gradient", "Langevin step", bounds.clip
            )
            # The prior's pull is tamed, so that one steep place cannot throw the chain away.
            pull = times(prior_gradient(model, at, frame), root)
            pull /= np.hypot(1, dynamics.size * pull / (10 * math.sqrt(dynamics.temperature)))
            chain[step + 1] = chain[step] + dynamics.step(times(noisy.value / lots.rate, root) + pull, rng)
            progress("Langevin steps", 0.1 + 0.9 * step / lots.steps)

        # For a normal posterior the steps' midpoints have exactly the right variance, whatever the step size.
        kept = ((chain[1:] + chain[:-1]) / 2)[int(_WARM_UP * lots.steps) :]
        effective, centre = float(np.median(_effective_draws(kept))), kept.mean(axis=0)
        # The centre's own error is added to the spread, which in turn lacks it, being measured about that centre.
        error = min(2 / (dynamics.size * len(kept)), 0.5)
        kept = centre + (kept - centre) * math.sqrt((1 / dynamics.temperature + error) / (1 - error))
        diagnostics = {
            "noisy count of usable rows": round(rows),
            "clip": bounds.clip / math.sqrt(d),
            "noisy share of rows clipped": min(tail.rows / rows, 1.0),
            "step size": dynamics.size,
            "temperature": dynamics.temperature,
            "effective draws": effective,
        }
        warnings = _warnings(effective, dynamics.temperature) + clipping_warnings(model, summit.start, tail, rows)
        return Inference((position + frame.offsets(times(kept, root)))[None], tuple(warnings), diagnostics)
