"""A first noisy look at a regression's inputs and outcome, which scales its default priors and starts its search."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.inference.common.budget_tracker import Purse
from hushbayes.inference.common.marginals import Marginal, invent_levels, survey
from hushbayes.models.formula.expressions import Expression
from hushbayes.models.formula.inputs import Input, inputs_of, level_count
from hushbayes.models.formula.outcomes import FollowUp
from hushbayes.models.formula.standardising import Standardising, invented_count, standardise
from hushbayes.models.likelihood import Likelihood

_FEWEST_EVENTS = 10.0  # over μ: a rate below this many cannot be told from 0


@dataclass(frozen=True)
class Overview:
    """The standardised terms, and the model in which none of them matters."""

    terms: Standardising
    eta: float  # a typical row's linear predictor; for survival, the log of its expected events
    baseline: float  # the coefficient that gives it
    outcome_sd: float  # of the outcome less the offset
    trials: float


def _logged(count: Expression) -> Expression:
    return Expression("log1p", (count,), math.log1p(count.lower), math.log1p(count.upper))


@dataclass(frozen=True)
class _Columns:
    """A row's numbers and indicators, for the survey."""

    likelihood: Likelihood

    @property
    def responses(self) -> dict[str, Expression]:
        """What is surveyed beside the predictors. A count is surveyed by its logarithm."""
        design = self.likelihood.design
        outcome = self.likelihood.outcome
        found = {"outcome": _logged(outcome) if self.likelihood.family.is_count else outcome, "offset": design.offset}
        if design.trials:
            found["trials"] = _logged(design.trials)
        if design.follow_up:
            found |= {"entry": design.follow_up.entry, "time": design.follow_up.time}
        return found

    @property
    def _all(self) -> list[Input]:
        return list(dict.fromkeys([*inputs_of(self.likelihood.design), *self.responses.values()]))

    @property
    def numbers(self) -> list[Expression]:
        numbers = (value for value in self._all if isinstance(value, Expression) and not value.binary)
        return [number for number in numbers if number.lower < number.upper]

    @property
    def factors(self) -> list[Input]:
        return [value for value in self._all if level_count(value)]

    def __call__(self, row: Row) -> tuple[Any, Any]:
        positions = (value(row) if isinstance(value, Expression) else value.position(row) for value in self.factors)
        levels = (place == np.arange(level_count(value)) for place, value in zip(positions, self.factors, strict=True))
        return jnp.array([number(row) for number in self.numbers], float), jnp.concatenate([jnp.zeros(0), *levels])


def _exposures(follow_up: FollowUp, entry: Marginal, time: Marginal) -> Floats:
    """A row's mean time at risk in each interval: that until its time, less that until its entry."""
    until_entry, until_time = (
        seen.weights @ follow_up.exposures(follow_up.edges[0], seen.knots, np) for seen in (entry, time)
    )
    found = np.maximum(until_time - until_entry, 0)
    # The histograms are coarse, so no interval is taken to be empty.
    whole = max(found.sum(), time.sd / 5)
    return np.asarray(np.maximum(found, np.minimum(np.diff(follow_up.edges), whole) / 10 / len(found)))


def _marginals(columns: _Columns, purse: Purse, people: float) -> dict[Input, Marginal]:
    """Of every input and response. A factor's knots are its levels' positions."""
    ranges = np.array([(number.lower, number.upper) for number in columns.numbers]).reshape(-1, 2)
    seen, shares = survey(purse, people, columns, ranges, len(columns.factors))
    marginals: dict[Input, Marginal] = {
        value: Marginal(np.array([value.lower]), np.ones(1), np.zeros(1), True) for value in columns.responses.values()
    }
    marginals |= dict(zip(columns.numbers, seen, strict=True))
    for factor in columns.factors:
        own, shares = np.split(shares, [level_count(factor)])
        marginals[factor] = Marginal(np.arange(len(own), dtype=float), own / own.sum(), np.zeros(len(own)), True)
    return marginals


def _terms(likelihood: Likelihood, marginals: dict[Input, Marginal], rng: np.random.Generator) -> Standardising:
    count = invented_count(likelihood.design)
    values: dict[Input, Any] = {}
    for value in inputs_of(likelihood.design):
        seen = marginals[value]
        if isinstance(value, Expression) and not value.binary:
            values[value] = seen.invent(count, np.array([value.lower, value.upper]), rng)
        else:
            values[value] = invent_levels(seen.weights, count, rng)
    return standardise(likelihood.design, values, [value for value in values if not marginals[value].resolved])


def overview(likelihood: Likelihood, purse: Purse, people: float, rng: np.random.Generator) -> Overview:
    design = likelihood.design
    family = likelihood.family
    columns = _Columns(likelihood)
    marginals = _marginals(columns, purse, people)
    terms = _terms(likelihood, marginals, rng)
    seen = {name: marginals[value] for name, value in columns.responses.items()}
    for name in ("outcome",) * family.is_count + ("trials",) * bool(design.trials):
        seen[name] = replace(seen[name], knots=np.expm1(seen[name].knots))

    trials = max(seen["trials"].mean, 1.0) if design.trials else 1.0
    margin = _FEWEST_EVENTS / (people * purse.mu + 3 * _FEWEST_EVENTS) / trials
    lowest, highest = family.link.mean_range
    eta = float(family.link(np.clip(seen["outcome"].mean / trials, lowest + margin, highest - margin)))
    baseline = eta - seen["offset"].mean
    if design.follow_up:
        exposures = _exposures(design.follow_up, seen["entry"], seen["time"])
        baseline -= math.log(exposures.sum())
        covariance = terms.covariance.copy()
        covariance[np.diag_indices(len(exposures))] = exposures / exposures.sum()
        terms = replace(terms, covariance=covariance)
    outcome_sd = math.hypot(seen["outcome"].sd, seen["offset"].sd * family.link.is_linear)
    return Overview(terms, eta, baseline, outcome_sd, trials)
