"""Conjugate fits as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import command, without_cell_counts

import hushbayes as hb

SCHEMA = {"columns": {"y": {"levels": ["no", "yes"]}, "g": {"levels": ["a", "b", "c"]}, "x": {"bounds": [0, 100]}}}
FAMILIES = {"y": "beta-bernoulli", "g": "dirichlet-categorical", "x": "normal-mean"}
METHODS = ["output", "input", "hellinger", "ops"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"y": rng.choice(["no", "yes"], 200, p=[0.8, 0.2]), "g": rng.choice([*"abc"], 200), "x": rng.normal(60, 5, 200)}
    )


def fit(column, table, **options):
    defaults = {"family": FAMILIES.get(column), "schema": SCHEMA, "epsilon": 1.0, "insecure_seed": 0, "progress": False}
    return hb.fit(column, table, **defaults | options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("column", "names"), [("y", ["p"]), ("g", ["p[a]", "p[b]", "p[c]"]), ("x", ["mean"])])
def test_each_method_gives_a_whole_release(table, column, names, method):
    release = fit(column, table, method=method)
    assert list(release.summary().index) == names
    assert release.receipt.delta == (1e-6 if (column, method) == ("x", "input") else 0)
    assert sum(mechanism.share for mechanism in release.receipt.mechanisms) == pytest.approx(1)
    assert "With probability 95%" in json.dumps(release.to_dict(), allow_nan=False)


def test_priors_are_read_in_their_usual_order(table):
    found = fit("y", table, epsilon=1e6, priors={"p": "Beta(300, 100)"}).summary().loc["p", "mean"]
    assert found == pytest.approx((300 + (table["y"] == "yes").sum()) / 600, abs=0.002)
    found = fit("x", table, epsilon=1e6, priors={"mean": "normal(20, 0.5)", "sigma": "5"}).summary().loc["mean"]
    assert (found["mean"], found["sd"]) == pytest.approx(((80 + 8 * table["x"].mean()) / 12, 12**-0.5), rel=0.03)


@pytest.mark.parametrize("column", FAMILIES)
def test_unusable_rows_and_those_outside_the_cohort_count_for_nothing(table, column):
    extra = pd.DataFrame({"y": [None, "maybe", "yes"], "g": ["z", None, "c"], "x": [np.nan, np.inf, 1]})
    options = {"where": "x > 30", "neighbours": "add-remove"}
    plain, padded = (fit(column, rows, **options) for rows in (table, pd.concat([table, extra])))
    assert without_cell_counts(plain) == without_cell_counts(padded)


@pytest.mark.parametrize("method", ["output", "ops"])
def test_add_remove_never_uses_the_number_of_rows(table, method):
    padded = pd.concat([table, pd.DataFrame({"y": [None] * 500})])
    options = {"method": method, "neighbours": "add-remove"}
    assert without_cell_counts(fit("y", table, **options)) == without_cell_counts(fit("y", padded, **options))


def test_one_row_moves_the_sums_by_at_most_the_sensitivity(table):
    """One seed gives one noise, so the answers differ as the sums do."""
    answers = [fit("x", table.assign(x=[cell, *table["x"][1:]])).transcript[0] for cell in (-1e38, 37.7, np.nan, 1e9)]
    assert max(abs(a - b).sum() for a in answers for b in answers) == 2


def test_a_pure_ledger_is_charged_and_keeps_the_receipt(table, tmp_path):
    ledger = hb.Ledger.create(tmp_path / "budget.db", epsilon=1.5, delta=0)
    release = fit("y", table, ledger=ledger)
    assert [entry["receipt"] for entry in ledger.history()] == [json.loads(json.dumps(release.receipt.to_dict()))]
    with pytest.raises(hb.BudgetError):
        fit("y", table, ledger=ledger)


@pytest.mark.parametrize(
    ("column", "options", "words"),
    [
        ("y ~ 1", {"family": "beta-bernoulli"}, "column's name"),
        ("g", {"family": "beta-bernoulli"}, "dirichlet-categorical"),
        ("x", {"family": "beta-bernoulli"}, "needs levels"),
        ("y", {"family": "normal-mean"}, "numbers with bounds"),
        ("y", {"priors": {"q": "beta(1, 1)"}}, "no parameter 'q'"),
        ("y", {"priors": {"p": "beta(0, 1)"}}, "must lie between"),
        ("y", {"priors": {"p": "beta(nan, 1)"}}, "must lie between"),
        ("g", {"priors": {"p": "dirichlet(1, 2)"}}, "3 weights"),
        ("x", {"priors": {"mean": "cauchy(0, 1)"}}, "normal prior"),
        ("x", {"priors": {"sigma": "half_normal(1)"}}, "known number"),
        ("y", {"method": "score"}, "not a method for a conjugate"),
        ("y", {"method": "input", "neighbours": "add-remove"}, "exact number of rows"),
        ("y", {"method": "hellinger", "neighbours": "add-remove"}, "exact number of rows"),
        ("g", {"method": hb.Hellinger(distance="tv")}, "no exact form"),
        ("y", {"method": hb.Input(count_share=0), "where": "x > 1"}, "cohort"),
        ("y", {"unit": "g"}, "too narrow"),
    ],
)
def test_refusals_need_no_table(column, options, words):
    with pytest.raises(hb.HushbayesError, match=words):
        fit(column, "no such file.csv", **options)


def test_too_many_candidates_are_refused_before_the_charge(table, tmp_path):
    ledger = hb.Ledger.create(tmp_path / "budget.db", epsilon=1)
    with pytest.raises(hb.HushbayesError, match="method output"):
        fit("g", pd.concat([table] * 50), method="hellinger", ledger=ledger)
    assert ledger.history() == []


@pytest.fixture
def files(table, tmp_path):
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "schema.toml").write_text(hb.Schema.of(SCHEMA).to_toml(), encoding="utf-8")
    return tmp_path / "data.csv", "y", "--schema", tmp_path / "schema.toml", "--family", "beta-bernoulli"


def test_the_command_takes_settings_and_saves(monkeypatch, capsys, files, tmp_path):
    more = "--method", "ops", "--set", "draws=7", "--set", "form=renyi", "--prior", "p=jeffreys"
    code, shown, _ = command(monkeypatch, capsys, "fit", *files, "--epsilon", 1, *more, "--out", tmp_path / "out")
    assert code == 0
    assert all(words in shown for words in ("beta(0.5, 0.5)", "tempered", "With probability 95%"))
    assert hb.load(tmp_path / "out").draws["p"].shape == (1, 7)
    code, shown, _ = command(monkeypatch, capsys, "accuracy", "laplace", "--alpha", 3, "--json")
    assert json.loads(shown)["epsilon"] == pytest.approx(np.log(20) / 3)


def test_jax_is_not_loaded(files):
    script = (
        "import sys, hushbayes as hb; data, column, _, schema, _, family = sys.argv[1:]; "
        "hb.fit(column, data, schema=schema, family=family, epsilon=1); hb.describe(data, schema=schema, epsilon=1); "
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, *files], check=False).returncode == 0
