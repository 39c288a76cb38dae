"""Fits with several rows a person: against cluster-robust errors on a real panel, and coverage on simulated ones."""

import argparse

import numpy as np
import pandas as pd
from common import Case, accuracy
from scipy import stats

import hushbayes as hb

RWM = Case(
    "COUNT",
    "rwm5yr",
    "outwork ~ age + female + married + kids",
    "bernoulli",
    {"outwork": [0, 1], "age": (25, 64), "id": (0, 1e6)} | dict.fromkeys(["female", "married", "kids"], (0, 1)),
)
TRUTH = pd.Series({"Intercept": -0.5, "fixed": 0.3, "varying": -0.2})
SIZES = {
    "5 rows each": lambda rng, people: np.full(people, 5),
    "1 to 40 rows": lambda rng, people: np.minimum(rng.geometric(0.15, people), 40),
    "30 rows each": lambda rng, people: np.full(people, 30),
}


def panel(family, sizes, rng):
    """A Gaussian copula correlates a person's outcomes at 0.5, and leaves each row's marginal model as it is."""
    person = np.repeat(np.arange(len(sizes)), sizes)
    fixed, varying = rng.binomial(1, 0.4, len(sizes))[person], rng.normal(size=len(person))
    error = (rng.normal(size=len(sizes))[person] + rng.normal(size=len(person))) / np.sqrt(2)
    eta = np.column_stack([np.ones(len(person)), fixed, varying]) @ TRUTH
    outcome = {
        "gaussian": lambda: eta + error,
        "bernoulli": lambda: 1 * (stats.norm.cdf(error) < 1 / (1 + np.exp(-eta))),
        "poisson": lambda: stats.poisson.ppf(stats.norm.cdf(error), np.exp(eta)),
    }[family]()
    return pd.DataFrame({"id": person, "y": outcome, "fixed": fixed, "varying": varying})


def coverage(family, sizes, people, runs):
    outcome = {"gaussian": {"bounds": [-10, 10]}, "bernoulli": {"levels": [0, 1]}, "poisson": {"bounds": [0, 50]}}
    schema = {"columns": {"y": outcome[family], "fixed": {"bounds": [0, 1]}, "varying": {"bounds": [-6, 6]}}}
    truth, found = pd.concat([TRUTH, pd.Series({"sigma": 1.0})]) if family == "gaussian" else TRUTH, []
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        table = panel(family, SIZES[sizes](rng, people), rng)
        options = {"family": family, "schema": schema, "unit": "id", "insecure_seed": seed, "progress": False}
        summary = hb.fit("y ~ fixed + varying", table, epsilon=1, **options).summary().loc[truth.index]
        found.append(truth.between(summary["lower"], summary["upper"]))
    return pd.DataFrame(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--people", type=int, default=4_000)
    options = parser.parse_args()
    table = RWM.table()
    reference = RWM.reference(table, cov_type="cluster", cov_kwds={"groups": table["id"]})
    for epsilon in (8, 1):
        settings = {"family": RWM.family, "schema": RWM.schema, "unit": "id", "epsilon": epsilon, "progress": False}
        releases = [hb.fit(RWM.formula, table, insecure_seed=seed, **settings) for seed in range(20)]
        ratios = np.array([release.summary()["sd"] / reference["sd"] for release in releases])
        error, _, held = accuracy(releases, reference)
        print(
            f"rwm5yr, ε={epsilon}: deviations {ratios.min():.2f} to {ratios.max():.2f} times the cluster-robust errors"
        )
        print(f"  error {error:.2f}, and the intervals hold the non-private fit {held:.0%} of the time", flush=True)
    for family in ("bernoulli", "gaussian", "poisson"):
        for sizes in SIZES:
            found = coverage(family, sizes, options.people, options.runs)
            each = ", ".join(f"{name} {share:.0%}" for name, share in found.mean().items())
            print(f"{family}, {sizes}: coverage {found.to_numpy().mean():.1%} ({each})", flush=True)


if __name__ == "__main__":
    main()
