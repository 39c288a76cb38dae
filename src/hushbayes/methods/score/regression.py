"""The estimating equation of a generalised linear model, whose closed forms save time and noise."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from hushbayes.contract.queries import Answer, Floats, Row, Sum
from hushbayes.methods.score.equation import Misfit, Probe, Reading, row_answers
from hushbayes.methods.score.groups import Funnel, group_draws, legible, relinearised
from hushbayes.methods.score.measure import Measurement
from hushbayes.methods.score.nuts import nuts_draws
from hushbayes.methods.score.overview import FURTHEST, overview
from hushbayes.methods.score.posterior import Evidence, normal_draws, normal_posteriors
from hushbayes.methods.score.purse import Purse
from hushbayes.methods.score.residuals import Moments, residuals_of
from hushbayes.methods.score.spread import SLOPE_WEIGHT, Estimate, Spread, pooled
from hushbayes.methods.score.survival import SurvivalRow
from hushbayes.models.regression import Likelihood, Regression

# From public tables such as those of benchmarks/real_models.csv. Counts have more, for tails too faint to see.
_MISFITS = {
    "bernoulli": Misfit(0.3, 0.011),
    "survival": Misfit(0.3, 0.011),
    "binomial": Misfit(0.5, 0.02),
    "gaussian": Misfit(0.55, 0.04),
    "poisson": Misfit(0.7, 0.05),
    "negativebinomial": Misfit(0.7, 0.05),
}


def _has_spread(likelihood: Likelihood) -> bool:
    """A Poisson model has one too, as a nuisance."""
    return likelihood.family.name in ("gaussian", "poisson", "negativebinomial")


@dataclass(frozen=True)
class _RowFunction:
    likelihood: Likelihood

    def __call__(self, probe: Probe, row: Row) -> dict[str, Any]:
        design, residuals = self.likelihood.design, residuals_of(self.likelihood.family)
        (spread, tables), x, y = probe.own, design.predictors(row), self.likelihood.outcome(row)
        spread = design.trials(row) if design.trials else spread
        # With the whitener on the left, a batch's rows lie along the last axis, as clipping wants them.
        z, at = probe.whitener.T @ x, residuals.moments(jnp, x @ probe.position + design.offset(row), spread)
        leverage = jnp.sum(z * z) + 1e-100
        deviation = jnp.sqrt(leverage) * at.weight * at.sd
        residual, gain = residuals.bounded(tables, y, at, probe.clip / deviation)
        slope = at.weight * at.slope * gain
        # The cap weights ψ and its Jacobian alike, and by the predictors alone, so ψ keeps a mean of zero.
        shrink = jnp.minimum(1.0, probe.cap / (leverage * slope))
        psi, length = z * (at.weight * at.sd * residual * shrink), deviation * jnp.abs(y - at.mean) / at.sd
        answers = row_answers(probe, psi, z * jnp.sqrt(slope * shrink), deviation**2, length)
        if _has_spread(self.likelihood):
            score, slope = residuals.spread_terms(tables, y, at, spread)
            answers["spread"] = jnp.stack([score, SLOPE_WEIGHT * slope])
        return answers


@dataclass(frozen=True)
class _Target:
    model: Regression

    def log_prior(self, theta: Any) -> Any:
        return self.model.log_prior(theta)

    def offset(self, around: Any, theta: Any) -> Any:
        position, inverse, *_ = around
        return inverse @ (self.model.constrain(jnp, theta)[0][: len(position)] - position)


class RegressionEquation:
    """See `Equation`. The position holds the coefficients; the spread is a nuisance, orthogonal to them."""

    keyed = False
    most_rounds = 14

    def __init__(self, model: Regression, rng: np.random.Generator) -> None:
        self._model, self._rng, self._link = model, rng, model.likelihood.family.link.name
        self._residuals = residuals_of(model.likelihood.family)
        self.function = (SurvivalRow if model.likelihood.design.follow_up else _RowFunction)(model.likelihood)
        self.prior, self.misfit = model.coefficient_prior(), _MISFITS[model.likelihood.family.name]
        self._spread: Spread | None = None
        self._recorded: list[tuple[Estimate, Floats]] = []

    def _follow_groups(self, position: Floats, inflation: float) -> None:
        """The search needs a normal prior, so each group has a working deviation. The posterior does not use it.

        The search aims at the non-private fit, but a small group's posterior lies much nearer to 0, and the score must
        be read there. So the working precision is raised as far as the noise will inflate the score's variance.
        """
        prior = self._model.coefficient_prior()
        for group, own in zip(self._model.groups, self._model.priors[self._model.slopes :], strict=False):
            deviation = np.clip(math.sqrt(np.mean(position[group.span] ** 2)), own.rough[0], own.support[1])
            prior.root[group.span] = np.eye(len(position))[group.span] * math.sqrt(inflation) / deviation
        self.prior = prior

    def _foreseen_inflation(self, purse: Purse) -> float:
        """The score's variance with noise, over that without. The noise grows with the clip, which a rare event sets.

        It is about doubled, so that the whitener leaves more of the clip to the other coefficients; and it is limited,
        so that the whitener does not sink every group below the Jacobian's noise.
        """
        d, rarity = self._model.slopes, 2.0 if self._link == "identity" else max(2.0, 1 / self._typical().slope)
        noise = 4 * d * rarity * purse.vector_reach**2 / (self._rows * purse.mu**2)
        return float(1 + min(noise, self._rows / (3 * d**2)))

    def start(self, purse: Purse, rows: float) -> tuple[Floats, Floats]:
        """The model in which no predictor matters, and a whitener that standardises each column."""
        likelihood = self._model.likelihood
        seen, least = overview(likelihood, purse, rows), 10 / (rows * purse.mu + 30)
        self._rows, self._seen = rows, seen
        if self._link == "logit":
            self._eta = float(logit(np.clip(seen.outcome / seen.trials, least / seen.trials, 1 - least / seen.trials)))
        else:
            gaussian = self._link == "identity"
            self._eta = seen.outcome if gaussian else math.log(max(seen.outcome, least))
            if _has_spread(likelihood):
                self._spread = Spread(
                    self._residuals, gaussian, self._eta, seen.sd if gaussian else 1.0, rows, purse.mu
                )
        self._inflation = self._foreseen_inflation(purse)
        self._follow_groups(np.zeros(len(seen.means)), self._inflation)
        means, sds, baseline = seen.means, seen.sds, likelihood.design.baseline
        if baseline.any():
            centring = np.eye(len(means)) - np.outer(baseline, np.where(baseline, 0.0, means))
            whitener = centring / np.where(baseline, np.sqrt(np.abs(means)), sds)
        else:
            whitener = np.diag(1 / np.hypot(means, sds))
        return baseline * (self._eta - seen.offset), whitener / self._deviation()

    def _typical(self) -> Moments:
        trials = self._seen.trials if self._model.likelihood.design.trials else 0.0
        at: Moments = self._residuals.moments(np, self._eta, self._spread.value if self._spread else trials)
        return at

    def _deviation(self) -> float:
        """The deviation of a typical row's score, for each unit of its predictors."""
        at = self._typical()
        return float(at.weight * at.sd)

    def first_gain(self, clip: float) -> float:
        at = self._typical()
        rare = min(1.0, clip * math.sqrt(at.slope)) if self._link != "identity" else 1.0
        return 0.7 * rare * float(at.weight * at.slope) / self._deviation() ** 2

    def own(self, tail: float) -> Any:
        return (self._spread.value, self._spread.tables(tail)) if self._spread else (0.0, ())

    def own_sums(self, purse: Purse, share: float | None) -> list[Sum]:
        return [self._spread.query(purse, share)] if self._spread else []

    def record(self, answers: dict[str, Answer], position: Floats) -> None:
        if self._spread:
            found = self._spread.estimate(answers["spread"])
            self._recorded.append((found, position))
            # The dispersion weights the rows, so it is kept current. A Gaussian's variance only scales them.
            if self._link == "log":
                self._spread.follow(pooled([estimate for estimate, _ in self._recorded]))

    def carry(self, answers: dict[str, Answer], position: Floats, whitener: Floats, step: Floats) -> Floats:
        before = self._deviation()
        self._follow_groups(position + whitener @ step, self._inflation)
        if self._spread:
            self._spread.follow(self._spread.estimate(answers["spread"]))
        return np.eye(len(step)) * before / self._deviation()

    def least_information(self, position: Floats, cap: float) -> Floats:
        return np.asarray(self._seen.gaps.T @ self._seen.gaps * self._deviation() ** 2 / cap)

    def least_diagonal(self, cap: float) -> Floats:
        """That floor for each coefficient alone. A baseline has none, since it must move with the numbers' slopes."""
        gaps = np.diag(self._seen.jumps) * ~self._model.likelihood.design.baseline
        return np.asarray((gaps * self._deviation()) ** 2 / cap)

    def visible(self, position: Floats, whitener: Floats) -> Floats:
        """Raising all of a group's intercepts and lowering the baseline alike changes no row."""
        design, places = self._model.likelihood.design, np.eye(len(position))
        constants = [places[group.span].sum(axis=0) for group in self._model.groups]
        constants += [design.baseline] * bool(design.baseline.any())
        if len(constants) < 2:
            return places
        hidden = np.linalg.qr(np.linalg.solve(whitener, np.diff(constants, axis=0).T))[0]
        return np.asarray(places - hidden @ hidden.T)

    def bend(self, position: Floats, whitener: Floats, step: Floats) -> tuple[float, float]:
        if self._link == "identity":
            return 0.0, 0.0
        typical = float(np.linalg.norm(step)) / self._deviation()
        change = whitener @ step
        # Where the mean is convex, a step overshoots most on the rows far out along a number, and is slow to undo.
        furthest = min(float(np.max(self._convexity * change[:, None] * self._seen.reaches)), FURTHEST * typical)
        return typical, max(typical, furthest, float(np.max(np.abs(self._seen.jumps @ change))))

    @property
    def _convexity(self) -> float:
        """The slope of the log of a typical row's information, against its linear predictor."""
        return -math.tanh(self._eta / 2) if self._link == "logit" else float(self._link == "log")

    def _with_groups(self, found: Evidence, count: int) -> tuple[Floats, list[str]]:
        model = self._model
        found = relinearised(model, found, self._seen.means, self._convexity, self._rng)
        exact = all(prior.kind == "normal" for prior in model.priors[: model.slopes])
        values = group_draws(model, found, count if exact else 20 * model.size + 1_000, self._rng)
        margins = np.append(values[:, : model.slopes].std(axis=0) / 10, [1e-300] * len(model.groups))
        thetas = np.array([prior.free(np, *at) for prior, *at in zip(model.priors, values.T, margins, strict=False)]).T
        if exact:
            return thetas, []
        # Those draws, under a normal that covers the priors, show NUTS where to start and how to scale its steps.
        funnel = Funnel(model)
        powers = funnel.powers(values)
        points = thetas / np.exp(funnel.log_scales(np, powers, thetas))
        root = np.linalg.qr(points - points.mean(axis=0))[1].T / math.sqrt(len(points))
        root += np.diag(np.where(np.ptp(points, axis=0) > 0, 0.0, 1.0))  # for a value held at its prior's edge
        starts, roots = (np.repeat([part], len(found.slopes), axis=0) for part in (np.median(points, axis=0), root))
        around = found.position, np.linalg.inv(found.whitener), powers
        return nuts_draws(_Target(model), around, found, starts, roots, count, self._rng, funnel)

    def _coefficients(self, found: Evidence, count: int) -> tuple[Floats, list[str]]:
        priors = self._model.priors[: self._model.slopes]
        if all(prior.kind == "normal" for prior in priors):
            return normal_draws(found, self.prior, count, self._rng), []
        offsets, roots = normal_posteriors(found, self.prior)
        means, roots = found.position + offsets @ found.whitener.T, found.whitener @ roots
        sds = np.linalg.norm(roots, axis=2)
        starts = np.array([prior.free(np, means[:, i], sds[:, i]) for i, prior in enumerate(priors)]).T
        log_slopes = np.array([prior.log_slope(np, starts[:, i]) for i, prior in enumerate(priors)]).T
        around = found.position, np.linalg.inv(found.whitener)
        return nuts_draws(
            _Target(self._model), around, found, starts, roots / np.exp(log_slopes)[..., None], count, self._rng
        )

    def _without_misfit(self, found: Estimate, offset: Floats, reading: Reading) -> Estimate:
        """Gaussian residuals at a position away from the estimate hold that distance too."""
        assert self._spread
        trace = max(np.trace(reading.jacobian.value), reading.jacobian.noise_sd)
        jacobian = reading.jacobian.value * float(reading.size.value) / trace
        misfit = float(np.clip(offset @ jacobian @ offset / self._rows, 0, 0.8)) * self._spread.value**2
        return Estimate(found.value - misfit, math.hypot(found.sd, misfit / 2))

    def draws(self, measured: Measurement, found: Evidence, count: int) -> tuple[Floats, list[str]]:
        if self._model.groups:
            self._follow_groups(found.position, 1.0)
            thetas, warnings = self._with_groups(legible(found, measured.reading.jacobian), count)
        else:
            thetas, warnings = self._coefficients(found, count)
        if not self._spread or not self._model.likelihood.family.spread:
            return thetas, warnings
        estimates = [estimate for estimate, _ in self._recorded]
        if self._link == "identity":
            middle = np.median(self._model.constrain(np, thetas)[0], axis=0)[: self._model.slopes]
            estimates = [
                self._without_misfit(estimate, np.linalg.solve(found.whitener, middle - position), measured.reading)
                for estimate, position in self._recorded
            ]
        return np.column_stack(
            [thetas, self._spread.draws(estimates, self._model.priors[-1], count, self._rng)]
        ), warnings
