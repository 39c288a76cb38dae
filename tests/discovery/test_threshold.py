"""The privacy of a search: votes, their noise, and the threshold."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import hushbayes as hb
from hushbayes.data.votes import read_votes
from hushbayes.inference.discovery.bounds import FIRST_BINS
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.mechanisms.threshold import FEWEST_VOTES, ThresholdedHistogram, VoteHistogram, threshold
from hushbayes.privacy.plans import ThresholdPlan
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.session import Session
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.hints import Use


def votes_of(table, unit=None, seed=0):
    table = pd.DataFrame(table)
    uses = {name: Use.ANY for name in table if name != unit}
    return read_votes(table, uses, Dialect(), unit, Entropy(seed).words)[0]


def session_of(votes, delta=1e-6, neighbours=Neighbours.REPLACE):
    plan = ThresholdPlan(Budget(3.0, delta, neighbours))
    session = Session.invented(votes, plan.charge, Entropy(0))
    session.charge(plan)
    return session


def named(session, share=1.0):
    return session.ask(ThresholdedHistogram(["x"], "test", share))["x"].votes


@pytest.mark.parametrize("cell", [7, 1e300, -1e-320, np.inf, "text", "2020-01-31", "NA", None, "x" * 999, "20200131"])
def test_a_row_has_at_most_one_vote_in_a_column(cell):
    rest = [1, "b", "2019-05-05"]
    before, after = (votes_of({"x": pd.Series(cells, dtype=object)})["x"] for cells in (rest, [*rest, cell]))
    added = after.binned(FIRST_BINS) - before.binned(FIRST_BINS)
    assert added.min() == 0
    assert added.sum() == (cell not in ("NA", None))
    assert dict(zip(*before.named(), strict=True)).items() <= dict(zip(*after.named(), strict=True)).items()
    assert after.named()[1].sum() <= 4


def test_a_person_votes_once_with_a_random_row_that_is_not_blank():
    table = {"id": [1] * 500 + [2, 2, None], "x": [*range(500), None, 1000, 2000]}
    found = [votes_of(table, "id", seed)["x"].named() for seed in range(3)]
    assert all(counts.tolist() == [1, 1] and names[1] == 1000 for names, counts in found)
    assert len({names[0] for names, _ in found}) == 3


def test_no_spelling_or_order_of_a_row_survives():
    one = votes_of({"x": ["ZED", "-0", " North  East", "1.0", "01", "zed"]})["x"].named()
    other = votes_of({"x": ["1", "north east", "Zed", "zeD", "1e0", "0"]})["x"].named()
    assert repr(one) == repr(other)
    assert repr(one[0]) == "[0, 1, 'north east', 'zed']"


def test_a_date_has_one_name_in_any_time_unit():
    names = [votes_of({"x": pd.to_datetime(["2020-01-31"]).as_unit(unit)})["x"].named()[0] for unit in ("ms", "ns")]
    assert names == [["2020-01-31"]] * 2


@pytest.mark.parametrize(("neighbours", "squared"), [(Neighbours.REPLACE, 6), (Neighbours.ADD_REMOVE, 3)])
def test_the_noise_is_what_the_record_states_and_fits_the_share(neighbours, squared):
    session = session_of(votes_of(dict.fromkeys("abc", ("text",))), neighbours=neighbours)
    tallies = session.ask(VoteHistogram(dict.fromkeys("abc", FIRST_BINS), "test", 0.25))
    noise_sd = session.close({}).mechanisms[0].parameters["noise_sd"]
    assert noise_sd == pytest.approx(math.sqrt(squared) / (gdp.mu_of(3.0, 9e-7) / 2))
    noise = np.array([tally.numbers for tally in tallies.values()])
    assert noise.std() == pytest.approx(noise_sd, rel=0.1)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.2


def test_the_threshold_lets_the_smallest_cell_through_with_the_stated_chance():
    assert 0.99999e-7 < 4 * norm.sf(threshold(30.0, 4, 1e-7), FEWEST_VOTES, 30) <= 1e-7
    # Each of these names has the fewest votes that can pass, so the share that does estimates delta.
    votes = votes_of({"x": np.arange(20_000).repeat(FEWEST_VOTES)})
    assert len(named(session_of(votes, delta=0.5))) == pytest.approx(1_000, abs=110)
    session = session_of(votes)
    assert named(session) == {}
    assert session.transcript()[0].size == 0
    fewer = votes_of({"x": np.arange(20_000).repeat(FEWEST_VOTES - 1)})
    assert named(session_of(fewer, delta=0.5)) == {}


def test_neither_the_shares_nor_the_threshold_can_be_spent_twice():
    session = session_of(votes_of({"x": ["a"]}))
    named(session, 0.5)
    with pytest.raises(hb.BudgetError, match="more than is left"):
        named(session, 0.1)
    with pytest.raises(hb.BudgetError, match="more than is left"):
        session.ask(VoteHistogram({"x": FIRST_BINS}, "test", 0.51))
