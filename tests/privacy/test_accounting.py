import itertools
import math
import tracemalloc

import dp_accounting as dp
import mpmath
import numpy as np
import pytest
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant

from hushbayes import BudgetError, HushbayesError
from hushbayes.inference.common.calibration import calibrate_barker, calibrate_lots
from hushbayes.privacy.accounting import compose, gdp, pld, rdp
from hushbayes.privacy.budget import Budget, HypotheticalBudget, Neighbours
from hushbayes.privacy.costs import Barker, Gaussians, Lots

REPLACE, ADD_REMOVE = Neighbours.REPLACE, Neighbours.ADD_REMOVE


def epsilon(cost, delta, neighbours):
    return compose.spent((cost,), delta, neighbours).epsilon


def true_delta(mu, eps):
    with mpmath.workdps(150):
        mu, eps = mpmath.mpf(mu), mpmath.mpf(eps)
        return mpmath.ncdf(mu / 2 - eps / mu) - mpmath.exp(eps) * mpmath.ncdf(-mu / 2 - eps / mu)


@pytest.mark.parametrize("eps", [1e-6, 0.01, 1, 30, 1e6])
@pytest.mark.parametrize("delta", [1e-100, 1e-12, 1e-6, 0.3])
def test_the_exact_formula_errs_on_the_safe_side_and_by_little(eps, delta):
    mu = gdp.mu_of(eps, delta)
    assert true_delta(mu, eps) <= delta < true_delta(mu * 1.001, eps)
    assert true_delta(mu, gdp.epsilon_of(mu, delta)) <= delta
    assert compose.fits((Gaussians(mu),), HypotheticalBudget(eps, delta))


@pytest.mark.parametrize(
    ("cost", "delta", "neighbours", "low", "high"),
    [
        (Lots(4), 1e-5, ADD_REMOVE, 0.92634, 0.927),
        (Lots(4), 1e-5, REPLACE, 1.99309, 1.995),
        (Lots(300, steps=10**6), 1e-12, ADD_REMOVE, 28.4672, 28.5),
        (Lots(4, 0.01, 10_000), 1e-5, ADD_REMOVE, 0.945, 0.966),
        (Lots(4, 0.01, 10_000), 1e-5, REPLACE, 1.99, 2.033),
        (Lots(3, 0.2, 50), 2.0833e-5, ADD_REMOVE, 1.957, 2.0),  # a central-limit estimate would say 1.83
        (Lots(0.8, 0.125, 1_000), 1e-6, ADD_REMOVE, 56.67, 57.9),
        (Barker(10**6, 1_000, 20_000), 1e-6, REPLACE, 0.8368, 0.8369),
        (Barker(10**5, 1_000, 5_000), 1e-5, REPLACE, 4.4008, 4.4009),
    ],
)
def test_costs_worked_out_independently(cost, delta, neighbours, low, high):
    assert low <= epsilon(cost, delta, neighbours) <= high


def test_lots_agree_with_another_accountant():
    mechanism = PoissonSubsampledGaussianMechanism(0.02, 1.2)
    peer = PRVAccountant([mechanism], eps_error=0.02, delta_error=1e-8, max_self_compositions=[400])
    low, _, high = peer.compute_epsilon(1e-5, [400])
    assert low <= epsilon(Lots(1.2, 0.02, 400), 1e-5, ADD_REMOVE) <= high


@pytest.mark.slow
@pytest.mark.parametrize("neighbours", Neighbours)
def test_calibration_finds_the_least_noise(neighbours):
    budget = Budget(1.0, 1e-5, neighbours)
    lots = calibrate_lots(budget, 0.05, 40)
    assert compose.fits((lots,), budget)
    assert not compose.fits((Lots(lots.noise * 0.99, 0.05, 40),), budget)


def test_barker_gets_the_most_steps_that_fit_beside_a_pilot():
    budget, pilot = Budget(1.0), (Gaussians(0.1),)
    steps = calibrate_barker(budget, 10**6, 1_000, pilot, 10**6).steps
    assert compose.fits((*pilot, Barker(10**6, 1_000, steps)), budget)
    assert not compose.fits((*pilot, Barker(10**6, 1_000, steps + 1)), budget)
    assert calibrate_barker(budget, 10**6, 1_000, (), 10**6).steps > 1.1 * steps


