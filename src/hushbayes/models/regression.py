"""A formula with a family and priors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.contract.errors import HushbayesError, suggest
from hushbayes.contract.queries import Floats, Row
from hushbayes.contract.schema import Schema, folded
from hushbayes.models.families import Family, family_named, family_of
from hushbayes.models.formula.design import Design
from hushbayes.models.formula.expressions import Expression
from hushbayes.models.model import Normal
from hushbayes.models.priors import Prior

# A default prior's deviation, in units of the link or of a fifth of a Gaussian outcome's range. It is for a change of
# level, or of a twentieth of a number's range, since bounds are often far wider than the data.
_DEFAULT_SCALE = 2.5
_CENTRED = ", with each number at the middle of its bounds"


def _short(value: float) -> float:
    """Three significant digits, so that the printed prior is the prior."""
    return float(f"{value:.3g}")


@dataclass(frozen=True)
class Likelihood:
    """All that touches a row. It is apart from the priors so that changing them compiles nothing again."""

    design: Design
    outcome: Expression
    family: Family

    def _third(self, coefficients: Any, spread: Any, eta: Any, row: Row) -> Any:
        """See `Family.log_likelihood`."""
        if follow_up := self.design.follow_up:
            baseline = coefficients[: len(follow_up.edges) - 1]
            return jnp.exp(eta - self.design.blocks[0].dot(baseline, row)) * (follow_up(row) @ jnp.exp(baseline))
        return self.design.trials(row) if self.design.trials else spread

    def __call__(self, coefficients: Any, spread: Any, row: Row) -> Any:
        eta = self.design.linear_predictor(coefficients, row)
        return self.family.log_likelihood(self.outcome(row), eta, self._third(coefficients, spread, eta, row))

    def gradient(self, coefficients: Any, spread: Any, row: Row) -> tuple[Any, Any]:
        """The chain rule by hand, which is several times faster than differentiating through each term."""
        eta, x = self.design.linear_predictor(coefficients, row), self.design.predictors(row)
        if follow_up := self.design.follow_up:
            (baseline, _), (last, others) = (jnp.split(v, [len(follow_up.edges) - 1]) for v in (coefficients, x))
            residuals = self.outcome(row) * last - follow_up(row) * jnp.exp(baseline + eta - last @ baseline)
            return jnp.concatenate([residuals, others * residuals.sum()]), 0.0
        third = self._third(coefficients, spread, eta, row)
        residual, by_spread = jax.grad(self.family.log_likelihood, (1, 2))(self.outcome(row), eta, third)
        return x * residual, by_spread


@dataclass(frozen=True)
class Group:
    """Varying intercepts: the coefficients in `span` are normal around 0, and their deviation is a parameter."""

    term: str
    span: slice

    @property
    def name(self) -> str:
        return f"sd({self.term})"


def _groups(design: Design) -> tuple[Group, ...]:
    return tuple(Group(block.term, span) for block, span in design.spans if block.varying)


def _default_priors(likelihood: Likelihood) -> dict[str, Prior]:
    """Weakly informative, and scaled by the schema alone."""
    design, outcome, family = likelihood.design, likelihood.outcome, likelihood.family
    identity = family.link.is_linear
    unit = (outcome.upper - outcome.lower) / 5 if identity else 1.0
    spans = np.ptp(design.ranges, axis=1)
    likely_binary = (design.ranges == (0, 1)).all(axis=1)
    scales = _DEFAULT_SCALE * unit / np.select([design.indicators, likely_binary], [1.0, 0.5], spans / 20)
    # The rows may lie anywhere within the bounds, so the baseline must be able to cancel any of the slopes.
    reach = np.sum(np.where(design.indicators, 0.0, scales * spans / 2) ** 2)
    own = math.log(2 + outcome.upper) if family.link.name == "log" else _DEFAULT_SCALE * unit
    if design.follow_up:
        own = 2 * _DEFAULT_SCALE  # neither how rare the event is nor how long most rows are followed is known
    wide = math.sqrt(max(own, _DEFAULT_SCALE * unit) ** 2 + reach + (design.offset.upper - design.offset.lower) ** 2)
    centre = ((outcome.lower + outcome.upper) * identity - design.offset.lower - design.offset.upper) / 2
    if design.follow_up:
        centre -= math.log(design.follow_up.edges[-1] - design.follow_up.edges[0])
    priors = {
        name: Prior("normal", (float(f"{centre:.6g}"), _short(wide)) if baseline else (0.0, _short(scale)))
        for name, baseline, scale in zip(design.names, design.baseline, scales, strict=True)
    }
    priors |= {group.name: Prior("half_normal", (_short(unit),)) for group in _groups(design)}
    if family.spread:
        priors[family.spread] = Prior("log_normal", (_short(math.log(unit / 2)), 2.5))
    if len(priors) < len(design.names) + len(_groups(design)) + bool(family.spread):
        raise HushbayesError("A column has the name of a group's deviation, such as sd(hospital). Rename it.")
    return priors


def _own_priors(design: Design, names: list[str], given: Mapping[str, Any]) -> dict[str, Prior]:
    """The user's priors, by parameter. A prior on one coefficient overrides the prior on its whole term."""
    targets: dict[str, list[str]] = {}
    for block in design.blocks:
        targets.setdefault(block.term, []).extend(block.names)
    targets |= {name: [name] for name in names}
    spellings, found = {folded(name): name for name in targets}, dict[str, Prior]()
    keys = {key: key if key in targets else spellings.get(folded(str(key)), str(key)) for key in given}
    for written, key in sorted(keys.items(), key=lambda pair: pair[1] in names):
        if key not in targets:
            raise HushbayesError(f"A prior is set on {key!r}, which is not in the model.{suggest(key, targets)}")
        for group in _groups(design):
            if targets[key][0] in design.names[group.span]:
                raise HushbayesError(f"{key} is a varying intercept. Set the prior on their deviation, {group.name}.")
        try:
            prior = Prior.of(given[written])
        except HushbayesError as error:
            raise HushbayesError(f"In the prior on {key!r}: {error}") from None
        if key in names[len(design.names) :] and prior.support[0] < 0:
            raise HushbayesError(f"{key} is positive, so its prior must be too, such as half_normal(1).")
        found |= dict.fromkeys(targets[key], prior)
    return found


