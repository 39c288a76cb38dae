import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import curator_of

from hushbayes import BudgetError
from hushbayes import HushbayesError
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.queries import ROW_KEY
from hushbayes.privacy.queries import Form
from hushbayes.privacy.queries import Sum


def value(public, row):
    return {"v": row["x"], "wide": jnp.zeros(4_000), "square": jnp.zeros(60)}


def ask(curator, share=1.0, name="v", bound=1.0, form=Form.VECTOR, function=value):
    return curator.sums(function, (), [Sum(name, "a test", bound, share, form)])[name]


def planned(*arguments, **options):
    curator = curator_of(*arguments, **options)
    curator.plan_sums()
    return curator


def fits_scale(noise, sd):
    """Whether the noise is normal with this deviation, and clearly not with one 30% off."""
    p = [stats.kstest(np.ravel(noise), stats.norm(0, sd * factor).cdf).pvalue for factor in (1, 0.7, 1.3)]
    return p[0] > 1e-3 and max(p[1:]) < 1e-6


@pytest.mark.parametrize(("neighbours", "reach"), [("replace", 2), ("add-remove", 1)])
def test_the_noise_is_what_the_budget_and_the_receipt_say(neighbours, reach):
    curator = planned([0.0], neighbours=neighbours)
    noisy = ask(curator, 0.25, "wide", bound=3.0).vector
    (mechanism,) = curator.receipt({}).to_dict()["mechanisms"]
    assert fits_scale(noisy.value, reach * 3.0 / (0.5 * 0.236704))
    assert mechanism["sensitivity"] == pytest.approx(reach * 3.0, rel=1e-4)
    assert (
        mechanism["noise_sd"] == noisy.noise_sd == pytest.approx(mechanism["sensitivity"] / (0.5 * 0.236704), rel=1e-5)
    )
    assert np.array_equal(curator.transcript()[0], noisy.value)


@pytest.mark.parametrize(("form", "sd"), [(Form.SQUARE, 9 * math.sqrt(2)), (Form.VECTOR_AND_SQUARE, 18 / 0.707)])
def test_squares_get_their_noise(form, sd):
    square = ask(planned([0.0]), name="square", bound=3.0, form=form).square
    assert square.noise_sd == pytest.approx(sd / 0.236704, rel=1e-3)
    assert fits_scale(square.value, square.noise_sd)


def test_the_count_of_usable_rows_is_noised_and_charged():
    curator = planned([0.0, 0.5, 1.0], where=lambda row: row["x"] < 0.75)
    counts = [curator.count(1 / 4_001).value for _ in range(4_000)]
    assert fits_scale(np.subtract(counts, 2), math.sqrt(4_001) / 0.236704)
    assert curator.unspent == pytest.approx(1 / 4_001)


