import functools
import json
import subprocess
import sys
import tomllib

import pytest
from support import FORMULA, ROOT, command, fit, simulate

import hushbayes as hb

SCHEMA = '[columns]\ny = { bounds = [-20, 20] }\nx = { bounds = [0, 100] }\ng = { levels = ["a", "b", "c"] }\n'
TABLE = simulate("gaussian", 2_000, 0)[0].round(4)
FIT = ["fit", "data.csv", FORMULA, "--family", "gaussian", "--schema", "schema.toml", "--epsilon", "1"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("data.csv", index=False)
    (tmp_path / "schema.toml").write_text(SCHEMA)
    return functools.partial(command, monkeypatch, capsys)


def test_json_is_one_object_and_matches_python_and_the_saved_release(run):
    code, output, _ = run(*FIT, "--insecure-seed", 0, "--json", "--out", "out", "--prior", "x = normal(0, 1)")
    assert code == 0
    assert json.loads(output) == hb.load("out").to_dict() == fit(TABLE, priors={"x": "normal(0, 1)"}).to_dict()


def test_the_terminal_shows_estimates_priors_and_the_promise_with_names_as_text(run, tmp_path):
    (tmp_path / "schema.toml").write_text(SCHEMA.replace('"c"]', '"red]\\u001b[2J"], missing = ["c"]'))
    code, output, _ = run(*FIT, "--method", "score", "--set", "draws=100")
    assert code == 0
    for shown in ("g[red]\\x1b[2J]", "sigma ~ log_normal(", "differentially private at epsilon = 1"):
        assert shown in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "dat.csv", *FIT[2:]], "Did you mean 'data.csv'"),
        ([*FIT[:2], "y ~ x +", *FIT[3:]], "y ~ x +\n           ^"),
        ([*FIT[:2], "y ~ log(x)", *FIT[3:]], "not defined at 0"),
        ([*FIT[:6], "data.csv", *FIT[7:]], "not valid TOML"),
        ([*FIT[:-1], "nan"], "epsilon must be"),
        ([*FIT, "--delta", "1"], "delta must lie"),
        ([*FIT, "--out", "data.csv"], "never overwritten"),
        ([*FIT, "--out", "data.csv/out"], "cannot be written"),
        ([*FIT, "--prob", "90"], "prob must"),
        ([*FIT, "--prior", "x"], "NAME=VALUE"),
        ([*FIT, "--set", "draws=9"], "name that method"),
        ([*FIT, "--method", "hmc", "--set", "chain=2"], "Did you mean 'chains'"),
        ([*FIT, "--method", "barker", "--set", "steps=many"], "whole number"),
        (["account", "gaussian"], "either --noise"),
        (["account", "gaussian", "--noise", "nan"], "noise must"),
        (["account", "gaussian", "--noise", "1e-200"], "too small"),
        (["account", "gaussian", "--noise", "1", "--rate", "2"], "at most 1"),
        (["account", "barker", "--rows", "10", "--batch", "100", "--steps", "1"], "cannot be drawn"),
        (
            ["account", "barker", "--rows", "999", "--batch", "99", "--steps", "1", "--neighbours", "add-remove"],
            "exact",
        ),
    ],
)
def test_a_mistake_gives_one_message_before_any_charge(run, monkeypatch, arguments, message):
    monkeypatch.delattr("hushbayes.privacy.session.Session.charge")
    code, output, error = run(*arguments)
    assert (code, output, error.count("error:")) == (2, "", 1)
    assert message in error


def test_a_result_is_still_printed_if_it_cannot_be_saved(run, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: open("."))  # noqa: SIM115
    code, output, error = run(*FIT, "--json", "--out", "out")
    assert (code, len(json.loads(output)["summary"])) == (2, 5)
    assert "cannot be written" in error


def test_the_accountant_works_in_both_directions(run):
    def account(*arguments):
        return json.loads(run("account", *arguments, "--json")[1])

    noise = account("gaussian", "--epsilon", 1, "--steps", 9)["noise"]
    assert noise == pytest.approx(2 * 3 / 0.236704, rel=1e-5)
    assert 0.999999 < account("gaussian", "--noise", noise, "--steps", 9)["epsilon"] <= 1
    sizes = ["barker", "--rows", 10**6, "--batch", 1_000]
    steps = account(*sizes, "--epsilon", 1)["steps"]
    assert account(*sizes, "--steps", steps)["epsilon"] <= 1 < account(*sizes, "--steps", steps + 1)["epsilon"]
    assert "epsilon    1.99310" in run("account", "gaussian", "--noise", 4, "--delta", 1e-5)[1]  # 1.993091, rounded up


def test_the_template_uses_the_header_alone_and_is_toml_once_filled_in(run, tmp_path):
    (tmp_path / "odd.csv").write_text('age;"say ""hi""";größe\n4321;Secret;1\n', encoding="utf-8")
    code, output, _ = run("schema", "odd.csv")
    filled = [line[2:].replace("LOWEST, HIGHEST", "0, 1") for line in output.splitlines() if "LOWEST" in line]
    assert code == 0
    assert list(tomllib.loads("\n".join(filled))) == ["age", 'say "hi"', "größe"]
    assert "Secret" not in output


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hushbayes", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "scipy", "polars", "numpy"}


@pytest.mark.slow
def test_the_example_runs_from_a_model_file(run):
    example = ROOT / "examples" / "smoking"
    model, schema = f"{example}/model.py:smoking", example / "schema.toml"
    code, output, _ = run(
        "fit", example / "data.csv", model, "--schema", schema, "--epsilon", 1, "--insecure-seed", 0, "--json"
    )
    found = json.loads(output)["summary"]
    assert code == 0
    assert abs(found["ban"]["mean"] + 0.25) < 3 * found["ban"]["sd"]  # as without privacy
    assert found["ban"]["upper"] < 0
    assert found["odds_ratio"]["upper"] < 1
