from itertools import count

import numpy as np
import polars as pl
import pytest

from hushbayes import Dialect
from hushbayes.data import source
from hushbayes.data.votes import read_votes
from hushbayes.privacy.rng import Entropy
from hushbayes.schema.hints import Use


def named(data, seed=0):
    votes, people = read_votes(data, {"x": Use.ANY}, Dialect(), "id", Entropy(seed).words)
    return dict(zip(*votes["x"].named(), strict=True)), people


@pytest.mark.parametrize("kind", [pl.Int64, pl.String])
@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_a_person_votes_once_though_the_rows_come_in_a_new_order_on_each_pass(kind, chunk_rows, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", chunk_rows)
    ids = pl.Series([0] * 60 + [*range(1, 41)] * 2 + [None, 99]).cast(kind)
    frame = pl.DataFrame({"id": ids, "x": ["secret"] * 60 + ["usual"] * 40 + [None] * 40 + ["nobody's", None]})
    seeds = count()
    shuffled = frame.lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True, seed=next(seeds)))
    assert named(shuffled) == named(frame) == ({"secret": 1, "usual": 40}, 42)


def test_each_of_a_persons_cells_is_as_likely_to_vote(monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 1000)
    frame = pl.DataFrame({"id": np.tile(np.arange(900), 4), "x": np.repeat(["a", "", "b", "c"], 900)})
    votes, people = named(frame)
    assert sum(votes.values()) == people == 900
    assert votes == pytest.approx(dict.fromkeys("abc", 300), abs=50)
