"""What the released gradients say of the posterior, when they are modelled as linear in the distance to its centre."""

import math
from dataclasses import dataclass, field

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.inference.gradient.gradients import NoisyGradient
from hushbayes.privacy.queries import Noisy

_MOST_UNEXPLAINED = 0.5  # of the curvature; past it a few large eigenvalues are the likely cause, and widen nothing
_MOST_ITERATIONS = 40  # that solve for the posterior's width
_TOLERANCE = 1e-2  # relative, of those iterations
_NOISE_OVER_FLOOR = 10  # a released curvature counts as at least its noise's standard deviation over this
_SHRINKAGE_SDS = 2  # by which the ratios' scatter must pass their noise for any of it to be kept
_UNEXPLAINED_SDS = 3  # by which the residuals must pass their noise to count as unexplained
_RATIOS = 0.02, 100  # the range of the regression's curvature over the released one


def _shrunk(estimates: Floats, variances: Floats, strictness: float) -> Floats:
    """Shrink estimates of things that are usually zero, as far as their scatter is no more than their noise."""
    signal_variance = max(float(np.mean(estimates**2 / variances)) - 1 - strictness * math.sqrt(2 / estimates.size), 0)
    signal_variance /= float(np.mean(1 / variances))
    return np.asarray(estimates * signal_variance / (signal_variance + variances))


@dataclass
class Trace:
    """Each step's two readings, at the guide's mean plus and minus one draw from it."""

    means: list[Floats] = field(default_factory=list)
    draws: list[Floats] = field(default_factory=list)
    gradients: list[Floats] = field(default_factory=list)  # half the sum of the two
    changes: list[Floats] = field(default_factory=list)  # half their difference: about curvature @ draw
    priors: list[Floats] = field(default_factory=list)  # the prior's gradient, averaged likewise
    weights: list[float] = field(default_factory=list)  # one over the noise's variance
    _curvatures: Floats | float = 0.0
    _curvature_variance: float = 0.0

    def add(self, mean: Floats, draw: Floats, above: NoisyGradient, below: NoisyGradient, prior: Floats) -> None:
        self.means.append(mean)
        self.draws.append(draw)
        self.gradients.append((above.gradient.value + below.gradient.value) / 2)
        self.changes.append((below.gradient.value - above.gradient.value) / 2)
        self.priors.append(prior)
        self.weights.append(2 / above.gradient.noise_sd**2)
        self._curvatures = self._curvatures + above.curvature.value + below.curvature.value
        self._curvature_variance += above.curvature.noise_sd**2 + below.curvature.noise_sd**2

    def mean(self, values: list[Floats], steps: slice = slice(None)) -> Floats:
        return np.asarray(np.average(values[steps], axis=0, weights=self.weights[steps]))

    @property
    def reading(self) -> NoisyGradient:
        """The average of all the noisy gradients and curvatures."""
        count = 2 * len(self.weights)
        curvature = Noisy(np.asarray(self._curvatures) / count, math.sqrt(self._curvature_variance) / count)
        return NoisyGradient(Noisy(self.mean(self.gradients), sum(self.weights) ** -0.5), curvature)

    def curvature(self) -> tuple[Floats, float]:
        """The log likelihood's mean curvature under the guide, and the share of it that this leaves unexplained.

        The gradient of the ELBO in the guide's scale is the mean's gradient times the draw, so it needs no release of
        its own (aligned gradients; Jälkö et al. 2023). It vanishes at the regression of the changes on the draws. That
        is noisy, so it is drawn toward the released curvature, which differs by what was capped.
        """
        roots = np.sqrt(self.weights)[:, None]
        # Now with unit noise.
        draws = np.array(self.draws) * roots
        changes = np.array(self.changes) * roots
        steps = len(draws)
        reading = self.reading
        curvature = np.maximum(reading.curvature.value, reading.curvature.noise_sd / _NOISE_OVER_FLOOR)

        expected = draws * curvature
        sizes = np.sum(expected**2, axis=0) + 1e-300
        ratios = np.sum(changes * expected, axis=0) / sizes
        scatter = np.maximum(np.sum((changes - ratios * expected) ** 2, axis=0) / max(steps - 1, 1), 1)
        variances = (scatter + scatter.mean()) / 2 / sizes
        pooled = np.average(ratios, weights=1 / variances)
        precision = np.sum(1 / variances)
        common = 1 + _shrunk(np.array([pooled - 1]), np.array([1 / precision]), _SHRINKAGE_SDS)
        ratios = np.clip(common + _shrunk(ratios - pooled, variances, _SHRINKAGE_SDS), *_RATIOS)
        curvature = curvature * ratios

        left = changes - draws * curvature
        excess = float(np.mean(left**2)) - 1 - _UNEXPLAINED_SDS * math.sqrt(2 / left.size)
        return curvature, max(excess, 0) / (float(np.mean((draws * curvature) ** 2)) + 1e-300)


@dataclass(frozen=True)
class Posterior:
    """Independent normals, in the preconditioner's coordinates."""

    mean: Floats
    variances: Floats
    correction: Floats  # from the averaged iterates to the mean
    causes: dict[str, Floats]  # each one's share of each variance


def noise_aware(
    trace: Trace, curvature: Floats, score_cov: Floats, prior: Floats, bias: Floats, unexplained: float
) -> Posterior:
    """The posterior given the averaged gradient (after Alrawajfeh, Jälkö and Honkela).

    That average is curvature · (θ − averaged iterates), plus sampling error of variance `score_cov`, privacy noise,
    clipping's `bias`, and the curvature's own noise times that distance. The last grows with the posterior's width, so
    the two are solved together. Where the curvature is mostly noise, the solution is the prior.

    `unexplained` is the variance of the eigenvalues that the guide takes to be 1. If they are spread as those of a
    random correlation matrix are, their inverses have mean 1 / (1 − that), and mean square 1 / (1 − that)³.
    """
    reading = trace.reading
    kept = 1 - min(unexplained, _MOST_UNEXPLAINED)
    causes = {
        # The model's variance, and more wherever the rows show more.
        "sampling": np.maximum(curvature, score_cov) / kept,
        "privacy noise": np.full(len(curvature), reading.gradient.noise_sd**2 / kept**3),
        "clipping": bias**2 / kept**3,
    }
    known = np.sum(list(causes.values()), axis=0)
    curvature_noise = 0 * curvature
    for _ in range(_MOST_ITERATIONS):
        weights = curvature / (known + curvature_noise)
        variances = 1 / (weights * curvature + prior)
        before = curvature_noise
        curvature_noise = reading.curvature.noise_sd**2 * variances
        if np.allclose(before, curvature_noise, rtol=_TOLERANCE, atol=0):
            break
    correction = (reading.gradient.value * weights + trace.mean(trace.priors)) * variances
    shares = {
        cause: variance / (known + curvature_noise)
        for cause, variance in (causes | {"curvature": curvature_noise}).items()
    }
    return Posterior(trace.mean(trace.means) + correction, variances, correction, shares)
