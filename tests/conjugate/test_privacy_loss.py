"""Exact output distributions on small tables: their largest privacy loss, and their agreement with Hush programs."""

import itertools
import math
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from conjugate_support import answers, prepared, released, totals
from hush_support import hush
from scipy import signal, special, stats
from support import ROOT

from hushbayes.base.errors import BudgetError
from hushbayes.hush.runtime.outcomes import Evaluator
from hushbayes.hush.syntax import load
from hushbayes.privacy.accounting import rdp
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.costs import Gaussians, Pure
from hushbayes.privacy.mechanisms.histogram import Histogram, RandomizedResponse
from hushbayes.privacy.plans import PurePlan
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import exponential, response
from hushbayes.privacy.session import Session
from hushbayes.reals.numbers import nearest


@pytest.fixture
def log_chances(monkeypatch):
    """The exact law of a method's choices, read off the exponents that it hands to the sampler."""
    seen = []

    def listen(entropy, bounds, exact, count=1):
        exponents = np.array([nearest(exact(at)) for at in range(len(bounds))])
        assert (bounds >= exponents).all()
        seen.append(special.log_softmax(exponents))
        return np.zeros(count, int)

    def law(fit, cells, lost=0):
        seen.clear()
        answers(fit, totals(cells, lost), Entropy(0))
        return reduce(np.add.outer, seen).ravel()

    monkeypatch.setattr(exponential, "choose_many", listen)
    return law


def losses(law, kinds, rows, neighbours="replace"):
    """The privacy loss at each outcome, for each pair of neighbours. A row is its cells, then 1 if it is lost."""
    sizes = [rows] if neighbours == "replace" else [rows, rows + 1]
    tables = [table for size in sizes for table in itertools.combinations_with_replacement(range(len(kinds)), size)]
    laws = {}
    for table in tables:
        *cells, lost = np.sum([kinds[row] for row in table], 0)
        laws[table] = law(cells, int(lost))
    tallies = {table: np.bincount(table, minlength=len(kinds)) for table in tables}
    apart = 2 if neighbours == "replace" else 1
    pairs = [(a, b) for a, b in itertools.permutations(tables, 2) if abs(tallies[a] - tallies[b]).sum() == apart]
    return [(laws[a], laws[a] - laws[b]) for a, b in pairs]


def largest(*arguments):
    return max(loss.max() for _, loss in losses(*arguments))


def kinds_of(levels):
    return np.eye(levels + 1) if levels else np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ("levels", "prior", "distance"),
    [
        (2, "uniform", "hellinger"),
        (2, "jeffreys", "hellinger"),
        (2, "dirichlet(0.01, 7)", "hellinger"),
        (2, "jeffreys", "tv"),
        (3, "jeffreys", "hellinger"),
        (0, None, "hellinger"),
        (0, None, "tv"),
    ],
)
def test_hellinger_loses_at_most_epsilon(log_chances, levels, prior, distance):
    fit = prepared("hellinger", levels, epsilon=3, priors=prior and {"p": prior}, distance=distance, count_share=0)
    assert 1.2 < largest(lambda *table: log_chances(fit, *table), kinds_of(levels), 2) <= 3


def test_the_sensitivity_for_a_uniform_prior_would_not_do_for_a_smaller_one(log_chances, monkeypatch):
    monkeypatch.setattr("hushbayes.reals.candidates.Dirichlets.sensitivity", Fraction(4633, 10_000))
    fit = prepared("hellinger", epsilon=3, priors={"p": "dirichlet(0.01)"}, count_share=0)
    assert largest(lambda *table: log_chances(fit, *table), kinds_of(2), 2) > 3


@pytest.mark.parametrize("neighbours", ["replace", "add-remove"])
@pytest.mark.parametrize("levels", [2, 3, 0])
def test_ops_loses_at_most_epsilon_over_all_draws(log_chances, levels, neighbours):
    fit = prepared("ops", levels, neighbours=neighbours, draws=2, points=4)
    found = losses(lambda *table: log_chances(fit, *table), kinds_of(levels), 2, neighbours)
    assert 0.4 < 2 * max(loss.max() for _, loss in found) <= 2 * max(np.ptp(loss) for _, loss in found) <= 1


@pytest.mark.parametrize("levels", [2, 0])
def test_ops_keeps_its_renyi_curve(log_chances, levels):
    fit = prepared("ops", levels, draws=200, points=2, form="renyi")
    found = losses(lambda *table: log_chances(fit, *table), kinds_of(levels), 1)
    rho = max(
        200 * special.logsumexp(law + (order - 1) * loss) / (order - 1) / order
        for law, loss in found
        for order in (1.5, 4, 32)
    )
    assert 0.9 * fit.cost.rho < rho <= fit.cost.rho
    assert 0.999 < rdp.epsilon_of(rdp.ORDERS * fit.cost.rho, 1e-6) <= 1


