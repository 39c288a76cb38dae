"""One budget over several releases."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.pld.common import DifferentialPrivacyParameters
from support import column, session_on

from hushbayes.api.division import divide, remainder
from hushbayes.base.errors import BudgetError
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.accounting.split import Composition
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Charge, Unrecorded
from hushbayes.privacy.custodian import Custodian
from hushbayes.privacy.mechanisms.counts import RowCount
from hushbayes.privacy.plans import GaussianPlan
from hushbayes.privacy.split import Split
from hushbayes.schema.schema import Schema

KINDS = {
    "gaussian": lambda budget: GaussianPlan(budget).charge,
    "pure": lambda budget: Charge.pure(budget.epsilon, budget.neighbours),
    "sampled": lambda budget: Charge(budget.epsilon, budget.delta, budget.neighbours),
}
MIXES = [["gaussian"] * 4, ["pure"] * 3, ["sampled"] * 3, ["gaussian", "pure", "gaussian", "sampled"], ["gaussian"]]


def costs_of(budget, kinds):
    budgets = divide(budget, [KINDS[kind](budget) for kind in kinds], [1, 0.3, 7, 2][: len(kinds)])
    return [KINDS[kind](own) for kind, own in zip(kinds, budgets, strict=True)]


def composed(budget, costs):
    return Composition(budget, dict(enumerate(costs)))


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
    assert sum(composed(budget, costs).shares.values()) == pytest.approx(1)
    with pytest.raises(BudgetError):
        composed(replace(budget, epsilon=budget.epsilon * 0.9999), costs)


@pytest.mark.parametrize("kind", KINDS)
def test_the_remainder_allows_for_a_thresholds_delta(kind):
    budget, rho = Budget(1, 1e-6), gdp.mu_of(1, 1e-6) ** 2 / 10
    first = Charge(1, 1e-6, budget.neighbours, rho=rho, extra_delta=4e-7, gaussian=True)
    costs = [first, KINDS[kind](remainder(budget, first, KINDS[kind](budget)))]
    plan = composed(budget, costs)
    assert oracle_delta(costs, 1.001) <= 6e-7
    assert (plan.charge.extra_delta, plan.charge.rho is None) == (4e-7, kind == "sampled")
    with pytest.raises(BudgetError):
        composed(budget, [replace(first, extra_delta=4.1e-7), costs[1]])


def test_a_share_takes_one_charge_within_its_cost_once_the_whole_is_paid():
    costs = costs_of(Budget(1), ["gaussian", "pure"])
    plan = Split(composed(Budget(1), costs), Unrecorded(), Custodian(), lambda: None)
    with pytest.raises(BudgetError):
        plan.accounts[0].charge(costs[0])
    plan.charge()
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


def test_a_split_session_makes_one_charge_and_files_one_receipt():
    charges = []
    receipts = []
    whole = Budget(1)
    session = session_on(column([1.0]), whole, account=SimpleNamespace(charge=charges.append, file=receipts.append))
    budgets = dict(zip("ab", divide(whole, [GaussianPlan(whole).charge] * 2, [1, 3]), strict=True))
    split, parts = session.split(Composition(whole, {name: GaussianPlan(own).charge for name, own in budgets.items()}))
    split.charge()
    for again in (split.charge, lambda: session.charge(GaussianPlan(whole))):
        with pytest.raises(BudgetError):
            again()
    for name, part in parts.items():
        part.charge(GaussianPlan(budgets[name]))
        part.ask(RowCount(1))
        part.close({})

    receipt, views = split.close_study("A study", Schema({}))
    assert ([charge.epsilon for charge in charges], receipts) == ([1], [receipt])
    assert [used.share for used in receipt.mechanisms] == pytest.approx([0.25, 0.75])
    mus = [used.parameters["sensitivity"] / used.parameters["noise_sd"] for used in receipt.mechanisms]
    assert 0.999 < gdp.epsilon_of(math.hypot(*mus), 1e-6) <= 1
    assert [(view.epsilon, view.part_of_study) for view in views.values()] == [(1, True)] * 2
    assert not receipt.part_of_study
    with pytest.raises(BudgetError, match="written already"):
        split.close_study("Again", Schema({}))


def test_a_part_that_the_receipt_calls_stopped_answers_nothing_afterwards():
    half = Budget(0.5, 5e-7)
    session = session_on(column([1.0]), Budget(1))
    session.public_rows()
    split, parts = session.split(Composition(Budget(1), dict.fromkeys("ab", Charge.of(half))))
    split.charge()
    for part in parts.values():
        part.charge(GaussianPlan(half))
    parts["a"].close({})
    receipt, _ = split.close_study("A study", Schema({}))
    assert receipt.size_is_public
    with pytest.raises(BudgetError, match="nothing more"):
        parts["b"].ask(RowCount(1))


@pytest.mark.parametrize("lacking", [{"rho": None}, {"delta": 0}], ids=str)
def test_a_gaussian_part_states_all_its_cost(lacking):
    with pytest.raises(BudgetError, match="needs a rho and a delta"):
        replace(GaussianPlan(Budget(1)).charge, **lacking)
