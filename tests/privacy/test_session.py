"""The session: its plan, its charge, its receipt, and the clipped sums that it releases."""

import math
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import charged, column, lots_plan, session_on

from hushbayes import BudgetError, HushbayesError
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import Budget, HypotheticalBudget, Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.costs import Gaussians, Pure, Share
from hushbayes.privacy.guards import Screening
from hushbayes.privacy.mechanisms.clipped_sum import ClippedSums, LotSum
from hushbayes.privacy.mechanisms.counts import RowCount
from hushbayes.privacy.plans import GaussianPlan, SampledPlan
from hushbayes.privacy.queries import ROW_KEY, Form, Sum
from hushbayes.privacy.readings import StoredRows
from hushbayes.privacy.session import Session
from hushbayes.privacy.source import Source
from hushbayes.schema.schema import Schema


def value(public, row):
    return {"v": row["x"], "wide": jnp.zeros(4_000), "square": jnp.zeros(60)}


def ask(session, share=1.0, name="v", bound=1.0, form=Form.VECTOR, function=value):
    return session.ask(ClippedSums(function, (), [Sum(name, "a test", bound, share, form)]))[name]


def fits_scale(noise, sd):
    """Whether the noise is normal with this deviation, and clearly not with one 30% off."""
    p = [stats.kstest(np.ravel(noise), stats.norm(0, sd * factor).cdf).pvalue for factor in (1, 0.7, 1.3)]
    return p[0] > 1e-3 and max(p[1:]) < 1e-6


@pytest.mark.parametrize(("neighbours", "moved"), [("replace", 2), ("add-remove", 1)])
def test_the_noise_is_what_the_budget_and_the_receipt_say(neighbours, moved):
    session = charged([0.0], neighbours=neighbours)
    noisy = ask(session, 0.25, "wide", bound=3.0).vector
    (mechanism,) = session.close({}).to_dict()["mechanisms"]
    assert fits_scale(noisy.value, moved * 3.0 / (0.5 * 0.236704))
    assert mechanism["sensitivity"] == pytest.approx(moved * 3.0, rel=1e-4)
    assert (
        mechanism["noise_sd"] == noisy.noise_sd == pytest.approx(mechanism["sensitivity"] / (0.5 * 0.236704), rel=1e-5)
    )
    assert np.array_equal(session.transcript()[0], noisy.value)


@pytest.mark.parametrize(("form", "sd"), [(Form.SQUARE, 9 * math.sqrt(2)), (Form.VECTOR_AND_SQUARE, 18 / 0.707)])
def test_squares_get_their_noise(form, sd):
    square = ask(charged([0.0]), name="square", bound=3.0, form=form).square
    assert square.noise_sd == pytest.approx(sd / 0.236704, rel=1e-3)
    assert fits_scale(square.value, square.noise_sd)


def test_the_count_of_usable_rows_is_noised_and_charged():
    session = charged([0.0, 0.5, 1.0], where=lambda row: row["x"] < 0.75)
    counts = [session.ask(RowCount(1 / 4_001)).value for _ in range(4_000)]
    assert fits_scale(np.subtract(counts, 2), math.sqrt(4_001) / 0.236704)
    assert session.unspent == pytest.approx(1 / 4_001)


