"""Comparisons measure what they say, and show a refusal as one."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from support import FORMULA, ROOT, command, schema_of, simulate

import hushbayes as hb

pytestmark = pytest.mark.slow

SMOKING = ROOT / "examples/smoking"
PROGRAMS = ROOT / "examples/hush"


def share(methods, **options):
    defaults = {"family": "beta-bernoulli", "schema": SMOKING / "schema.toml", "rows": 200, "epsilon": 0.1}
    return hb.compare("smoker", methods=methods, **defaults | {"progress": False} | options)


def test_the_measures_match_theory():
    rows, epsilon, plain = 2_000, 0.1, "output:noise_aware=false"
    found = share(["output", ("output", {"noise_aware": False})], rows=rows, replicates=150, assume={"rate": 0.5})
    cells = found.summary().set_index("method")
    # Each count gets Laplace noise of scale 2/ε, so at an even split the share's has variance (2/ε)² / rows².
    noise = 2 / epsilon / rows / math.sqrt(0.25 / rows)
    assert cells.loc[plain, "error"] == pytest.approx(noise, abs=3 * cells.loc[plain, "error_se"])
    assert 0.03 < cells.loc[plain, "error_se"] / noise < 0.12
    assert cells.loc[plain, "width"] == pytest.approx(1, abs=0.02)
    assert cells.loc["output", "width"] == pytest.approx(math.hypot(1, noise), rel=0.06)
    runs = found.runs().query("method == @plain")
    shift = ((runs["mean"] - runs["plain_mean"]) / runs["plain_sd"]).abs().mean()
    assert cells.loc[plain, "distance"] == pytest.approx(shift, rel=0.05)  # between normals of one deviation
    honest = (cells["coverage"] - 0.9).abs() < 2.5 * cells["coverage_se"]
    assert honest.to_dict() == {"no privacy": True, "output": True, plain: False}


def test_a_program_is_given_the_noise_that_costs_each_epsilon(tmp_path):
    (program := tmp_path / "point.hush").write_text(
        "import counts\n"
        "def main (s : public real | s > 0) (rows : private bool list) : M[zcdp(1 / (2 * s * s))] (public real) =\n"
        "  mlet released = gaussian s (count rows) in return (released / 200)\n"
    )
    found = share([program, (PROGRAMS / "talk_output_noise.hush", {"a": 1, "b": 1})], epsilon=[0.5, 2], replicates=3)
    cells = found.summary().iloc[1:]
    assert cells["spent"].tolist() == pytest.approx([0.5, 0.5, 2, 2], rel=0.005)
    assert (cells["spent"] <= cells["epsilon"]).all()
    assert cells["chosen"].tolist()[1::2] == ["eps=0.5", "eps=2"]
    assert cells["coverage"].isna().tolist() == [True, False, True, False]  # a number has no interval
    assert cells["error"].between(0, 5).all()


def test_a_refusal_is_shown_with_its_reason():
    program = (PROGRAMS / "talk_output_noise.hush", {"a": 1, "b": 1})
    found = share(["output", "hellinger", "score", program], neighbours="add-remove", replicates=3)
    reasons = found.summary()["refused"].tolist()
    assert reasons[:2] == ["", ""]
    for reason, said in zip(reasons[2:], ["add-remove", "for formulas", "--neighbours replace"], strict=True):
        assert said in reason
        assert reason in repr(found)


@pytest.mark.parametrize(
    ("column", "family", "assume", "truth"),
    [
        ("age", "normal-mean", {"mean": 40}, {"mean": 40}),
        ("education", "dirichlet-categorical", {"share(education[hs])": 0.6}, {"p[hs]": 0.6, "p[master]": 0.1}),
    ],
)
def test_the_other_conjugate_families_know_their_truth(column, family, assume, truth):
    options = {"schema": SMOKING / "schema.toml", "rows": 20_000, "epsilon": 1, "replicates": 3, "progress": False}
    runs = hb.compare(column, family=family, methods="output", assume=assume, **options).runs()
    found = runs.groupby("parameter")[["truth", "mean"]].mean().loc[list(truth)]
    assert found["truth"].to_dict() == pytest.approx(truth, rel=1e-4)
    assert found["mean"].to_dict() == pytest.approx(truth, rel=0.04)


def test_a_public_table_is_resampled_around_its_own_fit():
    table, truth = simulate("bernoulli", 6_000, seed=1)
    options = {"family": "bernoulli", "schema": schema_of("bernoulli"), "replicates": 8, "progress": False}
    found = hb.compare(FORMULA, methods=[hb.Score(draws=200)], epsilon=[0.3, 30], public_table=table, **options)
    _, tight, loose = found.cells
    assert (loose["method"], loose["rows"]) == ("score:draws=200", 6_000)
    assert loose["error"] < 0.3 < 1 < tight["error"]
    assert loose["width"] == pytest.approx(1, abs=0.08)
    runs = found.runs().query("method == 'no privacy'").set_index("parameter")
    assert ((runs["truth"] - truth[runs.index]).abs() < 3.5 * runs["plain_sd"]).all()
    assert np.std((runs["mean"] - runs["truth"]) / runs["plain_sd"]) == pytest.approx(1, abs=0.4)
    assert "NOT PRIVATE: it gives away exact statistics" in repr(found)


@pytest.mark.parametrize(
    ("methods", "options", "said"),
    [
        (["outptu"], {}, "Did you mean 'output'"),
        ([("output", {"drawz": 3})], {}, "no setting"),
        ([], {}, "1 to 30"),
        ([3], {}, "A method is"),
        ([PROGRAMS / "talk_output_noise.hush"], {}, "no value for eps, a, b"),
        ([ROOT / "tests/programs/unproved/log_of_count.hush"], {}, "Only a proved program"),
        (["output"], {"public_table": SMOKING / "data.csv", "assume": {"rate": 0.1}}, "not both"),
        (["output"], {"rows": [100, 10**10]}, "at most"),
    ],
)
def test_compare_refuses_a_bad_argument_before_any_run(methods, options, said):
    with pytest.raises(hb.HushbayesError, match=said):
        share(methods, **options)


def test_the_command_saves_files_in_which_names_stay_text(monkeypatch, capsys, tmp_path):
    (schema := tmp_path / "schema.toml").write_text('[columns]\n"[red]$x$" = { levels = ["a", "b"] }')
    (program := tmp_path / "=1+1.hush").write_text((PROGRAMS / "talk_output_noise.hush").read_text())
    arguments = ["compare", "[red]$x$", "--family", "beta-bernoulli", "--schema", schema, "--replicates", 3]
    arguments += ["--method", "output,ops", "--method", f"{program}:a=1,b=1/2", "--method", "output:draws=100"]
    code, printed, _ = command(monkeypatch, capsys, *arguments, "--rows", "50,100", "--out", out := tmp_path / "out")
    assert (code, "[red]$x$" in printed, "NOT PRIVATE" in printed) == (0, True, True)
    sheet = pd.read_csv(out / "comparison.csv")
    assert sheet["method"].tolist()[:5] == ["no privacy", "output", "ops", "'=1+1.hush:a=1,b=1/2", "output:draws=100"]
    assert len(sheet) == 2 * (1 + 3 * 4)
    assert "[red]$x$" in (out / "comparison.svg").read_text()

    code, printed, _ = command(monkeypatch, capsys, *arguments, "--rows", 50, "--epsilon", 1, "--json")
    found = json.loads(printed)
    assert (code, found["private"]) == (0, False)
    assert found["results"][1]["error"] == pytest.approx(sheet.query("rows == 50 and epsilon == 1")["error"].iloc[0])
    assert command(monkeypatch, capsys, *arguments, "--rows", "40,000")[0] == 2


def test_a_sampler_that_cannot_mix_is_listed_as_refused_at_that_epsilon_alone():
    options = {"schema": SMOKING / "schema.toml", "rows": 2_000, "replicates": 3, "progress": False}
    found = hb.compare("smoker ~ age", family="bernoulli", methods="penalty", epsilon=[0.3, 8], **options)
    too_small, enough = found.summary()["refused"].tolist()[1:]
    assert "cannot mix" in too_small
    assert not enough
