"""Distances against numerical integration."""

import math
from fractions import Fraction as F

import numpy as np
import pytest
from scipy import integrate, stats

from hushbayes.reals import distances as d
from hushbayes.reals import numbers as n

INTEGRANDS = {
    "hellinger": lambda p, q: (np.exp(p / 2) - np.exp(q / 2)) ** 2 / 2,
    "tv": lambda p, q: abs(np.exp(p) - np.exp(q)) / 2,
    "kl": lambda p, q: np.exp(p) * (p - q),
}


def integrated(name, first, second, grid):
    total = integrate.trapezoid(INTEGRANDS[name](first(grid), second(grid)), grid)
    return math.sqrt(total) if name == "hellinger" else total


def beta_log_odds(a, b):
    return lambda t: (
        -a * np.logaddexp(0, -t) - b * np.logaddexp(0, t) - math.lgamma(a) - math.lgamma(b) + math.lgamma(a + b)
    )


@pytest.mark.parametrize("name", INTEGRANDS)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((1, 2), (2, 1)),
        ((3, 4), (3, 9)),
        ((7, 2), (3, 2)),
        ((2, 2), (9, 5)),
        ((30, 20), (F(1, 2), F(1, 2))),
        ((F(1, 2), 1), (F(3, 2), 1)),
        ((400, 600), (410, 590)),
    ],
)
def test_distances_between_betas_match_quadrature(name, first, second):
    found = {"hellinger": d.hellinger_dirichlet, "tv": d.tv_beta, "kl": d.kl_beta}[name](first, second)
    densities = [beta_log_odds(*map(float, pair)) for pair in (first, second)]
    assert n.nearest(found) == pytest.approx(integrated(name, *densities, np.linspace(-60, 60, 200_001)), rel=1e-4)


@pytest.mark.parametrize("name", INTEGRANDS)
@pytest.mark.parametrize(("first", "second"), [((0, 1), (2, 1)), ((0, 1), (0, 3)), ((1, 2), (-1, F(1, 2)))])
def test_distances_between_normals_match_quadrature(name, first, second):
    densities = [stats.norm(*map(float, pair)).logpdf for pair in (first, second)]
    truth = integrated(name, *densities, np.linspace(-40, 40, 100_001))
    assert n.nearest(getattr(d, f"{name}_normal")(first, second)) == pytest.approx(truth, rel=1e-6)


def test_the_checkers_bounds_are_attained_exactly():
    assert abs(d.hellinger_dirichlet((1, 2), (2, 1)) - n.sqrt(1 - n.pi() / 4)) < F(1, 10**40)
    assert abs(d.tv_beta((1, 2), (2, 1)) - F(1, 2)) < F(1, 10**40)
    assert abs(d.hellinger_dirichlet((1, 2, 5), (2, 1, 5)) - n.sqrt(1 - n.pi() / 4)) < F(1, 10**40)


def test_finite_and_uniform_distances_are_exact():
    chances = [(F(1, 4), 1), (F(3, 4), 0)]
    assert d.tv_finite(chances) == d.tv_uniform((0, 4), (1, 2)) == F(3, 4)
    assert d.hellinger_finite(chances) == d.hellinger_uniform((0, 4), (1, 2)) == n.sqrt(F(1, 2))
    assert d.tv_uniform((0, 1), (2, 3)) == d.hellinger_uniform((0, 1), (2, 3)) == 1


def test_total_variation_stays_accurate_for_posteriors_of_a_large_table():
    assert n.nearest(d.tv_beta((30_000, 70_000), (70_000, 30_000))) == 1
    assert n.nearest(d.tv_beta((30_000, 70_000), (30_001, 69_999))) == pytest.approx(0.002753, rel=1e-3)
