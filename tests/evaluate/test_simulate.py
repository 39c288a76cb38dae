"""Invented tables are what was assumed, and the readers and models see them so."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import command

import hushbayes as hb
from hushbayes.api.request import Request
from hushbayes.data.read import read_table
from hushbayes.evaluate import frames
from hushbayes.evaluate.assumptions import Assumptions
from hushbayes.evaluate.population import Population, Sample
from hushbayes.evaluate.problem import General
from hushbayes.privacy.budget import Budget

REGISTRY = {
    "columns": {
        "died": {"levels": ["no", "yes"]},
        "age": {"bounds": [18, 100], "missing": [60, 61, 999]},
        "sex": {"levels": {"female": ["F", "W"], "male": "M"}},
        "bmi": {"bounds": [12, 60]},
        "income": {"bounds": [100, 1e7]},
        "visits": {"bounds": [0, 200]},
        "failed": {"bounds": [0, 40]},
        "tries": {"bounds": [1, 40]},
        "stage": {"levels": [1, 2, 3, "(missing)", "(other)"]},
        "site": {"levels": list("abcdefghijklmnopqrst")},
        "entered": {"bounds": ["2000-01-01", "2009-12-31"], "format": "%d/%m/%Y"},
        "left": {"bounds": ["2000-01-01", "2019-12-31"]},
        "flag": {"levels": [False, True]},
        "=odd, name": {"levels": ["=1+1", "[red]", "-3", "@a"]},
    }
}
SCHEMA = hb.Schema.of(REGISTRY)


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas"])
def test_every_kind_of_column_is_read_back_as_it_was_drawn(form, tmp_path):
    assume = {"missing(bmi)": 0.2}
    sample = Population(SCHEMA, None, Assumptions(assume)).draw(500, np.random.default_rng(1))
    data = hb.simulate(REGISTRY, rows=500, assume=assume, seed=1) if form == "pandas" else str(tmp_path / f"t.{form}")
    if form != "pandas":
        frames.write(frames.frame_of(sample, SCHEMA), data)
    table = read_table(data, SCHEMA)
    assert np.array_equal(table.usable, ~sample.blank["bmi"])
    assert 60 < sample.blank["bmi"].sum() < 140
    for name, values in sample.columns.items():
        assert np.array_equal(table.columns[name][table.usable], values[table.usable]), name


def test_columns_have_the_assumed_figures():
    assume = {"mean(income)": 5e4, "sd(income)": 4e4, "share(sex[male])": "20%", "cor(bmi, sex)": -0.4, "sd(tries)": 1}
    table = hb.simulate(REGISTRY, rows=40_000, assume=assume, seed=0)
    male = table["sex"] == "M"
    found = [table["income"].mean(), table["income"].std(), male.mean(), table["bmi"].corr(male), table["tries"].std()]
    assert found == pytest.approx([5e4, 4e4, 0.2, -0.4, 1], rel=0.035)
    assert abs(table["age"].corr(male)) < 0.02
    assert table.attrs["assumed"]["mean(bmi)"] == 36


def test_a_rare_outcome_has_its_rate_and_ratios():
    assume = {"rate": "3%", "ratio(age)": 1.06, "ratio(sex[male])": 2}
    table = hb.simulate(REGISTRY, "died ~ age + sex", family="bernoulli", rows=100_000, assume=assume, seed=0)
    found = smf.logit("y ~ age + sex", table.assign(y=(table["died"] == "yes") * 1)).fit(disp=0)
    assert (table["died"] == "yes").mean() == pytest.approx(0.03, abs=0.002)
    assert np.exp(found.params[["age", "sex[T.M]"]]).tolist() == pytest.approx([1.06, 2], rel=0.08)
    assert found.params["Intercept"] == pytest.approx(table.attrs["truth"]["Intercept"], abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family", "assume", "rate"),
    [
        ("log(income) ~ ns(age, knots=[50, 70]) + (1 | site)", "gaussian", {"mean": 10}, None),
        (
            "visits ~ cut(bmi, [30, 40]) + offset(log(tries))",
            "negativebinomial",
            {"rate": 4},
            lambda t: t.visits.mean(),
        ),
        (
            "cbind(failed, tries) ~ bmi",
            "binomial",
            {"rate": 0.1},
            lambda t: t.failed.sum() / (t.failed + t.tries).sum(),
        ),
        (
            "Surv(years(entered, left), stage == 3, cuts=[3]) ~ sex",
            "survival",
            {"rate": 0.2},
            lambda t: (t.stage == "3").mean(),
        ),
    ],
    ids=["varying", "counts", "trials", "survival"],
)
def test_each_model_finds_its_truth_in_the_written_table(formula, family, assume, rate):
    problem = General.of(Request(formula, family), SCHEMA, Budget(1))
    if family == "survival":
        assume = {"rate": 0.2, f"ratio({problem.prepared.model.names[0]})": 2}
    table = hb.simulate(REGISTRY, formula, family=family, rows=20_000, assume=assume | {"effects": 0.4}, seed=3)
    truth = table.attrs["truth"]
    draws = problem.plain(Sample(dict(read_table(table, problem.schema).columns)), np.random.default_rng(0))

    def worst(factor):
        return max(abs(values.mean() - factor * truth[name]) / values.std() for name, values in draws.items())

    assert worst(1) < 3.5 < worst(0.8)
    if rate:
        assert rate(table) == pytest.approx(assume["rate"], rel=0.05)


@pytest.mark.parametrize(
    ("formula", "assume", "said"),
    [
        (None, {"mean(agee)": 3}, r"Did you mean 'mean\(age\)'"),
        (None, {"age": 3}, r"'mean\(age\)' or 'sd\(age\)'"),
        (None, {"mean(age)": 3}, "between 18 and 100"),
        (None, {"mean(age)": "old"}, "finite number"),
        (None, {"sd(age)": 50}, "between 0 and 41"),
        (None, {"share(sex[male])": 0.7, "share(sex[female])": 0.7}, "add up to 1.4"),
        (None, {"cor(age, bmii)": 0.3}, "Did you mean 'bmi'"),
        (None, {"cor(bmi, sex)": 0.95}, "lies between -0.8"),
        (None, {"cor(age,bmi)": 0.8, "cor(age,tries)": 0.8, "cor(bmi,tries)": -0.8}, "contradict"),
        ("died ~ age + sex", {"share(died[yes])": 0.1}, "assume rate="),
        ("died ~ age + sex", {"rate": 3}, "between 0 and 1"),
        ("died ~ age + sex", {"rate": 0.1, "effect(Intercept)": 1}, "intercept is assumed too"),
        ("died ~ age + sex", {"effect(age)": 0.1, "ratio(age)": 1.1}, "Give one"),
        ("I(bmi > age) ~ age", {}, "a column of its own"),
    ],
)
def test_a_bad_assumption_is_named(formula, assume, said):
    with pytest.raises(hb.HushbayesError, match=said):
        hb.simulate(REGISTRY, formula, family=formula and "bernoulli", assume=assume)


def test_outcomes_that_the_bounds_cannot_hold_are_warned_of(capsys):
    for rate, warned in ((5, False), (38, True)):
        hb.simulate(REGISTRY, "failed ~ 1", family="poisson", assume={"rate": rate})
        assert ("clamped" in capsys.readouterr().err) == warned


def test_the_command_writes_safe_csv_and_overwrites_nothing(monkeypatch, capsys, tmp_path):
    (schema := tmp_path / "schema.toml").write_text(SCHEMA.to_toml())
    arguments = ["simulate", schema, "--rows", 50, "--seed", 1]
    code, printed, messages = command(monkeypatch, capsys, *arguments)
    assert (code, len(printed.splitlines())) == (0, 51)
    assert "mean(age)=59" in messages

    code, result, _ = command(monkeypatch, capsys, *arguments, "--out", out := tmp_path / "t.csv", "--json")
    assert (code, json.loads(result)["rows"], out.read_text()) == (0, 50, printed)
    cells = pd.read_csv(out, header=None, dtype=str).iloc[:, -1]
    assert {cell.strip() for cell in cells} == {"=odd, name", "=1+1", "[red]", "-3", "@a"}
    assert not cells.str.match("[=+@-]").any()

    out.write_text("real rows")
    for more, said in ((["--out", out], "never overwritten"), (["--rows", 10**12], "at most"), (["--json"], "--out")):
        code, _, messages = command(monkeypatch, capsys, "simulate", schema, *more)
        assert (code, said in messages) == (2, True)
    assert out.read_text() == "real rows"
