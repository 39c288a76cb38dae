"""An invented table of patients, and ways to see what a run spent and told."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hushbayes as hb

COLUMNS = {
    "age": {"bounds": [18, 90]},
    "income": {"bounds": [0, 100_000]},
    "g": {"levels": ["a", "b"]},
    "y": {"levels": [0, 1]},
}
COUNT = """import counts
def main (eps : public real | eps > 0) (rows : private real list) : M[dp(eps)] real =
  laplace (1 / eps) (count_where (fun x -> x > 50) rows)
"""


def patients(rows=3_000, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 91, rows)
    cells = {"age": age, "income": rng.integers(10_000, 99_000, rows), "g": rng.choice(["a", "b"], rows)}
    return pd.DataFrame(cells | {"y": rng.binomial(1, expit(-3 + 0.04 * age))})


def schema_with(**entries):
    return {"columns": COLUMNS | entries}


def fit(table, model="y ~ age", **options):
    usual = {"family": "bernoulli" if isinstance(model, str) else None, "schema": schema_with(), "epsilon": 1}
    return hb.fit(model, table, **usual | {"insecure_seed": 0, "progress": False} | options)


def describe(table, **options):
    usual = {"columns": ["age"], "schema": schema_with(), "epsilon": 1, "insecure_seed": 0, "progress": False}
    return hb.describe(table, **usual | options)


def _ages(schema):
    return {"columns": {"age": (schema or schema_with())["columns"]["age"]}}


def _study(table, schema=None, **options):
    written = {"epsilon": 1, "schema": _ages(schema), "describe": [{"columns": ["age"]}]}
    return hb.study(written, table, **{"insecure_seed": 0, "progress": False} | options)


def _train(table, schema=None, **options):
    usual = {"schema": _ages(schema), "epsilon": 1, "steps": 2, "insecure_seed": 0, "progress": False}
    return hb.train(lambda p, row: (p - row["age"]) ** 2, np.float32(0), table, **usual | options)


def _run(table, schema=None, **options):
    usual = {"columns": "age", "schema": _ages(schema), "arguments": {"eps": 1}, "insecure_seed": 0}
    return hb.run(COUNT, table, **usual | options)


def _finding(table, schema=None, **options):
    return fit(table, schema=_ages(schema), **options)


def _conjugate(table, **options):
    return fit(table, "age", family="normal-mean", **options)


# Each reads the column age, with the entry that `schema` gives it.
DECLARING = {
    "fit": fit,
    "fit after a search": _finding,
    "conjugate": _conjugate,
    "describe": describe,
    "study": _study,
    "train": _train,
    "run": _run,
}
SPENDING = DECLARING | {
    "find_schema": lambda table, **options: hb.find_schema(
        table, **{"columns": "age", "epsilon": 1, "insecure_seed": 0} | options
    )
}


def free_stop(job, folder, match, neighbours="replace"):
    """The message of a stop, which must charge nothing and say so."""
    path = folder / f"ledger-{len(list(folder.glob('ledger-*')))}.db"
    ledger = hb.Ledger.create(path, epsilon=10, neighbours=neighbours)
    with pytest.raises(hb.HushbayesError, match=match) as stop:
        job(ledger=ledger)
    assert ledger.history() == []
    assert str(stop.value).count("Nothing was spent.") == 1
    return str(stop.value)