@dataclass(frozen=True)
class Regression:
    """A generalised linear model. Its parameters are the coefficients, each group's deviation, and the spread."""

    formula: str
    likelihood: Likelihood
    priors: tuple[Prior, ...]  # for a varying intercept, a normal that covers its prior
    # Whether the baseline has its default prior, which is on the linear predictor at the middle of the bounds.
    centred: bool

    @classmethod
    def compile(cls, formula: str, family: str | None, schema: Schema, priors: Mapping[str, Any]) -> "Regression":
        if family is not None:
            family_named(family)  # a family that is refused says more than the faults of a formula written for it
        design = Design.compile(formula, schema)
        chosen = family_of(family, design)
        likelihood = Likelihood(design, chosen.outcome(design.outcome), chosen)
        found = _default_priors(likelihood)
        own = _own_priors(design, list(found), priors)
        found |= own
        for group in _groups(design):
            found |= dict.fromkeys(design.names[group.span], Prior("normal", (0.0, 2 * found[group.name].rough[0])))
        baseline = set(compress(design.names, design.baseline))
        centred = bool(baseline) and baseline.isdisjoint(own) and not design.indicators.all()
        return cls(formula, likelihood, tuple(found.values()), centred)

    @classmethod
    def described(cls, description: Mapping[str, Any], schema: Schema) -> "Regression":
        """The model of which `describe` gave this description."""
        texts = {name: text for name, text in description["priors"].items() if not name.startswith("(1 | ")}
        priors = {name: text.removesuffix(_CENTRED) for name, text in texts.items()}
        model = cls.compile(description["formula"], description["family"], schema, priors)
        return replace(model, centred=priors != texts)

    @property
    def size(self) -> int:
        return len(self.priors)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.likelihood.design.columns

    @property
    def names(self) -> tuple[str, ...]:
        spread = self.likelihood.family.spread
        return (*self.likelihood.design.names, *(group.name for group in self.groups), *([spread] if spread else []))

    @property
    def groups(self) -> tuple[Group, ...]:
        return _groups(self.likelihood.design)

    @property
    def varying(self) -> Any:
        """Which coefficients are varying intercepts."""
        return self.likelihood.design.each([block.varying for block in self.likelihood.design.blocks])

    @property
    def slopes(self) -> int:
        """The number of coefficients."""
        return len(self.likelihood.design.names)

    def _centring(self) -> Floats:
        """The map from the coefficients to what their priors are on."""
        design = self.likelihood.design
        middles = np.where(design.indicators, 0.0, design.ranges.mean(axis=1))
        return np.eye(self.slopes) + np.outer(design.baseline, middles) * self.centred

    def constrain(self, xp: Any, theta: Any) -> tuple[Any, Any]:
        """The named values of `theta` along its last axis, and the log Jacobian. It may stop before the spread."""
        values, log_slope = theta, 0.0
        for i, prior in enumerate(self.priors[: theta.shape[-1]]):
            if math.isfinite(prior.support[0]):
                value, slope = prior.constrain(xp, theta[..., i])
                values, log_slope = (
                    xp.where(np.arange(theta.shape[-1]) == i, value[..., None], values),
                    log_slope + slope,
                )
        return values, log_slope

    def log_likelihood(self, theta: Any, row: Row) -> Any:
        values, _ = self.constrain(jnp, theta)
        return self.likelihood(values[: self.slopes], values[-1], row)

    def gradient(self, theta: Any, row: Row) -> Any:
        """Of `log_likelihood`."""
        values, slopes = jax.jvp(lambda free: self.constrain(jnp, free)[0], (theta,), (jnp.ones_like(theta),))
        gradient, spread = self.likelihood.gradient(values[: self.slopes], values[-1], row)
        rest = [0.0] * len(self.groups) + [spread] * bool(self.likelihood.family.spread)
        return slopes * (jnp.append(gradient, jnp.array(rest)) if rest else gradient)

    def log_prior(self, theta: Any) -> Any:
        values, total = self.constrain(jnp, theta)
        values = values.at[: self.slopes].set(self._centring() @ values[: self.slopes])
        for group, deviation in zip(self.groups, values[self.slopes :], strict=False):
            total -= jnp.sum((values[group.span] / deviation) ** 2 / 2 + jnp.log(deviation))
        normal = np.flatnonzero(~self.varying & [prior.kind == "normal" for prior in self.priors[: self.slopes]])
        centres, scales = np.array([prior.rough for prior in self.priors])[normal].T
        total -= jnp.sum(((values[normal] - centres) / scales) ** 2) / 2
        others = ((i, prior) for i, prior in enumerate(self.priors[: len(theta)]) if prior.kind != "normal")
        return total + sum(prior.log_density(jnp, values[i]) for i, prior in others)

    def coefficient_prior(self) -> Normal:
        """A normal that covers the prior on the coefficients, and equals it where all their priors are normal."""
        centres, scales = np.array([prior.rough for prior in self.priors[: self.slopes]]).T
        centring = self._centring()
        return Normal(np.linalg.solve(centring, centres), centring / scales[:, None])

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        values = np.array([prior.draws(count, rng) for prior in self.priors])
        for group, deviations in zip(self.groups, values[self.slopes :], strict=False):
            values[group.span] = deviations * rng.standard_normal(values[group.span].shape)
        values[: self.slopes] = np.linalg.solve(self._centring(), values[: self.slopes])
        return dict(zip(self.names, values, strict=True))

    def prior_centre(self) -> Floats:
        centres = [*self.coefficient_prior().mean, *(prior.rough[0] for prior in self.priors[self.slopes :])]
        return np.array([prior.free(np, centre, 1e-300) for prior, centre in zip(self.priors, centres, strict=True)])

    def check_table(self, rows: int) -> None:
        """A formula can hold no table."""

    def values(self, thetas: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, self.constrain(np, thetas)[0].T, strict=True))

    def describe(self) -> dict[str, Any]:
        design, family = self.likelihood.design, self.likelihood.family
        priors = dict(zip(self.names, map(str, self.priors), strict=True))
        if self.centred:
            for name in np.array(design.names)[design.baseline]:
                priors[name] += _CENTRED
        varying = set(compress(design.names, self.varying))
        priors = {name: text for name, text in priors.items() if name not in varying}
        priors |= {f"(1 | {group.term})": f"normal(0, {group.name})" for group in self.groups}
        ratios = {
            "ratio": family.ratio,
            "ratios": list(compress(design.names, ~design.baseline)) if family.ratio else [],
        }
        return {
            "formula": self.formula,
            "family": family.name,
            "link": family.link.name,
            "priors": priors,
            **ratios,
            **({"event": design.event} if design.event and family.is_event else {}),
            "references": list(dict.fromkeys(name for block in design.blocks for name in block.references)),
        }
