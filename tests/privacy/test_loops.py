from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from support import barker_plan, charged

from hushbayes import BudgetError, HushbayesError
from hushbayes.privacy.mechanisms.loops import BarkerLoop, SumLoop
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
    session = charged([0.5, 7.0, np.nan])
    mu = session.plan.mu
    kept = session.ask(SumLoop([Echo(3), Echo()], [0.75, 0.25], loop(700, chains=2)))
    mechanisms, transcript = session.close({}).to_dict()["mechanisms"], session.transcript()
    assert [m["count"] for m in mechanisms] == list(map(len, transcript)) == [4_200, 1_400]
    assert sum(m["count"] * (m["sensitivity"] / m["noise_sd"]) ** 2 for m in mechanisms) == pytest.approx(mu**2)
    assert np.array_equal(kept["answer"].ravel(), transcript[1])
    answers, sd = np.concatenate(transcript), 2 * np.sqrt(5_600) / mu
    assert len(np.unique(answers)) > 0.99 * len(answers)
    for factor, fits in [(1, True), (0.7, False), (1.3, False)]:
        assert (stats.kstest(answers, stats.norm(1.5, sd * factor).cdf).pvalue > 1e-4) == fits


def test_a_loop_clips_each_row():
    session = charged([0.5, 7.0, np.nan, -1e38, 1e38], epsilon=1e6)
    assert session.ask(SumLoop([Echo()], [1.0], loop(4)))["answer"] == pytest.approx(1.5, abs=0.02)


def test_a_loop_that_the_plan_cannot_pay_for_does_not_start():
    session = charged(np.zeros(100_000), barker_plan(100_000, 500, 100))
    with pytest.raises(BudgetError, match="more than is left"):
        session.ask(BarkerLoop(Echo(), loop(51, chains=2)))
    with pytest.raises(BudgetError, match="no budget"):
        session.ask(SumLoop([Echo()], [1.0], loop(1)))
    assert (session.plan.sampled.steps, session.close({}).mechanisms) == (100, ())


def accepted(terms, offset, batch=100, steps=20_000):
    session = charged(terms, barker_plan(len(terms), batch, steps), epsilon=1e4)
    bits = session.ask(BarkerLoop(Echo(), loop(steps, public=offset)))["answer"]
    assert set(session.transcript()[0]) == {0, 1}  # only the bit leaves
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
        charged(np.zeros(1_000), barker_plan(1_000, 100, 10), neighbours="add-remove")


def test_barker_tests_that_were_planned_for_a_larger_table_do_not_run():
    session = charged(np.zeros(1_000), barker_plan(100_000, 500, 100))
    with pytest.raises(BudgetError, match="another size"):
        session.ask(BarkerLoop(Echo(), loop(1)))
