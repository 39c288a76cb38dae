"""Large tables: a logistic regression with 10 predictors, in memory and streamed, against NumPy and statsmodels."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import statsmodels.api as sm
from common import timed, whole_command
from scratch import scratch_ledger

import hushbayes as hb
from hushbayes.inference.score.equation import QueryParams
from hushbayes.inference.score.regression import RowScore
from hushbayes.models.regression import Regression
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.guards import Screening
from hushbayes.privacy.mechanisms.clipped_sum import ClippedSums
from hushbayes.privacy.plans import GaussianPlan
from hushbayes.privacy.queries import Form, Sum
from hushbayes.privacy.readings import StoredRows
from hushbayes.privacy.session import Session
from hushbayes.privacy.source import Source


class Problem:
    def __init__(self, predictors=10):
        self.names = [f"x{i}" for i in range(predictors)]
        self.slopes = np.random.default_rng(0).normal(size=predictors) / np.sqrt(predictors)
        self.formula = "y ~ " + " + ".join(self.names)
        self.schema = hb.Schema({"y": {"levels": [0, 1]}} | {name: {"bounds": [-7, 7]} for name in self.names})

    def frame(self, rows, seed=0):
        rng = np.random.default_rng(seed + 1)
        x = rng.standard_normal((len(self.names), rows))
        y = rng.random(rows) < 1 / (1 + np.exp(-self.slopes @ x))
        return pl.DataFrame({"y": y.astype(np.int8), **dict(zip(self.names, x, strict=True))})

    def matrices(self, frame):
        return frame["y"].to_numpy().astype(float), np.column_stack([np.ones(len(frame)), *frame[self.names]])

    def fit(self, frame, **options):
        settings = {"family": "bernoulli", "schema": self.schema, "epsilon": 1, "delta": 1e-10, "progress": False}
        return hb.fit(self.formula, frame, **settings | options)


def best_of(rounds, *functions):
    """Each function's least time, taking turns so that all meet the same conditions."""
    return np.min([[timed(function)[1] for function in functions] for _ in range(rounds)], axis=0)


def one_pass(problem, frame, outcome, matrix):
    position = np.append(0, problem.slopes)
    with jax.enable_x64(True):
        model = Regression.compile(problem.formula, "bernoulli", problem.schema, {})
        function = RowScore(model.likelihood)
        session = Session.open(Source(frame), "", GaussianPlan(Budget(1.0)).charge, None, insecure_seed=0)
        session.read(StoredRows(problem.schema))
    session.screen(Screening(problem.schema))
    session.charge(GaussianPlan(Budget(1.0)))
    query = QueryParams(position, 2 * np.eye(len(position)), 10.0, 100.0, ())
    gradient = [Sum("score", "gradient", 10.0, 0.01)]
    whole = [Sum("score", "score", 1.0, 0.01, Form.SCORE_AND_ROOTS)]

    def plain():
        return matrix.T @ (outcome - 1 / (1 + np.exp(-(matrix @ position))))

    def row_gradient(theta, row):
        return {"score": jax.grad(model.log_likelihood)(theta, row)}

    passes = {
        "the clipped, noised gradient": partial(session.ask, ClippedSums(row_gradient, position, gradient)),
        "score's, with a Jacobian and a variance": partial(session.ask, ClippedSums(function, query, whole)),
    }
    *ours, theirs = best_of(6, *passes.values(), plain)
    for name, seconds in zip(passes, ours, strict=True):
        print(f"one pass, {name}: {seconds / theirs:.2f} times NumPy's plain gradient ({theirs:.2f} s)", flush=True)


def in_memory(rows):
    problem = Problem()
    frame = problem.frame(rows)
    first = timed(lambda: problem.fit(frame))[1]
    outcome, matrix = problem.matrices(frame)
    ours, theirs = best_of(2, lambda: problem.fit(frame), lambda: sm.Logit(outcome, matrix).fit(disp=0))
    print(f"a whole fit on {rows:,} rows: {theirs / ours:.1f} times as fast as statsmodels' Logit ({theirs:.1f} s)")
    print(f"the first such fit, with imports and compilation: {theirs / first:.1f} times as fast", flush=True)
    one_pass(problem, frame, outcome, matrix)


def streamed(rows, folder):
    problem, found = Problem(), []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        data, schema = Path(scratch, "data.parquet"), Path(scratch, "schema.toml")
        schema.write_text(problem.schema.to_toml())
        for count in (rows // 10, rows):
            with pq.ParquetWriter(data, problem.frame(1).to_arrow().schema, use_dictionary=False) as writer:
                for seed, start in enumerate(range(0, count, 10**6)):
                    writer.write_table(problem.frame(min(10**6, count - start), seed).to_arrow())
            options = ["--family", "bernoulli", "--epsilon", "1", "--delta", "1e-10", "--schema", schema]
            found.append(whole_command([sys.executable, "-m", "hushbayes", "fit", data, problem.formula, *options]))
            print(f"the command on {count:,} rows of Parquet: {found[-1][0]:.1f} s, peak {found[-1][1] / 1e9:.2f} GB")
    print(f"ten times the rows: {found[1][0] / found[0][0]:.1f} times the time", flush=True)


def widths(rows):
    """A Newton step takes time in the square of the coefficients, so statsmodels shows what the job needs."""
    found = []
    for size in (20, 60, 200):
        problem = Problem(size - 1)
        frame = problem.frame(rows)
        outcome, matrix = problem.matrices(frame)
        first, again = (timed(lambda: problem.fit(frame, epsilon=8, method="score"))[1] for _ in range(2))  # noqa: B023
        theirs = timed(lambda: sm.Logit(outcome, matrix).fit(disp=0))[1]  # noqa: B023
        found.append((first, again, theirs))
        print(f"{size} coefficients: first fit {first:.1f} s, a later one {again:.1f} s, statsmodels {theirs:.1f} s")
    first, again, theirs = np.divide(found[-1], found[0])
    print(f"growth from 20 to 200: first fit {first:.0f} times, a later one {again:.0f}, statsmodels {theirs:.0f}")


@scratch_ledger()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["memory", "streamed", "widths"])
    parser.add_argument("--rows", type=lambda text: int(float(text)))
    parser.add_argument("--folder", help="where to write the Parquet file, which takes 81 bytes a row")
    options = parser.parse_args()
    if options.part == "streamed":
        streamed(options.rows or 10**8, options.folder)
    elif options.part == "memory":
        in_memory(options.rows or 10**7)
    else:
        widths(options.rows or 500_000)


if __name__ == "__main__":
    main()
