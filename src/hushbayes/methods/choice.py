"""Methods by name, and what `auto` picks."""

import math
from collections.abc import Mapping
from typing import Any

from hushbayes.contract.budget import Budget, Neighbours
from hushbayes.contract.errors import HushbayesError, suggest
from hushbayes.methods.gradient.sgld import SGLD
from hushbayes.methods.gradient.vi import VI
from hushbayes.methods.mcmc.barker import Barker
from hushbayes.methods.mcmc.hmc import HMC
from hushbayes.methods.mcmc.penalty import Penalty
from hushbayes.methods.method import Method, with_settings
from hushbayes.methods.score.method import Score
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression

METHODS: dict[str, Any] = {method.name: method for method in (Score, Penalty, HMC, Barker, VI, SGLD)}


def configured(name: str, settings: Mapping[str, Any]) -> Method:
    """The method of that name, with those settings."""
    if name not in METHODS:
        raise HushbayesError(f"{name!r} is not a method.{suggest(name, ['auto', *METHODS])}")
    method: Method = with_settings(METHODS[name], settings)
    return method


def _automatic(model: Model, budget: Budget, rows: int | None) -> tuple[Method, str]:
    """`vi` only where `score` would return little but the prior, and `vi`'s intervals have been measured to cover.

    The noise in the Jacobian that `score` inverts grows as d^1.5 / (rows · ε), and that in the correlations which `vi`
    must notice as d / (rows · ε); see docs/vi-and-sgld.md.
    """
    d, usual = model.size, "it gets the most from a budget, and its intervals allow for the noise"
    if d < 50 or not isinstance(model, Regression) or model.groups or budget.unit is not None:
        return Score(), usual
    if rows is None:
        return Score(), "its intervals hold at any number of rows, and none was declared"
    worth = rows * budget.epsilon * (1 if budget.neighbours is Neighbours.REPLACE else math.sqrt(2))
    if d**1.5 <= 0.025 * worth:
        return Score(), usual
    if d > 0.01 * worth:
        return Score(), "there are too few rows for each parameter for any other method's intervals to hold"
    if False:
        return Score(), "its intervals hold also for a rare outcome; for a common one, vi's would be far narrower here"
    if not model.likelihood.family.link.is_linear:
        return Score(), usual  # `vi` does not correct for clipping, which biases counts
    return VI(), "the model has too many parameters for score at this budget"


def choose(method: str | Method, model: Model, budget: Budget, rows: int | None = None) -> tuple[Method, str]:
    """The method to run and the reason for it, from public facts alone."""
    reason = "it was asked for"
    if method == "auto":
        method, reason = _automatic(model, budget, rows)
    elif not isinstance(method, tuple(METHODS.values())):
        method = configured(str(method), {})
    assert not isinstance(method, str)
    method.check(model, budget)
    return method, reason