def test_each_answer_has_noise_of_its_own():
    curator = planned([0.0])
    first, second = (ask(curator, 0.5, "wide").vector.value for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_totals_of_zero_and_one_land_on_the_same_grid():
    for total in (0.0, 1.0, 0.1):
        curator = planned([total], seed=None)
        noisy = ask(curator).vector
        grid = curator.receipt({}).mechanisms[0].parameters["grid"]
        assert grid == 2.0**-17 < noisy.noise_sd / 2**20
        assert (noisy.value / grid).item().is_integer()


def test_the_total_is_fixed_first_and_never_passed():
    curator = curator_of([1.0])
    with pytest.raises(BudgetError, match="no budget"):
        ask(curator)
    curator.plan_sums()
    mu = curator.mu
    with pytest.raises(BudgetError, match="already fixed"):
        curator.plan_sums()
    ask(curator, 0.7)
    with pytest.raises(BudgetError, match="more than is left"):
        ask(curator, 0.3 + 1e-9)
    ask(curator, curator.unspent)
    mechanisms = curator.receipt({}).to_dict()["mechanisms"]
    composed = math.hypot(*(m["sensitivity"] / m["noise_sd"] for m in mechanisms))
    assert mu * 0.999999 < composed <= mu
    assert gdp.epsilon_of(composed, 1e-6) <= 1


def test_the_account_is_charged_when_the_plan_is_fixed_and_may_refuse():
    charges = []
    planned([1.0], account=SimpleNamespace(charge=charges.append))
    assert [(one.epsilon, one.delta, one.rho) for one in charges] == [
        (1, 1e-6, pytest.approx(0.236704**2 / 2, rel=1e-4))
    ]

    def refuse(cost):
        raise BudgetError("overspent")

    curator = curator_of([1.0], account=SimpleNamespace(charge=refuse))
    with pytest.raises(BudgetError, match="overspent"):
        curator.plan_sums()
    with pytest.raises(BudgetError, match="no budget"):
        ask(curator)


def test_the_receipt_states_the_total_even_if_less_was_used():
    curator = planned([1.0], epsilon=2.0)
    ask(curator, 0.01)
    receipt = curator.receipt({})
    assert (receipt.epsilon, receipt.delta, receipt.neighbours) == (2.0, 1e-6, "replace")


@pytest.mark.parametrize("bad", [math.nan, -0.5, 0.0, math.inf])
@pytest.mark.parametrize("setting", ["share", "bound"])
def test_a_bad_query_is_refused_before_any_charge(setting, bad):
    curator = planned([1.0])
    with pytest.raises(HushbayesError):
        ask(curator, **{setting: bad})
    assert curator.unspent == pytest.approx(1)


def test_a_crash_after_the_charge_gives_nothing_back(monkeypatch):
    curator = planned([1.0])
    monkeypatch.setattr("hushbayes.privacy.sums.summation.Rows.integers", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ask(curator, 0.6)
    assert curator.unspent == pytest.approx(0.4)
    assert len(curator.receipt({}).mechanisms) == 1


def test_an_empty_lot_is_noised_and_charged():
    curator = curator_of([], neighbours="add-remove")
    curator.plan_lots(0.1, 2)
    first, second = (curator.lot_sum(value, (), "wide", "a test", 2.0) for _ in range(2))
    assert fits_scale([first.value, second.value], 2.0 * curator.sampled.noise)
    (mechanism,) = curator.receipt({}).mechanisms
    assert (mechanism.count, mechanism.parameters["rate"]) == (2, 0.1)
    with pytest.raises(BudgetError, match="used up"):
        curator.lot_sum(value, (), "wide", "a test", 2.0)


def test_each_lot_is_a_new_poisson_sample():
    curator = curator_of(np.ones(1_000), epsilon=1e5)
    curator.plan_lots(0.1, 200)
    sizes = [curator.lot_sum(value, (), "v", "a test", 1.0).value.item() for _ in range(200)]
    assert curator.sampled.noise < 0.2
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(100, abs=2), pytest.approx(90, abs=25))


def test_under_add_remove_the_number_of_rows_is_not_known():
    receipts = []
    for rows in (2, 3):
        curator = curator_of(np.ones(rows), neighbours="add-remove")
        with pytest.raises(HushbayesError, match="add-remove"):
            curator.public_rows()
        curator.plan_lots(0.1, 2)
        curator.lot_sum(value, (), "v", "a test", 1.0)
        receipts.append(curator.receipt({}))
    assert receipts[0] == receipts[1]
    assert "the number of rows" not in receipts[0].public["facts"]


def test_rows_outside_the_cohort_add_nothing_and_still_count_as_rows():
    curator = planned([0.25, 0.5, 1.0], epsilon=1e6, where=lambda row: row["x"] < 0.75)
    assert ask(curator).vector.value == pytest.approx(0.75, abs=0.01)
    assert curator.public_rows() == 3


def test_a_pass_over_a_sample_is_charged_and_noised_in_full():
    curator = planned(np.ones(50_000))
    noisy = curator.sums(value, (), [Sum("v", "a test", 1.0, 1.0)], rate=0.1)["v"].vector
    assert noisy.value == pytest.approx(5_000, abs=250)
    assert noisy.noise_sd == pytest.approx(2 / 0.236704, rel=1e-4)
    assert curator.receipt({}).mechanisms[0].parameters["rate"] == 0.1


def test_each_row_gets_a_new_key_in_each_pass():
    def low_bit(public, row):
        return {"v": row[ROW_KEY] % 2}

    curator = planned(np.zeros(10_000), epsilon=1e6)
    totals = [curator.sums(low_bit, (), [Sum("v", "", 1.0, 0.5)], keyed=True)["v"].vector.value for _ in range(2)]
    assert np.ravel(totals) == pytest.approx(5_000, abs=200)
    assert abs(totals[0] - totals[1]) > 0.5


def test_a_row_function_sees_one_row_only():
    def centred(public, row):
        return {"v": jnp.abs(row["x"] - jnp.mean(row["x"]))}

    assert ask(planned([0.0, 1.0], epsilon=1e6), function=centred).vector.value == pytest.approx(0, abs=0.01)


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
def test_a_function_that_reaches_beyond_its_row_is_refused_before_any_charge(leak, reason, capfd):
    curator = planned([0.123])
    with pytest.raises(HushbayesError, match=reason):
        ask(curator, function=lambda public, row: {"v": leak(row["x"])})
    assert curator.unspent == pytest.approx(1)
    assert capfd.readouterr().out == ""


def test_the_users_debugging_flags_cannot_make_a_row_raise():
    with jax.debug_nans(True), jax.disable_jit():
        assert np.isfinite(ask(planned([np.nan])).vector.value).all()
