"""`vi`: a normal guide fitted by noisy gradient ascent on the ELBO (Jälkö, Dikmen and Honkela 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hushbayes.contract.budget import Budget, positive, whole
from hushbayes.contract.errors import HushbayesError, suggest
from hushbayes.contract.progress import Progress
from hushbayes.contract.queries import Floats, Oracle
from hushbayes.methods.gradient.aligned import Posterior, Trace, noise_aware
from hushbayes.methods.gradient.axes import correlation_noise
from hushbayes.methods.gradient.climb import SHAPES, Stepper, Summit, climb
from hushbayes.methods.gradient.frame import at_least, diagonal, power, times
from hushbayes.methods.gradient.gradients import (
    Bounds,
    Tail,
    choose_bounds,
    prior_curvature,
    prior_gradient,
    read,
    read_correlation,
)
from hushbayes.methods.method import MOST_DRAWS, Inference, refuse_units
from hushbayes.methods.score.purse import Purse
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression

CHAINS = 4
_CLIMB_SHARE, _SETTLING_SHARE = 0.2, 0.08
_LEGIBLE = 0.13  # the noise in a correlation, past which one of a half goes unseen
_RARE = 2.2  # the log odds of one in ten


def check_clip(clip: float | None) -> None:
    if clip is not None and not 0.1 <= positive("clip", clip) <= 1_000:
        raise HushbayesError(f"clip must lie between 0.1 and 1,000, but it is {clip!r}.")


def check_model(model: Model, budget: Budget, name: str) -> None:
    refuse_units(budget, name)
    if isinstance(model, Regression) and model.groups:
        raise HushbayesError(
            f"{name} cannot fit (1 | {model.groups[0].term}): it would take privacy noise for variation between the "
            f"groups. Use the method score, or give {model.groups[0].term} as an ordinary term."
        )


def _is_skewed(model: Model, start: Floats) -> bool:
    """Whether the longest gradients nearly all point one way. `start` holds the noisy rate of the outcome."""
    if not isinstance(model, Regression) or model.likelihood.family.link.name == "identity":
        return False
    baseline = model.constrain(np, start)[0][: model.slopes][model.likelihood.design.baseline]
    return model.likelihood.family.link.name == "log" or bool((np.abs(baseline) > _RARE).any())


def clipping_warnings(model: Model, start: Floats, tail: Tail, rows: float) -> list[str]:
    if _is_skewed(model, start):
        return [
            "The outcome is rare or is a count, so clipping cuts mostly the rows with events. This method does not "
            "correct for that, and its intervals can be far too narrow. Use the method score."
        ]
    if tail.rows < 0.02 * rows:
        return []
    return [
        f"Clipping matters here: it shortened about {min(tail.rows / rows, 1):.0%} of the rows' gradients, which "
        "can bias the estimates by more than the intervals show. The method score corrects for it."
    ]


class _Guide:
    """A normal in the summit's frame. Its precision is the sum of the likelihood's curvature and the prior's."""

    def __init__(self, model: Model, summit: Summit, bounds: Bounds, rows: float, rng: np.random.Generator) -> None:
        self._model, self._summit, self._bounds, self._rows, self._rng = model, summit, bounds, rows, rng
        self.mean, self.precision = np.zeros(model.size), summit.curvature

    def position(self, whitened: Floats) -> Floats:
        return self._summit.position + self._summit.frame.offsets(whitened)

    def prior(self) -> Floats:
        return prior_curvature(self._model, self.position(self.mean), self._summit.frame, power(self.precision, -1))

    def ascend(self, purse: Purse, stepper: Stepper, steps: int, share: float, widening: float, most: float) -> Trace:
        """Each step estimates the ELBO's gradient at one draw and at its mirror image."""
        model, frame, rows, trace = self._model, self._summit.frame, self._rows, Trace()
        for step in range(steps):
            draw = widening * times(self._rng.standard_normal(model.size), power(self.precision, -0.5))
            ends = self.position(self.mean + draw), self.position(self.mean - draw)
            above, below = (read(purse, model, end, frame, self._bounds, share / (2 * steps), "ELBO") for end in ends)
            trace.add(
                self.mean, draw, above, below, np.mean([prior_gradient(model, end, frame) for end in ends], axis=0)
            )
            if step % 4 == 3:
                # The floor keeps steps and draws short in directions where the curvature may be all noise.
                self.precision = at_least(trace.curvature()[0] + self.prior(), min(trace.reading.blur, rows))
            gradient, noise_sd = trace.gradients[-1] + trace.priors[-1], trace.weights[-1] ** -0.5
            self.mean = self.mean + stepper.step(gradient / rows, noise_sd / rows, self.precision / rows, most)
        return trace


