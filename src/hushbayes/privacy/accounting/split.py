"""One budget divided among several releases, under one charge."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import compose, gdp
from hushbayes.privacy.budget import SMALLEST_DELTA, SMALLEST_EPSILON, Budget
from hushbayes.privacy.charge import Account, Charge, as_written, rounded
from hushbayes.privacy.costs import Gaussians
from hushbayes.privacy.receipt import Receipt

_MARGIN = 1 - 1e-9  # of μ, for the rounding in going to ε and back


def _mu(*costs: Charge) -> float:
    """The μ of those costs that are Gaussian, together."""
    return math.sqrt(2 * math.fsum(cost.rho or 0 for cost in costs if cost.gaussian)) * (1 + 1e-15)


def _part(whole: Budget, epsilon: Fraction | float, delta: Fraction | float) -> Budget:
    if epsilon < SMALLEST_EPSILON or delta < SMALLEST_DELTA:
        raise BudgetError("One part's share of the budget is too small to use. Raise its weight, or epsilon.")
    return replace(whole, epsilon=rounded(epsilon, up=False, digits=12), delta=rounded(delta, up=False, digits=12))


def _gaussian_part(whole: Budget, mu: float, delta: Fraction) -> Budget:
    below = rounded(delta, up=False, digits=12)
    return _part(whole, gdp.epsilon_of(mu * _MARGIN, below), below)


def divide(budget: Budget, kinds: Sequence[Charge], weights: Sequence[float]) -> list[Budget]:
    """A budget for each part, given what it would charge for any budget. `Plan` checks the result.

    The Gaussian parts pool their weights' share of ε and divide its μ². Each other part takes its share of ε alone.
    """
    parts = [(kind, Fraction(weight)) for kind, weight in zip(kinds, weights, strict=True)]
    pooled = sum(weight for kind, weight in parts if kind.gaussian)
    epsilon = as_written(budget.epsilon) / sum(weight for _, weight in parts)
    delta = as_written(budget.delta) / (sum(weight for kind, weight in parts if kind.delta) or 1)

    def own(kind: Charge, weight: Fraction) -> Budget:
        if not kind.gaussian:
            return _part(budget, epsilon * weight, delta * weight if kind.delta else budget.delta)
        pool = _part(budget, epsilon * pooled, delta * pooled)
        mu = gdp.mu_of(pool.epsilon, pool.delta) * math.sqrt(weight / pooled)
        return _gaussian_part(budget, mu, as_written(pool.delta))

    return [own(*part) for part in parts]


def remainder(budget: Budget, first: Charge, kind: Charge) -> Budget:
    """What the Gaussian cost `first` leaves for a release that charges like `kind`. `Plan` checks the result."""
    delta = as_written(budget.delta) - as_written(first.extra_delta)
    if kind.gaussian:
        mu = gdp.mu_of(budget.epsilon, rounded(delta, up=False))
        return _gaussian_part(budget, math.sqrt(max(mu**2 - _mu(first) ** 2, 1e-30)), delta)
    delta /= 2 if kind.delta else 1
    taken = gdp.epsilon_of(_mu(first) / _MARGIN, rounded(delta, up=False))
    return _part(budget, as_written(budget.epsilon) - as_written(taken), delta)


class _Share:
    """An account that takes one charge, within a cost that is paid for already."""

    def __init__(self, plan: "Plan", allowed: Charge) -> None:
        self._plan = plan
        self._allowed = allowed
        self._used = False

    def charge(self, cost: Charge) -> None:
        most = self._allowed
        within = (
            (cost.neighbours, cost.unit) == (most.neighbours, most.unit)
            and (cost.gaussian if most.gaussian else cost.epsilon <= most.epsilon and cost.delta <= most.delta)
            and (most.rho is None or (cost.rho is not None and cost.rho <= most.rho))
            and cost.extra_delta <= most.extra_delta
        )
        if self._used or not (self._plan.paid and within):
            raise BudgetError("This part costs more than the plan has paid for.")
        self._used = True

    def file(self, receipt: Receipt) -> None: ...


class Plan:
    """Several releases whose costs are all fixed before the first begins.

    Claim: the releases charged to `accounts` stay, together, within `cost`, and that is within the budget.
    Argument: no account takes a charge until the whole is paid for, nor a second one, nor one beyond its cost. The
        Gaussian parts compose exactly, to the root of the sum of their μ² (see `exact`), outside events whose chances
        are their `extra_delta`. The other parts' ε and δ are added to that. Where every part has a ρ, those add too.
    Not covered: a Gaussian part that uses the answers of a part of another kind.
    """

    def __init__(self, budget: Budget, costs: Sequence[Charge]) -> None:
        if any((cost.neighbours, cost.unit) != (budget.neighbours, budget.unit) for cost in costs):
            raise BudgetError("The parts of one plan must share a neighbour relation and a unit.")
        self._budget = budget
        self._costs = tuple(costs)
        self.paid = False
        self.accounts: tuple[Account, ...] = tuple(_Share(self, cost) for cost in costs)
        added = sum((as_written(cost.epsilon) for cost in costs if not cost.gaussian), Fraction(0))
        spare = as_written(budget.delta) - sum(as_written(c.extra_delta if c.gaussian else c.delta) for c in costs)
        mu = _mu(*costs)
        if spare < (SMALLEST_DELTA if mu else 0):
            raise BudgetError(f"This plan costs more than delta = {budget.delta:g}.")
        self._pooled = gdp.epsilon_of(mu, rounded(spare, up=False)) if mu else 0.0
        if added + as_written(self._pooled) > as_written(budget.epsilon):
            raise BudgetError(f"This plan costs more than epsilon = {budget.epsilon:g}.")
        rhos = [as_written(cost.rho) for cost in costs if cost.rho is not None]
        self.cost = Charge(
            budget.epsilon,
            budget.delta if any(cost.delta for cost in costs) else 0.0,
            budget.neighbours,
            budget.unit,
            rounded(sum(rhos, Fraction(0)), up=True) if len(rhos) == len(costs) else None,
            rounded(sum((as_written(cost.extra_delta) for cost in costs), Fraction(0)), up=True),
            all(cost.gaussian for cost in costs),
        )

    def pay(self, account: Account) -> None:
        account.charge(self.cost)
        self.paid = True

    @property
    def shares(self) -> list[float]:
        """Each part's share of ε. The Gaussian parts divide theirs as they divide μ²."""
        whole = _mu(*self._costs)
        each = [self._pooled * (_mu(c) / whole) ** 2 if c.gaussian else c.epsilon for c in self._costs]
        return [epsilon / sum(each) for epsilon in each]

    def accountant(self, titles: Sequence[str]) -> dict[str, Any]:
        """The plan as a receipt states it."""
        names = ["exact Gaussian"] * any(cost.gaussian for cost in self._costs)
        names += ["added (epsilon, delta)"] * (not self.cost.gaussian)
        parts = [
            {"part": title, "kind": "gaussians", "mu": _mu(cost)}
            | ({"threshold delta": cost.extra_delta} if cost.extra_delta else {})
            if cost.gaussian
            else {"part": title, "kind": "added", "epsilon": cost.epsilon, "delta": cost.delta}
            for title, cost in zip(titles, self._costs, strict=True)
        ]
        stated: dict[str, Any] = {"mu": _mu(*self._costs)} if self.cost.gaussian else {}
        if self.cost.gaussian and not self.cost.extra_delta:  # a threshold's δ cannot be made smaller afterwards
            stated = compose.statement((Gaussians(stated["mu"]),), self._budget)
        return stated | {"name": " and ".join(names), "plan": parts}
