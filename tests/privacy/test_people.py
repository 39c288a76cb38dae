import math

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from support import lots_plan, session_on

from hushbayes import HushbayesError
from hushbayes.data.table import Table
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.mechanisms.clipped_sum import ClippedSums
from hushbayes.privacy.mechanisms.counts import RowCount
from hushbayes.privacy.mechanisms.loops import SumLoop
from hushbayes.privacy.plans import GaussianPlan
from hushbayes.privacy.queries import LENGTH_BINS, Form, Sum

FORMS = [form for form in Form if not form.is_score]  # for those, see test_scores.py
SUMS = [Sum(str(form), "a test", 1.5, 0.15, form) for form in FORMS]


def vectors(public, row):
    return dict.fromkeys(map(str, Form), jnp.stack([row["a"], row["b"]]))


def session(rows, neighbours="replace", plan=None):
    """Each row is (person, a, b)."""
    person, a, b = np.array(rows, float).reshape(-1, 3).T
    table = Table({"a": a, "b": b}, np.ones(len(a), bool), units=pl.Series(person.astype(int)))
    budget = Budget(1.0, 1e-6, neighbours, "id")
    asked = session_on(table, budget)
    asked.charge(plan or GaussianPlan(budget))
    return asked


def released(rows, neighbours="replace", averaged=False, sums=SUMS):
    """The noisy answers and their stated sensitivities. One seed gives every table the same noise."""
    asked = session(rows, neighbours)
    asked.ask(ClippedSums(vectors, (), sums, averaged=averaged))
    return asked.transcript(), [mechanism.parameters["sensitivity"] for mechanism in asked.close({}).mechanisms]


def moves(one, other, neighbours, **options):
    (first, stated), (second, _) = released(one, neighbours, **options), released(other, neighbours, **options)
    return np.array([np.linalg.norm(a - b) for a, b in zip(first, second, strict=True)]) / stated


def exact(rows, **options):
    """The totals without their noise, which is what an empty table's answers are."""
    return [a - b for a, b in zip(released(rows, **options)[0], released([], **options)[0], strict=True)]


@pytest.fixture(scope="module")
def others():
    rng = np.random.default_rng(0)
    return np.column_stack([rng.integers(1_500, size=6_000) * 2, rng.normal(size=(6_000, 2))])


@pytest.mark.slow
@pytest.mark.parametrize("averaged", [False, True])
@pytest.mark.parametrize("count", [1, 3, 500, 10_000])
@pytest.mark.parametrize("cell", [1e9, 0.7, math.nan, math.inf])
def test_a_person_moves_no_sum_by_more_than_its_sensitivity(others, count, cell, averaged):
    places = np.random.default_rng(1).integers(len(others), size=count)
    first, second = (np.insert(others, places, row, axis=0) for row in ([1_001, cell, 0], [77, -cell, 1e3]))
    # Each answer is rounded to a grid, which may add a millionth of the noise.
    assert (moves(first, second, "replace", averaged=averaged) <= 1.0001).all()
    assert (moves(first, others, "add-remove", averaged=averaged) <= 1.0001).all()


def test_a_person_with_500_rows_reaches_that_sensitivity(others):
    assert moves(np.vstack([others, [[1, 9, 0]] * 500]), others, "add-remove") == pytest.approx(1, abs=1e-3)


def test_a_persons_total_is_cut_and_not_each_row():
    (total,) = exact([[1, 1, 0]] * 3 + [[2, 0, 5], [2, 0, -4.5]], sums=[Sum("vector", "", 2.0, 1.0)])
    assert total == pytest.approx([2, 0.5], abs=1e-3)


@pytest.mark.parametrize("averaged", [False, True])
def test_sums_are_of_peoples_totals_or_means(others, averaged):
    rows = np.vstack([others, [[1, 0.3, -0.2]] * 9_000])
    grouped = pl.DataFrame(rows, schema=["id", "a", "b"]).group_by("id")
    people = (grouped.mean() if averaged else grouped.sum()).select("a", "b").to_numpy()
    lengths = np.linalg.norm(people, axis=1)
    clipped = people / np.maximum(lengths / 1.5, 1)[:, None]
    found = dict(zip(FORMS, exact(rows, averaged=averaged), strict=True))
    assert found[Form.VECTOR] == pytest.approx(clipped.sum(axis=0), abs=0.02)
    assert found[Form.SQUARE] == pytest.approx((clipped.T @ clipped).ravel(), abs=0.02)
    places = np.searchsorted(1.5 * LENGTH_BINS, lengths)
    assert found[Form.LENGTHS] == pytest.approx(np.bincount(places, minlength=len(LENGTH_BINS) + 1), abs=0.01)


@pytest.mark.slow
def test_queries_that_clip_rows_are_refused_with_a_unit():
    budget = Budget(1.0, unit="id")
    for plan in (lots_plan(0.5, 2)(budget), GaussianPlan(budget, in_memory=True)):
        with pytest.raises(HushbayesError, match="clips each row"):
            session([[1, 0, 0]], plan=plan)
    for mechanism in (RowCount(0.1), SumLoop([], [], None)):
        with pytest.raises(HushbayesError, match="clips each row"):
            session([[1, 0, 0]]).ask(mechanism)


def test_with_a_unit_the_number_of_rows_is_not_public():
    with pytest.raises(HushbayesError, match="a person may have several"):
        session([[1, 0, 0]] * 4).public_rows()
