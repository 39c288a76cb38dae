from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import curator_of

from hushbayes import BudgetError
from hushbayes import HushbayesError
from hushbayes.privacy.queries import Loop


@dataclass(frozen=True)
class Echo:
    """Asks for the sum of x, and keeps the answer."""

    repeats: int = 1
    purpose: str = "a test"

    def ask(self, public, key, state):
        return state

    def row(self, public, state, row):
        return row["x"]

    def offset(self, public, state):
        return public

    def tell(self, public, key, state, answer):
        return {"answer": jnp.sum(answer[0] if isinstance(answer, tuple) else answer).astype(float)}


def loop(steps, chains=1, public=0.0):
    return Loop(np.float64(public), [{"answer": np.float64(0)}] * chains, steps, ("answer",))


def test_a_compiled_loop_is_charged_for_every_query_and_noises_each_afresh():
    curator = curator_of([0.5, 7.0, np.nan])
    curator.plan_sums()
    mu = curator.mu
    kept = curator.sum_loop([Echo(3), Echo()], [0.75, 0.25], loop(700, chains=2))
    mechanisms, transcript = curator.receipt({}).to_dict()["mechanisms"], curator.transcript()
    assert [m["count"] for m in mechanisms] == list(map(len, transcript)) == [4_200, 1_400]
    assert sum(m["count"] * (m["sensitivity"] / m["noise_sd"]) ** 2 for m in mechanisms) == pytest.approx(mu**2)
    assert np.array_equal(kept["answer"].ravel(), transcript[1])
    answers, sd = np.concatenate(transcript), 2 * np.sqrt(5_600) / mu
    assert len(np.unique(answers)) > 0.99 * len(answers)
    for factor, fits in [(1, True), (0.7, False), (1.3, False)]:
        assert (stats.kstest(answers, stats.norm(1.5, sd * factor).cdf).pvalue > 1e-4) == fits


def test_a_loop_clips_each_row():
    curator = curator_of([0.5, 7.0, np.nan, -1e38, 1e38], epsilon=1e6)
    curator.plan_sums()
    assert curator.sum_loop([Echo()], [1.0], loop(4))["answer"] == pytest.approx(1.5, abs=0.02)


def test_a_loop_that_the_plan_cannot_pay_for_does_not_start():
    curator = curator_of(np.zeros(100_000))
    curator.plan_barker(500, 0.0, 1, 100)
    with pytest.raises(BudgetError, match="used up"):
        curator.barker_loop(Echo(), loop(51, chains=2))
    with pytest.raises(BudgetError, match="no budget"):
        curator.sum_loop([Echo()], [1.0], loop(1))
    assert (curator.sampled.steps, curator.receipt({}).mechanisms) == (100, ())


def accepted(terms, offset, batch=100, steps=20_000):
    curator = curator_of(terms, epsilon=1e4)
    curator.plan_barker(batch, 0.0, 1, steps)
    bits = curator.barker_loop(Echo(), loop(steps, public=offset))["answer"]
    assert set(curator.transcript()[0]) == {0, 1}  # only the bit leaves
    return bits.mean()


@pytest.mark.parametrize("offset", [-3.0, 0.0, 1.0])
def test_the_barker_test_accepts_with_the_logistic_chance_whatever_the_batch_noise(offset):
    """The terms' batch noise has variance 0.8; left uncorrected, it would move the outer two chances by over 0.015."""
    terms = np.resize([0.95, -0.85], 10_000) * 10 / 10_000
    assert accepted(terms, offset) == pytest.approx(stats.logistic.cdf(terms.sum() + offset), abs=0.008)


def test_the_barker_test_clamps_each_term():
    terms = np.resize([1e9, np.nan], 10_000)  # half count as √b / rows each, and half as nothing
    assert accepted(terms, -4.0) == pytest.approx(stats.logistic.cdf(1.0), abs=0.01)


def test_barker_refuses_add_remove():
    with pytest.raises(HushbayesError, match="exact number of rows"):
        curator_of(np.zeros(1_000), neighbours="add-remove").plan_barker(100, 0.0, 1, 10)
