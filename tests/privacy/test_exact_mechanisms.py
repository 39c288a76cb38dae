"""The exact samplers. Each test of a distribution also rejects a scale that is 30% off."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from scipy import special, stats

from hushbayes.base.errors import HushbayesError
from hushbayes.hush.runtime.mechanisms import Mechanisms
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential, laplace, response, variates
from hushbayes.reals import distances
from hushbayes.reals import numbers as n

DRAWS = 3_000


def only_the_true_scale_fits(p_value):
    assert p_value(1) > 1e-3
    assert max(p_value(1.3), p_value(1 / 1.3)) < 1e-6


def counts_fit(drawn, chances):
    counts = Counter(drawn)
    return stats.chisquare([counts[i] for i in range(len(chances))], np.multiply(chances, len(drawn))).pvalue


@pytest.mark.parametrize("bound", [3, 3 * 2**63, 3 * 10**50])
def test_big_integers_are_uniform(bound):
    entropy = Entropy(0)
    thirds = [3 * entropy.below(bound) // bound for _ in range(DRAWS)]
    assert counts_fit(thirds, [1 / 3] * 3) > 1e-3 > counts_fit(thirds, [1 / 2, 1 / 4, 1 / 4])
    assert entropy.below(1) == 0


def test_exponential_variate_and_its_late_digits():
    entropy = Entropy(1)
    drawn = [variates.exponential(entropy) for _ in range(DRAWS)]
    only_the_true_scale_fits(lambda k: stats.kstest(list(map(float, drawn)), "expon", (0, k)).pvalue)
    assert counts_fit([n.floor(x * 2**200) % 4 for x in drawn[:400]], [1 / 4] * 4) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("law", ["laplace", "norm"])
@pytest.mark.parametrize(
    ("total", "scale"), [(Fraction(1, 3), 2), (10**40 + n.sqrt(2), n.sqrt(3))], ids=["rational", "huge and irrational"]
)
def test_noise_has_its_scale(law, total, scale):
    mechanisms = Mechanisms(Entropy(2))
    add = mechanisms.laplace if law == "laplace" else mechanisms.gaussian
    noise = np.array([float(add(total, scale) - total) for _ in range(DRAWS)])
    folded = stats.expon if law == "laplace" else stats.halfnorm
    only_the_true_scale_fits(lambda k: stats.kstest(abs(noise), folded(0, k * float(scale)).cdf).pvalue)
    assert stats.binomtest(int((noise > 0).sum()), DRAWS).pvalue > 1e-3


@pytest.mark.parametrize("name", ["laplace", "gaussian"])
def test_all_totals_land_on_one_grid(name):
    add, grid = getattr(Mechanisms(Entropy(3)), name), laplace.grid_of(3)
    for total in (0, 1, Fraction(1, 3), n.pi()):
        steps = [add(total, 3) / grid for _ in range(40)]
        assert {step.denominator for step in steps} == {1}
        assert {step % 2 for step in steps} == {0, 1}


def test_laplace_rounds_the_sum_and_not_the_total(monkeypatch):
    """On a grid as coarse as the noise, rounding the total first would show."""
    monkeypatch.setattr(laplace, "grid_of", lambda scale: Fraction(1))
    entropy = Entropy(4)
    cells = [min(2, max(-1, laplace.add_noise(entropy, Fraction(2, 5), 1))) + 1 for _ in range(DRAWS)]
    exact, rounded = (np.diff(stats.laplace(at).cdf([-math.inf, -0.5, 0.5, 1.5, math.inf])) for at in (0.4, 0))
    assert counts_fit(cells, exact) > 1e-3 > 1e-6 > counts_fit(cells, rounded)


def test_randomized_response():
    entropy = Entropy(5)
    lies = [response.respond(entropy, truth, Fraction(3, 2)) != truth for truth in (False, True) * DRAWS]
    only_the_true_scale_fits(lambda k: counts_fit(lies, special.softmax([1.5 * k, 0])))


@pytest.mark.slow
@pytest.mark.parametrize(
    "exponents",
    [
        lambda: [0, 1, Fraction(5, 2), -1],
        lambda: [10**50 + n.sqrt(9 * k) for k in range(3)],
        lambda: [-6 * distances.hellinger_dirichlet((2, 4), (1 + k, 5 - k)) for k in range(5)],
    ],
    ids=["rational", "huge", "worked out on demand"],
)
def test_exponential_mechanism_is_a_softmax(exponents):
    entropy, given = Entropy(6), exponents()
    drawn = [exponential.choose(entropy, given) for _ in range(DRAWS)]
    gaps = np.array([float(exponent - given[0]) for exponent in given])
    only_the_true_scale_fits(lambda k: counts_fit(drawn, special.softmax(k * gaps)))


def test_exponential_mechanism_with_weights_beyond_floats():
    assert exponential.choose(Entropy(7), [-n.exp(10**30), -(10**400), 10**400, n.pi()]) == 2


def test_public_draws():
    mechanisms = Mechanisms(Entropy(8))
    picked = [mechanisms.pick([Fraction(1, 4), 0, n.sqrt(2) / 4, Fraction(3, 4) - n.sqrt(2) / 4]) for _ in range(DRAWS)]
    assert 1 not in picked
    assert counts_fit([max(0, i - 1) for i in picked], [0.25, 2**0.5 / 4, 0.75 - 2**0.5 / 4]) > 1e-3
    shares = [float(mechanisms.shares((Fraction(1, 2), 3))[0]) for _ in range(DRAWS)]
    only_the_true_scale_fits(lambda k: stats.kstest(shares, "beta", (0.5 * k, 3)).pvalue)
    tiny = mechanisms.shares([Fraction(1, 10**9)] * 3)
    assert sum(tiny) == 1 > max(tiny) > min(tiny) > 0


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.laplace(0, 0),
        lambda m: m.laplace(0, -1),
        lambda m: m.gaussian(0, 0),
        lambda m: m.gaussian(0, 10**400),
        lambda m: m.respond(True, 0),
        lambda m: m.choose([]),
    ],
)
def test_parameters_that_give_no_privacy_are_refused(use):
    with pytest.raises(HushbayesError):
        use(Mechanisms(Entropy(9)))
