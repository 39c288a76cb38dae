"""The samplers that draw many values at once, against their laws and against OpenDP's; and the accuracy bounds."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import special, stats

import hushbayes as hb
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential, gaussian, laplace, response, variates
from hushbayes.reals import distances, estimates
from hushbayes.reals.numbers import nearest

MANY = 100_000


def fits(drawn, chances):
    return stats.chisquare(np.bincount(drawn, minlength=len(chances)), np.multiply(chances, len(drawn))).pvalue


def noised(seed, scale, count=MANY):
    return laplace.add_noise_to_all(Entropy(seed), np.zeros(count), Fraction(scale))


def chosen(seed, exponents, count=MANY, slack=1e-9):
    bounds = np.add(exponents, slack)
    return exponential.choose_many(Entropy(seed), bounds, lambda at: Fraction(exponents[at]), count)


@pytest.mark.parametrize("scale", [1, 3])
def test_geometric_draws(scale):
    drawn = variates.geometric(Entropy(0), scale, MANY).clip(max=8)
    true, off = (-np.diff([*np.exp(-np.arange(9) / (k * scale)), 0]) for k in (1, 1.05))
    assert fits(drawn, true) > 1e-3 > 1e-6 > fits(drawn, off)


@pytest.mark.parametrize("scale", [Fraction(1, 3), 4 * 10**9])
def test_laplace_noise_has_its_scale_and_its_grid(scale):
    noise = noised(1, scale)
    true, off = (stats.kstest(noise, "laplace", (0, k * float(scale))).pvalue for k in (1, 1.1))
    assert true > 1e-3 > 1e-6 > off
    assert (noise * 2**20 % 1 == 0).all()
    assert laplace.on_grid(Fraction(scale)) >= scale


def test_a_row_without_a_level_answers_uniformly():
    truths = np.repeat([2, -1], MANY)
    candid, blank = response.respond_all(Entropy(2), truths, 3, Fraction(1)).reshape(2, -1)
    assert fits(candid, special.softmax([0, 0, 1])) > 1e-3 > 1e-6 > fits(candid, special.softmax([0, 0, 1.1]))
    assert fits(blank, [1 / 3] * 3) > 1e-3


@pytest.mark.parametrize("slack", [1e-9, [0, 3, 0, 500]], ids=["tight", "loose"])
def test_choices_do_not_depend_on_the_bounds(slack):
    exponents = np.array([0, 1, 2.5, -1]) + 1e6
    drawn = chosen(3, exponents, slack=slack)
    assert fits(drawn, special.softmax(exponents)) > 1e-3 > 1e-6 > fits(drawn, special.softmax(1.1 * exponents))


def test_a_bound_that_is_too_low_is_noticed():
    with pytest.raises(AssertionError, match="below the exponent"):
        chosen(4, [0.0, 1.0], slack=-1e-6)


def test_a_coin_that_its_first_bits_leave_open_is_exact(monkeypatch):
    monkeypatch.setattr(exponential, "_WORD", 2)
    kept = exponential._kept(Entropy(5), Fraction(7, 10), 3_000).astype(int)
    assert fits(kept, [0.3, 0.7]) > 1e-3 > 1e-6 > fits(kept, [0.5, 0.5])


@pytest.mark.parametrize("name", ["laplace", "gaussian", "response", "exponential"])
def test_samplers_agree_with_opendp(name):
    """OpenDP cannot be seeded, so the level is 1e-7."""
    import opendp.prelude as dp

    dp.enable_features("contrib")
    vectors, count, scores = dp.vector_domain(dp.atom_domain(T=float, nan=False)), 3_000, [0.0, 1.0, 2.0]
    if name == "laplace":
        theirs = np.abs(dp.m.make_laplace(vectors, dp.l1_distance(T=float), 2.0)([0.0] * count))
        ours = [abs(noised(6, 2 * k)) for k in (1, 1.7)]
    elif name == "gaussian":
        theirs = np.abs(dp.m.make_gaussian(vectors, dp.l2_distance(T=float), 2.0)([0.0] * count))
        ours = [abs(gaussian.add_noise(0, Entropy(6).normal(MANY), 2 * k, gaussian.grid_of(2))) for k in (1, 1.7)]
    elif name == "response":
        respond = dp.m.make_randomized_response([0, 1, 2], math.e / (math.e + 2))
        assert respond.map(1) == pytest.approx(1)
        theirs = [respond(0) for _ in range(count)]
        ours = [response.respond_all(Entropy(6), np.zeros(MANY, int), 3, Fraction(k)) for k in (1, 1.7)]
    else:  # under zCDP its noisy maximum uses Gumbel noise, and so is a softmax
        choose = dp.m.make_noisy_max(vectors, dp.linf_distance(T=float), dp.zero_concentrated_divergence(), 1.0)
        theirs = [choose(scores) for _ in range(count)]
        ours = [chosen(6, np.multiply(scores, k)) for k in (1, 1.7)]
    same, off = (stats.ks_2samp(theirs, each, method="asymp").pvalue for each in ours)
    assert same > 1e-7 > off


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1.5, 0.5), (0.5, 1.5)),
        ((3, 9), (8, 4)),
        ((2, 3), (30, 41)),
        ((5, 2), (5, 7)),
        ((0.01, 4.01), (1.01, 3.01)),
        ((3_001, 7_001), (3_040, 6_962)),
    ],
    ids=str,
)
def test_estimates_match_the_exact_distances(first, second):
    floats, exactly = np.array([first, second], float)[..., None], [tuple(map(Fraction, w)) for w in (first, second)]
    error = estimates.rounding(sum(second)) / 10
    squared = nearest(distances.hellinger_dirichlet(*exactly)) ** 2
    assert estimates.hellinger_dirichlet(*floats)[0] ** 2 == pytest.approx(squared, abs=error)
    assert estimates.tv_beta(*floats)[0] == pytest.approx(nearest(distances.tv_beta(*exactly)), abs=error)
    shifted = (Fraction(first[0]) % 3, 1), (0, 1)
    assert estimates.hellinger_shift(first[0] % 3) == pytest.approx(nearest(distances.hellinger_normal(*shifted)))
    assert estimates.tv_shift(first[0] % 3) == pytest.approx(nearest(distances.tv_normal(*shifted)))


def errors_of(mechanism):
    """The settings of a bound, and the worst error in each of many runs at epsilon = 0.5."""
    entropy, runs = Entropy(7), 20_000
    if mechanism == "laplace":
        return {"sensitivity": 2, "count": 3}, abs(noised(7, 4, 3 * runs).reshape(3, -1)).max(0)
    if mechanism == "gaussian":
        return {"sensitivity": 2, "count": 3}, abs(entropy.normal((3, runs))).max(0) * 2 / gdp.mu_of(0.5, 1e-6)
    if mechanism == "exponential":
        # The worst case: every candidate but the best falls just short of the bound.
        scores = np.array([0, *[-1.001 * hb.accuracy(mechanism, epsilon=0.5, candidates=50).alpha] * 49])
        return {"candidates": 50}, -scores[chosen(7, scores * 0.5 / 2, runs)]
    candour = float(response.candour(Fraction(1, 2), 2))
    answers = response.respond_all(entropy, np.arange(100 * runs) % 2, 2, Fraction(1, 2)).reshape(runs, -1)
    return {"rows": 100}, abs(answers.mean(1) - 0.5) / candour


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian", "randomized-response", "exponential"])
def test_accuracy_bounds_hold_and_invert(mechanism):
    settings, errors = errors_of(mechanism)
    bound = hb.accuracy(mechanism, epsilon=0.5, **settings)
    failed = (errors > bound.alpha).mean()
    if mechanism == "randomized-response":  # Hoeffding's bound has slack
        assert failed < 0.05 < (errors > 0.6 * bound.alpha).mean()
    else:
        assert failed == pytest.approx(0.05, abs=0.007)
    assert hb.accuracy(mechanism, alpha=bound.alpha, **settings).epsilon == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("mechanism", "settings", "words"),
    [
        ("laplas", {"epsilon": 1}, "Did you mean 'laplace'"),
        ("laplace", {}, "either epsilon"),
        ("laplace", {"epsilon": 1, "alpha": 1}, "either epsilon"),
        ("laplace", {"epsilon": 1, "beta": 1}, "beta"),
        ("gaussian", {"alpha": 1e-300}, "too large"),
        ("exponential", {"epsilon": 1}, "candidates"),
        ("randomized-response", {"alpha": 0.01, "rows": 100}, "at any epsilon"),
    ],
)
def test_accuracy_refuses(mechanism, settings, words):
    with pytest.raises(hb.HushbayesError, match=words):
        hb.accuracy(mechanism, **settings)