def law_of_responses(epsilon, cells, lost=0):
    """Over the counts of the answers of all levels but the first."""
    levels = len(cells)
    candour = float(response.candour(Fraction(epsilon), levels))
    chances = [*np.repeat(candour * np.eye(levels), np.array(cells, int), 0) + (1 - candour) / levels]
    law = np.ones((1,) * (levels - 1))
    for row in [*chances, *np.full((lost, levels), 1 / levels)]:
        step = np.zeros((2,) * (levels - 1))
        step[tuple(np.eye(levels, dtype=int)[1:])] = row
        law = signal.convolve(law, step, method="direct")
    return law


@pytest.mark.parametrize("levels", [2, 3])
def test_input_loses_exactly_epsilon(levels):
    def law(cells, lost):
        chances = law_of_responses(1, cells, lost)
        return np.log(chances[chances > 0])

    assert 1 - 1e-9 < largest(law, kinds_of(levels), 3) < 1 + 1e-14


def weights_of(value):
    parts = getattr(value, "parts", [value])
    return tuple(map(float, parts[0] if getattr(value, "kind", "") == "dirichlet" else parts))


def hush_law(name, *arguments):
    program = load((ROOT / "tests" / "programs" / "proved" / f"{name}.hush").read_text(encoding="utf-8"))
    found = Evaluator(program).distribution("main", *map(hush, arguments))
    return {weights_of(value): float(chance) for value, chance in found}


def in_order(law):
    return [law[key] for key in sorted(law)]


ROWS = [True, False, True, True]


@pytest.mark.parametrize(("program", "distance"), [("talk_hellinger", "hellinger"), ("talk_total_variation", "tv")])
def test_hellinger_agrees_with_its_hush_program(log_chances, program, distance):
    ours = np.exp(log_chances(prepared("hellinger", epsilon=2, distance=distance, count_share=0), [3, 1]))
    assert ours == pytest.approx(in_order(hush_law(program, 2, 1, 1, ROWS)), rel=1e-9)


def test_hellinger_over_three_levels_agrees_with_its_hush_program(log_chances):
    ours = np.exp(log_chances(prepared("hellinger", 3, epsilon=2, count_share=0), [2, 0, 1]))
    assert ours == pytest.approx(in_order(hush_law("dirichlet_hellinger", 2, [0, 2, 0])), rel=1e-9)


def test_ops_agrees_with_its_hush_program(log_chances):
    ours = np.exp(log_chances(prepared("ops", epsilon=2, draws=1, edge=1 / 8, points=7), [3, 1]))
    assert ours == pytest.approx(in_order(hush_law("posterior_sample_grid", 2, 8, ROWS)), rel=1e-9)


def test_input_agrees_with_its_hush_program():
    """That program's exponential mechanism gives odds of exp(eps / 2), so it runs at twice the epsilon."""
    theirs, fit, entropy = hush_law("talk_input_noise", 2, 1, 1, ROWS), prepared("input", count_share=0), Entropy(0)
    assert law_of_responses(1, [1, 3]) == pytest.approx(in_order(theirs), rel=1e-9)
    drawn = np.bincount([int(answers(fit, totals([1, 3], 1), entropy)[0][1]) for _ in range(4_000)])
    same, off = (stats.chisquare(drawn, 4_000 * law_of_responses(k, [1, 3], 1)).pvalue for k in (1, 1.4))
    assert same > 1e-3 > 1e-6 > off


@pytest.mark.parametrize(("neighbours", "scale"), [("replace", 4), ("add-remove", 2)])
def test_output_adds_the_noise_of_its_hush_program_and_its_receipt(neighbours, scale):
    scale = math.ceil(scale / 0.97 * 2**20) / 2**20  # the counts of cells take 3%, and a scale lies on a grid
    release = released(
        prepared("output", 1_500, epsilon=0.5, neighbours=neighbours, noise_aware=False, draws=2), [7] * 1_500
    )
    same, off = (stats.kstest(release.transcript[0], "laplace", (7, k * scale)).pvalue for k in (1, 2))
    assert same > 1e-3 > 1e-6 > off
    assert release.receipt.mechanisms[0].parameters["scale"] == scale


def test_each_row_of_numbers_gets_its_own_gaussian_noise():
    fit, entropy = prepared("input", 0), Entropy(0)
    noise = np.array([answers(fit, totals([60, 40]), entropy)[0] for _ in range(1_000)]) - [60, 40]
    assert noise.std(0) == pytest.approx([10 * 2**0.5 / 0.23670] * 2, rel=0.07)


def test_tabulations_get_no_more_than_was_charged():
    plan = PurePlan(Budget(1.0, neighbours="add-remove"))
    session = Session.invented(totals([3, 2]), plan.charge, Entropy(0))
    session.charge(plan)
    session.ask(Histogram(0, "", Fraction(2, 3), Pure))
    too_much = Histogram(0, "", Fraction(1, 2), Pure)
    of_another_kind = Histogram(0, "", Fraction(1, 9), Gaussians)
    needs_the_size = RandomizedResponse("", Fraction(1, 3))
    for mechanism in (too_much, of_another_kind, needs_the_size):
        with pytest.raises(BudgetError):
            session.ask(mechanism)
    assert len(session.transcript()) == 1
