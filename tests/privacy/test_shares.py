"""One budget over several releases."""

import math
from dataclasses import replace

import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.pld.common import DifferentialPrivacyParameters

from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.accounting.split import Plan
from hushbayes.privacy.accounting.split import divide
from hushbayes.privacy.accounting.split import remainder
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.charge import Unrecorded

KINDS = {
    "gaussian": compose.gaussian_charge,
    "pure": lambda budget: compose.pure_charge(budget.epsilon, budget.neighbours),
    "sampled": lambda budget: Charge(budget.epsilon, budget.delta, budget.neighbours),
}
MIXES = [["gaussian"] * 4, ["pure"] * 3, ["sampled"] * 3, ["gaussian", "pure", "gaussian", "sampled"], ["gaussian"]]


def costs_of(budget, kinds):
    budgets = divide(budget, [KINDS[kind](budget) for kind in kinds], [1, 0.3, 7, 2][: len(kinds)])
    return [KINDS[kind](own) for kind, own in zip(kinds, budgets, strict=True)]


def oracle_delta(costs, epsilon):
    """The worst mechanisms that these charges allow, composed by another library."""
    whole = pld.identity()
    for cost in costs:
        whole = whole.compose(
            pld.from_gaussian_mechanism((2 * cost.rho) ** -0.5)
            if cost.gaussian
            else pld.from_privacy_parameters(DifferentialPrivacyParameters(cost.epsilon, cost.delta))
        )
    return whole.get_delta_for_epsilon(epsilon)


@pytest.mark.parametrize("kinds", MIXES, ids="-".join)
def test_a_divided_budget_holds_by_an_independent_accountant(kinds):
    costs = costs_of(Budget(1, 1e-6), kinds)
    assert oracle_delta(costs, 1.001) <= 1e-6 < oracle_delta(costs, 0.8)  # the oracle rounds each loss up


@pytest.mark.parametrize("kinds", MIXES, ids="-".join)
@pytest.mark.parametrize(
    "budget", [Budget(0.01, 1e-9), Budget(0.3, 1e-5), Budget(1, 1e-6), Budget(1e4, 1e-28)], ids=str
)
def test_a_division_fits_its_budget_and_no_smaller_one(budget, kinds):
    costs = costs_of(budget, kinds)
    assert sum(Plan(budget, costs).shares) == pytest.approx(1)
    with pytest.raises(BudgetError):
        Plan(replace(budget, epsilon=budget.epsilon * 0.9999), costs)


@pytest.mark.parametrize("kind", KINDS)
def test_the_remainder_allows_for_a_thresholds_delta(kind):
    budget, rho = Budget(1, 1e-6), gdp.mu_of(1, 1e-6) ** 2 / 10
    first = Charge(1, 1e-6, budget.neighbours, rho=rho, extra_delta=4e-7, gaussian=True)
    costs = [first, KINDS[kind](remainder(budget, first, KINDS[kind](budget)))]
    plan = Plan(budget, costs)
    assert oracle_delta(costs, 1.001) <= 6e-7
    assert (plan.cost.extra_delta, plan.cost.rho is None) == (4e-7, kind == "sampled")
    with pytest.raises(BudgetError):
        Plan(budget, [replace(first, extra_delta=4.1e-7), costs[1]])


def test_a_share_takes_one_charge_within_its_cost_once_the_whole_is_paid():
    costs = costs_of(Budget(1), ["gaussian", "pure"])
    plan = Plan(Budget(1), costs)
    with pytest.raises(BudgetError):
        plan.accounts[0].charge(costs[0])
    plan.pay(Unrecorded())
    for place, change in [
        (0, {"rho": math.nextafter(costs[0].rho, 1)}),
        (0, {"gaussian": False}),
        (0, {"extra_delta": 1e-9}),
        (0, {"unit": "id"}),
        (1, {"neighbours": Neighbours.ADD_REMOVE}),
        (1, {"delta": 1e-9}),
        (1, {"epsilon": 0.3}),
        (1, {"rho": None}),
    ]:
        with pytest.raises(BudgetError):
            plan.accounts[place].charge(replace(costs[place], **change))
    plan.accounts[0].charge(costs[0])
    with pytest.raises(BudgetError):
        plan.accounts[0].charge(costs[0])