def test_a_pilot_counts_in_a_plan_of_lots():
    both = compose.spent((Gaussians(0.2), Lots(10, 0.999999, 4)), 1e-6, REPLACE).epsilon
    assert both == pytest.approx(gdp.epsilon_of(math.hypot(0.2, 0.4), 1e-6), rel=1e-3)


@pytest.mark.parametrize("batch", [11, 50, 400])
def test_the_barker_bound_covers_the_divergence_of_every_extreme_batch(batch):
    """The release is N(√b · mean, 2 − variance) of values in [−1, 1]; one value is replaced."""
    orders = np.arange(2.0, (batch - 1) // 5 + 1)
    bound, worst = rdp.curve(Barker(batch, batch), REPLACE, orders), 0
    for ones, rest, old, new in itertools.product(range(0, batch, batch // 10), [-1, 0], *[[-1, 0, 1]] * 2):
        others = np.where(np.arange(batch - 1) < ones, 1, rest)
        (m, v), (n, w) = ((b.mean() * batch**0.5, 2 - b.var()) for b in (np.append(others, x) for x in (old, new)))
        mixed = orders * w + (1 - orders) * v
        found = np.log(w / v) / 2 + np.log(w / mixed) / (2 * (orders - 1)) + orders * (m - n) ** 2 / (2 * mixed)
        worst = np.maximum(worst, found)
    assert (worst <= bound).all()
    assert worst[0] > 3.9 / batch  # the search did find batches that differ


class TestTrapsOfTheAccountingLibrary:
    def test_renyi_doubles_the_sensitivity_under_replace(self):
        orders = np.array([2.0, 8.0])
        theirs = dp.rdp.RdpAccountant(list(orders), dp.NeighboringRelation.REPLACE_ONE).compose(dp.GaussianDpEvent(4))
        assert rdp.curve(Lots(4), REPLACE, orders) == pytest.approx(4 * theirs.rdp)

    def test_pld_doubles_it_once(self):
        found = pld.epsilon_of(0.0, [Lots(4, 0.999999)], 1e-5, REPLACE, ceiling=3.0)
        assert found == pytest.approx(gdp.epsilon_of(0.5, 1e-5), rel=1e-3)

    @pytest.mark.parametrize("lots", [Lots(4, 0.01, 2_000), Lots(1, 0.05, 20), Lots(2, 0.5, 3)])
    def test_the_renyi_bound_for_lots_under_replace_lies_above_pld(self, lots):
        loose = rdp.epsilon_of(rdp.curve(lots, REPLACE), 1e-6)
        tight = pld.epsilon_of(0.0, [lots], 1e-6, REPLACE, loose)
        assert tight < loose < 3 * tight

    def test_randomized_response_never_reaches_pld_which_ignores_its_repeats(self):
        repeated = dp.SelfComposedDpEvent(dp.RandomizedResponseDpEvent(0.5, 2), 100)
        with pytest.raises(BudgetError, match="no bound"):
            compose.spent((repeated,), 1e-6, REPLACE)

    @pytest.mark.parametrize("noise", [math.nan, 0, -1, math.inf])
    def test_noise_that_is_no_positive_number_is_refused(self, noise):
        with pytest.raises(HushbayesError, match="noise"):
            Lots(noise, 0.1, 10)

    def test_a_nan_divergence_gives_no_bound(self):
        assert rdp.epsilon_of(np.full(len(rdp.ORDERS), math.nan), 1e-6) == math.inf

    def test_a_tiny_delta_does_not_use_pld(self):
        found = compose.spent((Lots(300, 0.999999, 10**6),), 1e-12, ADD_REMOVE)
        assert found.accountant != "PLD"
        assert found.epsilon > 28.467

    @pytest.mark.parametrize("noise", [0.001, 0.06, 0.2])
    def test_little_noise_does_not_exhaust_memory(self, noise):
        tracemalloc.start()
        found = epsilon(Lots(noise, 0.001, 3), 1e-6, ADD_REMOVE)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 300e6
        assert found > 5

    def test_the_grid_follows_a_small_epsilon(self):
        """Many small sampled steps come to a Gaussian of μ = rate · √steps / noise; a fixed grid is far looser."""
        limit = gdp.epsilon_of(0.01 * 100 / 1_000, 1e-6)
        assert limit * 0.999 <= epsilon(Lots(1_000, 0.01, 10_000), 1e-6, ADD_REMOVE) < limit * 1.02