def _stretch(model: Model, found: Posterior, tail: Tail, rows: float) -> float:
    """A deviation for the factor by which all effects may be off together.

    Under a curved link, noise in many coefficients blurs the linear predictor, and clipping cuts the rows that fit
    worst. Both inflate every effect, by about this much in simulations, which matters for one that is strong.
    """
    if not isinstance(model, Regression) or model.likelihood.family.link.name == "identity":
        return 0.0
    blur = float(np.median(diagonal(found.covariance))) * model.size * (1 - found.variance_shares["sampling"])
    return min(2 * blur + 2 * tail.rows / rows, 0.5)


def _unsettled(trace: Trace, found: Posterior) -> float:
    """How far the averaged iterates still move, or lie from where the gradients point, in posterior deviations."""
    half = len(trace.means) // 2
    drift = trace.mean(trace.means, slice(half, None)) - trace.mean(trace.means, slice(half))
    root = power(found.covariance, -0.5)
    # Noise alone moves the two halves up to two deviations apart.
    return max(math.sqrt(np.mean(times(gap, root) ** 2)) for gap in (drift / 3, found.correction))


def _warnings(found: Posterior, unsettled: float, unexplained: float, full: bool) -> list[str]:
    shares, warnings = found.variance_shares, []
    if unsettled > 1:
        warnings.append(
            "vi has not converged: its iterates were still moving when the steps ran out, so the estimates may be "
            "further off than the intervals show. Use more steps, centre and scale the columns, or use score."
        )
    if shares["noise in the curvature"] > 0.25:
        warnings.append(
            "Privacy noise swamps what the rows say about some parameters, so their intervals have been widened "
            "toward the prior, and depend on it. Use more rows, a larger epsilon, or fewer parameters."
        )
    elif shares["privacy noise"] > 0.75:
        warnings.append(
            f"Privacy noise dominates: it is {shares['privacy noise']:.0%} of the posterior's variance. The intervals "
            "allow for it. More rows, a larger epsilon or fewer parameters would narrow them."
        )
    if unexplained > 0.25:
        cause = "is far from normal" if full else "has strong correlations, which a diagonal guide leaves out"
        warnings.append(f"The posterior {cause}. The intervals have been widened, and may still be too narrow.")
    return warnings


