"""Invented tables, and short ways to put them in a session."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hushbayes as hb
from hushbayes.cli.app import main
from hushbayes.data.table import Table
from hushbayes.data.tally import Tally
from hushbayes.inference.common.calibration import calibrate_lots
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.costs import Barker
from hushbayes.privacy.plans import GaussianPlan, SampledPlan, gaussians
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.session import Session
from hushbayes.privacy.sums.stores import Local

ROOT = Path(__file__).parents[1]
FORMULA = "y ~ x + g"
OUTCOMES = {
    "gaussian": {"bounds": [-20, 20]},
    "bernoulli": {"levels": [0, 1]},
    "poisson": {"bounds": [0, 100]},
    "negativebinomial": {"bounds": [0, 200]},
}


def schema_of(family):
    return {"columns": {"y": OUTCOMES[family], "x": {"bounds": [0, 100]}, "g": {"levels": ["a", "b", "c"]}}}


def simulate(family, rows, seed, intercept=0.0, strength=1.0):
    """A table for `FORMULA`, and its true coefficients."""
    rng = np.random.default_rng(seed)
    x, g = np.clip(rng.gamma(9, 4, rows), 0, 100), rng.choice(["a", "b", "c"], rows, p=[0.55, 0.3, 0.15])
    slope, b, c = strength * rng.normal(size=3) * [0.02, 0.3, 0.3]
    eta = intercept + slope * (x - 36) + b * (g == "b") + c * (g == "c")
    y = {
        "gaussian": lambda: rng.normal(eta, 1.5),
        "bernoulli": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negativebinomial": lambda: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
    }[family]()
    truth = {"Intercept": intercept - 36 * slope, "x": slope, "g[b]": b, "g[c]": c}
    truth |= {"gaussian": {"sigma": 1.5}, "negativebinomial": {"dispersion": 0.5}}.get(family, {})
    return pd.DataFrame({"y": y, "x": x, "g": g}), pd.Series(truth)


def fit(table, family="gaussian", **options):
    """Every fit of one family through here shares its compiled code."""
    defaults = {"schema": schema_of(family), "epsilon": 1.0, "insecure_seed": 0, "progress": False}
    return hb.fit(FORMULA, table, family=family, **defaults | options)


def holds(release, truth):
    found = release.summary().loc[truth.index]
    return truth.between(found["lower"], found["upper"])


def without_cell_counts(release):
    """`to_dict`, less what follows from the noisy counts of clamped and unusable cells."""
    found = release.to_dict()
    found["warnings"] = [text for text in found["warnings"] if not text.startswith("By a noisy count, about")]
    shares = ("noisy shares of cells", "sd of the noise in those shares")
    found["diagnostics"] = {key: value for key, value in found["diagnostics"].items() if key not in shares}
    return found


def at_a_terminal(monkeypatch):
    """Exact counts are told only there. Call it in the test itself, once its output is being captured."""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def session_on(table, budget, *, seed=0, where=None, account=None):
    """A session, not yet charged, on a `Table` whose values have not been clamped."""
    entropy = Entropy(seed)
    return Session.invented(Local.of(table, entropy, where), Charge.of(budget), entropy, account)


def column(values):
    return Table({"x": np.asarray(values, float)}, np.ones(len(values), bool), tally=Tally(len(values)))


def lots_plan(rate, steps, pilot=0.0):
    return lambda budget: SampledPlan(budget, calibrate_lots(budget, rate, steps, gaussians(budget, pilot)), pilot)


def barker_plan(rows, batch, steps):
    return lambda budget: SampledPlan(budget, Barker(rows, batch, steps))


def charged(values, plan=GaussianPlan, *, neighbours="replace", epsilon=1.0, **options):
    """A session on one column, `x`, that has charged `plan(budget)`."""
    budget = Budget(epsilon, 1e-6, neighbours)
    session = session_on(column(values), budget, **options)
    session.charge(plan(budget))
    return session


def command(monkeypatch, capsys, *arguments):
    """Run the command line in this process; return its exit code, output and messages."""
    monkeypatch.setattr(sys, "argv", ["hushbayes", *map(str, arguments)])
    try:
        main()
    except SystemExit as stop:
        return stop.code or 0, *capsys.readouterr()
    raise AssertionError("the command did not exit")