def test_each_answer_has_noise_of_its_own():
    session = charged([0.0])
    first, second = (ask(session, 0.5, "wide").vector.value for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_totals_of_zero_and_one_land_on_the_same_grid():
    for total in (0.0, 1.0, 0.1):
        session = charged([total], seed=None)
        noisy = ask(session).vector
        grid = session.close({}).mechanisms[0].parameters["grid"]
        assert grid == 2.0**-17 < noisy.noise_sd / 2**20
        assert (noisy.value / grid).item().is_integer()


def test_the_receipt_states_the_total_even_if_less_was_used():
    session = charged([1.0], epsilon=2.0)
    ask(session, 0.01)
    receipt = session.close({})
    assert (receipt.epsilon, receipt.delta, receipt.neighbours) == (2.0, 1e-6, "replace")


@pytest.mark.parametrize("bad", [math.nan, -0.5, 0.0, math.inf])
@pytest.mark.parametrize("setting", ["share", "bound"])
def test_a_bad_query_is_refused_and_releases_nothing(setting, bad):
    session = charged([1.0])
    with pytest.raises(HushbayesError):
        ask(session, **{setting: bad})
    assert session.transcript() == ()


def test_a_crash_after_the_charge_gives_nothing_back(monkeypatch):
    session = charged([1.0])
    monkeypatch.setattr("hushbayes.privacy.sums.summation.Rows.integers", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ask(session, 0.6)
    assert session.unspent == pytest.approx(0.4)


@pytest.mark.slow
def test_an_empty_lot_is_noised_and_charged():
    session = charged([], lots_plan(0.1, 2), neighbours="add-remove")
    first, second = (session.ask(LotSum(value, (), "wide", "a test", 2.0)) for _ in range(2))
    assert fits_scale([first.value, second.value], 2.0 * session.plan.sampled.noise)
    (mechanism,) = session.mechanisms
    assert (mechanism.count, mechanism.parameters["rate"]) == (2, 0.1)
    with pytest.raises(BudgetError, match="more than is left"):
        session.ask(LotSum(value, (), "wide", "a test", 2.0))


@pytest.mark.slow
def test_each_lot_is_a_new_poisson_sample():
    session = charged(np.ones(1_000), lots_plan(0.1, 200), epsilon=1e5)
    sizes = [session.ask(LotSum(value, (), "v", "a test", 1.0)).value.item() for _ in range(200)]
    assert session.plan.sampled.noise < 0.2
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(100, abs=2), pytest.approx(90, abs=25))


def test_rows_outside_the_cohort_add_nothing_and_still_count_as_rows():
    session = charged([0.25, 0.5, 1.0], epsilon=1e6, where=lambda row: row["x"] < 0.75)
    assert ask(session).vector.value == pytest.approx(0.75, abs=0.01)
    assert session.public_rows() == 3


def test_a_pass_over_a_sample_is_charged_and_noised_in_full():
    session = charged(np.ones(50_000))
    noisy = session.ask(ClippedSums(value, (), [Sum("v", "a test", 1.0, 1.0)], rate=0.1))["v"].vector
    assert noisy.value == pytest.approx(5_000, abs=250)
    assert noisy.noise_sd == pytest.approx(2 / 0.236704, rel=1e-4)
    assert session.close({}).mechanisms[0].parameters["rate"] == 0.1


def test_each_row_gets_a_new_key_in_each_pass():
    def low_bit(public, row):
        return {"v": row[ROW_KEY] % 2}

    session = charged(np.zeros(10_000), epsilon=1e6)
    totals = [
        session.ask(ClippedSums(low_bit, (), [Sum("v", "", 1.0, 0.5)], keyed=True))["v"].vector.value for _ in range(2)
    ]
    assert np.ravel(totals) == pytest.approx(5_000, abs=200)
    assert abs(totals[0] - totals[1]) > 0.5


def test_a_row_function_sees_one_row_only():
    def centred(public, row):
        return {"v": jnp.abs(row["x"] - jnp.mean(row["x"]))}

    assert ask(charged([0.0, 1.0], epsilon=1e6), function=centred).vector.value == pytest.approx(0, abs=0.01)


@jax.custom_batching.custom_vmap
def sees_the_batch(x):
    return x


sees_the_batch.def_vmap(lambda size, batched, x: (x - x.mean(), True))


@pytest.mark.parametrize(
    ("leak", "reason"),
    [
        (lambda x: jax.debug.print("{}", x) or x, "callback"),
        (lambda x: jax.debug.callback(print, x) or x, "callback"),
        (lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential"), "callback"),
        (lambda x: jax.lax.cond(x > 0, jax.jit(lambda v: jax.debug.print("{}", v) or v), jnp.sin, x), "callback"),
        (sees_the_batch, "one row affect another"),
        (lambda x: jax.random.normal(jax.random.key(x.astype(int), impl="rbg")), "one row affect another"),
    ],
)
def test_a_function_that_reaches_beyond_its_row_is_refused(leak, reason, capfd):
    session = charged([0.123])
    with pytest.raises(HushbayesError, match=reason):
        ask(session, function=lambda public, row: {"v": leak(row["x"])})
    assert session.transcript() == ()
    assert capfd.readouterr().out == ""


def test_the_users_debugging_flags_cannot_make_a_row_raise():
    with jax.debug_nans(True), jax.disable_jit():
        assert np.isfinite(ask(charged([np.nan])).vector.value).all()


def test_the_plan_is_fixed_first_and_never_passed():
    session = session_on(column([1.0]), budget := Budget(1))
    with pytest.raises(BudgetError, match="no budget"):
        ask(session)
    session.charge(GaussianPlan(budget))
    with pytest.raises(BudgetError, match="already fixed"):
        session.charge(GaussianPlan(budget))
    ask(session, 0.7)
    with pytest.raises(BudgetError, match="more than is left"):
        ask(session, 0.3 + 1e-9)
    ask(session, session.unspent)
    mechanisms = session.close({}).to_dict()["mechanisms"]
    composed = math.hypot(*(m["sensitivity"] / m["noise_sd"] for m in mechanisms))
    assert session.plan.mu * 0.999999 < composed <= session.plan.mu
    assert gdp.epsilon_of(composed, 1e-6) <= 1


def test_the_account_is_charged_when_the_plan_is_fixed_and_may_refuse():
    charges = []
    charged([1.0], account=SimpleNamespace(charge=charges.append))
    assert [(one.epsilon, one.delta, one.rho) for one in charges] == [
        (1, 1e-6, pytest.approx(0.236704**2 / 2, rel=1e-4))
    ]

    def refuse(cost):
        raise BudgetError("overspent")

    session = session_on(column([1.0]), Budget(1), account=SimpleNamespace(charge=refuse))
    with pytest.raises(BudgetError, match="overspent"):
        session.charge(GaussianPlan(Budget(1)))
    with pytest.raises(BudgetError, match="no budget"):
        ask(session)


def test_under_add_remove_the_number_of_rows_is_not_known():
    receipts = []
    for rows in (2, 3):
        session = charged(np.ones(rows), lots_plan(0.1, 2), neighbours="add-remove")
        with pytest.raises(HushbayesError, match="add-remove"):
            session.public_rows()
        session.ask(LotSum(value, (), "v", "a test", 1.0))
        receipts.append(session.close({}))
    assert receipts[0] == receipts[1]
    assert not receipts[0].size_is_public


def test_using_the_number_of_rows_shows_in_the_receipt():
    session = charged([1.0, 2.0])
    assert session.public_rows() == 2
    receipt = session.close({})
    assert receipt.size_is_public
    assert "the number of rows" in receipt.public["facts"]


def test_nothing_is_released_once_the_receipt_is_written():
    session = charged([1.0])
    reserved = session.reserve(RowCount(0.1))
    session.close({})
    for late in (reserved, lambda: session.ask(RowCount(0.1)), lambda: session.close({})):
        with pytest.raises(BudgetError, match="receipt is written"):
            late()


def test_a_reserved_mechanism_is_paid_for_at_once_and_runs_once():
    session = charged([1.0])
    reserved = session.reserve(RowCount(0.4))
    assert session.unspent == pytest.approx(0.6)
    reserved()
    with pytest.raises(BudgetError, match="more than is left"):
        reserved()
    assert len(session.transcript()) == 1


def test_a_mechanism_cannot_spend_more_than_it_stated(monkeypatch):
    monkeypatch.setattr(RowCount, "cost", [Share(Gaussians, 0.1)])
    with pytest.raises(BudgetError, match="more than is left"):
        charged([1.0]).ask(RowCount(0.2))


def test_a_pilot_is_paid_for_and_ends_at_the_first_lot():
    piloted = charged(np.ones(10), lots_plan(1.0, 20, 0.25))
    assert piloted.plan.sampled.noise > 1.1 * charged(np.ones(10), lots_plan(1.0, 20)).plan.sampled.noise
    assert piloted.unspent == pytest.approx(1)
    piloted.ask(LotSum(value, (), "v", "a lot", 1.0))
    assert piloted.unspent == 0


@pytest.mark.slow
def test_a_plan_that_passes_its_budget_cannot_be_made():
    lots = lots_plan(0.1, 20)(Budget(1)).sampled
    for cost, pilot in [(replace(lots, noise=lots.noise * 0.99), 0), (replace(lots, steps=21), 0), (lots, 0.1)]:
        with pytest.raises(BudgetError, match="costs more than"):
            SampledPlan(Budget(1), cost, pilot)


@pytest.mark.parametrize("other", [Budget(1, neighbours="add-remove"), Budget(1, unit="id")], ids=["relation", "unit"])
def test_a_plan_must_have_the_relation_and_the_unit_of_the_rows(other):
    with pytest.raises(BudgetError, match="another neighbour relation or unit"):
        session_on(column([1.0]), Budget(1)).charge(GaussianPlan(other))


def test_only_the_kernels_own_values_reach_the_rows_or_the_charge():
    class Copy(RowCount):
        def run(self, rows, grant):
            pytest.fail("it saw the rows")

    class Free(GaussianPlan):
        charge = Charge(0, 0, Neighbours.REPLACE)

    outsider = SimpleNamespace(schema=None, read=pytest.fail, check=pytest.fail, run=pytest.fail)
    fresh = session_on(column([1.0]), Budget(1))
    attempts = [(charged([1.0]).ask, Copy(0.1)), (fresh.charge, Free(Budget(1)))]
    for step, given in [*attempts, (fresh.read, outsider), (fresh.guard, outsider), (fresh.screen, outsider)]:
        with pytest.raises(BudgetError, match="does not know"):
            step(given)


def test_the_accountant_refuses_a_cost_that_it_does_not_know():
    with pytest.raises(BudgetError, match="knows no bound"):
        SampledPlan(Budget(1), Pure(0.001))


def opened():
    schema = Schema({"x": {"bounds": [0, 1]}})
    source = Source(pd.DataFrame({"x": np.linspace(0, 1, 50)}))
    session = Session.open(source, "a test", Charge.of(Budget(1)), None, 0)
    session.read(StoredRows(schema))
    return session, schema


def test_a_table_that_was_not_screened_is_never_charged():
    session, schema = opened()
    with pytest.raises(BudgetError, match="screened"):
        session.charge(GaussianPlan(Budget(1)))
    session.screen(Screening(schema))
    session.charge(GaussianPlan(Budget(1)))
    with pytest.raises(BudgetError, match="already fixed"):
        session.read(StoredRows(schema))
    assert session.close({"schema": "whatever the caller says"}).public["schema"] == schema.to_dict()


def test_a_trial_releases_nothing():
    session, schema = opened()
    trial = session.trial()
    trial.screen(Screening(schema))
    with pytest.raises(BudgetError, match="trial"):
        trial.charge(GaussianPlan(Budget(1)))


def test_the_number_of_rows_that_a_trial_uses_shows_in_the_receipt():
    session, schema = opened()
    trial = session.trial()
    trial.read(StoredRows(schema))
    assert trial.public_rows() == 50
    session.screen(Screening(schema))
    session.charge(GaussianPlan(Budget(1)))
    assert session.close({}).size_is_public
    with pytest.raises(BudgetError, match="nothing more"):
        session.public_rows()


def test_a_caller_cannot_alter_what_the_kernel_states():
    session = charged([1.0])
    noise_sd = session.ask(RowCount(1)).noise_sd
    session.mechanisms[0].parameters["noise_sd"] = 1e9
    with pytest.raises(BudgetError, match="facts"):
        session.close({"facts": []})
    assert session.close({}).mechanisms[0].parameters["noise_sd"] == noise_sd


def test_a_relation_that_is_given_as_text_is_that_relation():
    assert Charge(1, 0, "replace").neighbours is Neighbours.REPLACE


def test_a_delta_that_the_noise_cannot_honour_is_never_charged():
    with pytest.raises(HushbayesError, match="cannot honour"):
        session_on(column([1.0]), Budget(1)).charge(GaussianPlan(HypotheticalBudget(1, 1e-80)))