@dataclass(frozen=True)
class VI:
    """Variational inference with a normal guide, whose intervals allow for the noise.

    Args:
        guide: "full-rank"; "turned", which is diagonal along the principal axes of the clear correlations; or
            "diagonal", whose cost is linear in the parameters. "auto" takes the first that the budget can pay for.
        steps: The steps that are averaged, each of two passes over the rows. They share the same budget.
        draws: Draws in each of four chains. They cost no budget.
        clip: The greatest length of a row's whitened gradient, in units of the typical length. By default it is
            chosen from a noisy histogram.
    """

    name: ClassVar[str] = "vi"

    guide: str = "auto"
    steps: int = 24
    draws: int = 1_000
    clip: float | None = None

    def __post_init__(self) -> None:
        if str(self.guide) not in SHAPES:
            raise HushbayesError(f"{self.guide!r} is not a guide.{suggest(str(self.guide), SHAPES)}")
        whole("draws", self.draws, most=MOST_DRAWS)
        whole("steps", self.steps, least=4, most=10_000)
        check_clip(self.clip)

    def check(self, model: Model, budget: Budget) -> None:
        check_model(model, budget, self.name)

    def run(self, model: Model, oracle: Oracle, progress: Progress) -> Inference:
        purse = Purse(
            oracle, oracle.plan_sums(looped=True), 1.0, lambda *_: progress("Noisy gradients", 1 - purse.left)
        )
        rng, d = np.random.default_rng(oracle.public_seed()), model.size
        rows = purse.count_people()
        summit = climb(model, purse, rows, rng, _CLIMB_SHARE, self.guide)
        full = summit.frame.full
        correlation = 0.0 if full else read_correlation(purse, model, summit.position, summit.frame)
        mu = purse.mu * math.sqrt(purse.left * (1 - _SETTLING_SHARE))
        bounds, tail = choose_bounds(purse, model, summit.position, summit.frame, rows, mu, self.clip)

        noise = purse.vector_reach * bounds.clip / (mu * math.sqrt(rows))  # of the average, in standard errors
        # Wider draws show the curvature through the noise, as far as the likelihood stays nearly quadratic.
        widening = max(1.0, min(10 * noise, math.sqrt(0.2 * math.sqrt(rows) * max(noise, 1) / d)))
        # A smaller gain keeps noisy iterates where the gradient is linear; too small a one would not arrive.
        reach, least = (0.05, 2) if summit.turned else (0.15, 4)
        gain = min(0.7, max(reach / (noise * math.sqrt(self.steps * d / rows)), least / self.steps))
        guide, stepper = _Guide(model, summit, bounds, rows, rng), Stepper(gain)
        stepper.gain = min(gain, summit.gain)
        settling = max(self.steps // (4 if full and summit.arrived else 2), 2)
        guide.ascend(purse, stepper, settling, _SETTLING_SHARE * purse.left, widening, 10.0)
        trace = guide.ascend(purse, stepper, self.steps, purse.left * (1 - 1e-9), widening, 1.0)

        curvature, unexplained = trace.curvature()
        unexplained = max(unexplained, correlation)
        # A prior with no curvature here still has a width.
        prior = guide.prior() + summit.frame.curvature((10 * summit.prior_sds) ** -2)
        found = noise_aware(trace, curvature, prior, tail.bias, unexplained)
        root = power(found.covariance, 0.5)
        thetas = guide.position(found.mean + times(rng.standard_normal((CHAINS, self.draws, d)), root))
        effects = guide.position(found.mean) - summit.start
        thetas += _stretch(model, found, tail, rows) * rng.standard_normal((CHAINS, self.draws, 1)) * effects
        # A turned guide's small gain leaves more to the correction by design.
        unsettled = _unsettled(trace, found) / (1.5 if summit.turned else 1)
        diagnostics = {
            "noisy count of usable rows": round(rows),
            "guide": "full-rank" if full else "turned" if summit.turned else "diagonal",
            "clip": bounds.clip / math.sqrt(d),
            "noisy share of rows clipped": min(tail.rows / rows, 1.0),
            "movement left, in deviations": unsettled,
            "curvature left out": unexplained,
            "shares of the variance": found.variance_shares,
        }
        warnings = _warnings(found, unsettled, unexplained, full) + clipping_warnings(model, summit.start, tail, rows)
        if not full and (not summit.turned or correlation_noise(d, rows, purse) > _LEGIBLE):
            warnings.append(
                "vi has not measured which parameters are correlated: "
                f"{'the noise is too great' if summit.turned else 'its guide is diagonal'}. Where columns are strongly "
                "related, their intervals can be far too narrow. The method score widens them instead."
            )
        return Inference(thetas, tuple(warnings), diagnostics)
