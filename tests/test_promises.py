"""The privacy rules as a user meets them, for every method."""

import dataclasses
import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from support import at_a_terminal, fit, schema_of, simulate, without_cell_counts

import hushbayes as hb
from hushbayes.inference import choice
from hushbayes.inference.conjugate import settings as conjugate

TABLE, _ = simulate("gaussian", 2_000, 0)
CANARY = 12.3456789012
METHODS = choice.METHODS | conjugate.METHODS


def changed(**cells):
    table = TABLE.copy()
    for name, value in cells.items():
        table.loc[0, name] = value
    return table


def fit_by(method, table, **options):
    """Any method, on a model that it takes."""
    if method in choice.METHODS:
        return fit(table, method=method, **options)
    given = {"schema": schema_of("gaussian"), "epsilon": 1.0, "insecure_seed": 0, "progress": False} | options
    return hb.fit("y", table, family="normal-mean", method=method, **given)


def answers(release):
    """But for the noisy counts of clamped and unusable cells, which are there to tell such tables apart."""
    pairs = zip(release.receipt.mechanisms, release.transcript, strict=True)
    return [answer for mechanism, answer in pairs if "clamped and unusable" not in mechanism.purpose]


def same(one, other):
    return all(map(np.array_equal, answers(one), answers(other))) and one.summary().equals(other.summary())


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_a_whole_release_that_holds_no_cell(method, tmp_path, capsys, monkeypatch):
    at_a_terminal(monkeypatch)
    table = changed(x=CANARY, y=CANARY)
    table["y"] = table["y"].astype(str)
    table.loc[1:37, ["g", "y"]] = "Secret"
    release = fit_by(method, table, epsilon=8.0)
    names = ["Intercept", "x", "g[b]", "g[c]", "sigma"] if method in choice.METHODS else ["mean"]
    assert release.summary().index.tolist() == names
    assert np.isfinite(release.summary()).all(axis=None)
    receipt = release.receipt
    assert (receipt.private, receipt.epsilon, receipt.public["method"]["name"]) == (False, 8.0, method)
    assert len(release.transcript) == len(receipt.mechanisms)
    assert sum(mechanism.share for mechanism in receipt.mechanisms) <= 1 + 1e-9

    release.save(tmp_path)
    saved = b"".join(map(Path.read_bytes, tmp_path.iterdir())) + json.dumps(release.to_dict()).encode()
    for secret in (b"12.345678", np.float64(CANARY).tobytes(), b"Secret", b"37 rows"):
        assert secret not in saved
    output, messages = capsys.readouterr()
    assert output == ""
    assert "NOT FOR PUBLICATION" in messages
    assert "left out 37 rows" in messages


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_a_public_frozen_class_of_settings(method):
    kind = METHODS[method]
    assert getattr(hb, kind.__name__) is kind
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(kind(), dataclasses.fields(kind)[0].name, 1)
    with pytest.raises(hb.HushbayesError, match=f"{method} has no setting 'colour'"):
        (choice if method in choice.METHODS else conjugate).configured(method, {"colour": 1})


@pytest.mark.parametrize("method", METHODS)
def test_every_method_refuses_an_overspend_before_the_table_is_opened(method, tmp_path):
    ledger = hb.Ledger.create(tmp_path / "ledger.db", epsilon=0.5)
    with pytest.raises(hb.BudgetError):
        fit_by(method, "no such file", ledger=ledger)
    assert fit_by(method, None, ledger=ledger, epsilon=0.5, dry_run=True).to_dict()
    assert ledger.history() == []


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("options", "refusers", "message"),
    [
        ({"unit": "id"}, METHODS.keys() - {"score"}, "treats rows as independent"),
        ({"neighbours": "add-remove"}, {"barker", "input", "hellinger"}, "add-remove"),
    ],
    ids=["unit", "add-remove"],
)
def test_a_method_refuses_what_it_cannot_do_without_the_table(method, options, refusers, message):
    if method in refusers:
        with pytest.raises(hb.HushbayesError, match=message):
            fit_by(method, None, dry_run=True, **options)
    else:
        assert fit_by(method, None, dry_run=True, **options).to_dict()


@pytest.mark.parametrize("method", conjugate.METHODS)
def test_a_conjugate_method_clamps_and_charges_its_ledger(method, tmp_path):
    """The other methods share the session, which the tests below reach through `score`."""
    ledger, many = hb.Ledger.create(tmp_path / "ledger.db", epsilon=1), TABLE.index < 1_500
    beyond, at, other = (TABLE.assign(y=TABLE["y"].mask(many, value)) for value in (1e9, 20, -20))
    schema = {"columns": {"y": {"bounds": [-20, 20], "clamp": True}}}
    release = fit_by(method, beyond, schema=schema, ledger=ledger)
    assert [charge["receipt"]["epsilon"] for charge in ledger.history()] == [1]
    assert same(release, fit_by(method, at, schema=schema))
    assert not same(release, fit_by(method, other, schema=schema))


def test_a_cell_beyond_the_bounds_acts_as_the_bound():
    assert same(fit(changed(x=1e9)), fit(changed(x=100)))
    assert not same(fit(changed(x=0)), fit(changed(x=100)))


@pytest.mark.parametrize("cells", [{"x": np.inf}, {"y": -np.inf}, {"g": "new"}, {"g": None}])
def test_an_unusable_row_contributes_nothing(cells):
    assert same(fit(changed(**cells)), fit(TABLE[1:]))
    assert not same(fit(changed(g="a")), fit(TABLE[1:]))


def test_where_is_the_filtered_table_without_its_size():
    cohort = fit(TABLE, where="x > 30 and g != 'c'")
    assert same(cohort, fit(TABLE.query("x > 30 and g != 'c'")))
    assert cohort.receipt.public["where"] == "x > 30 and g != 'c'"


def test_under_add_remove_nothing_depends_on_the_exact_count():
    padded = TABLE.reindex(range(len(TABLE) + 500))
    one, other = (fit(table, neighbours="add-remove", delta=1e-4) for table in (TABLE, padded))
    assert without_cell_counts(one) == without_cell_counts(other)
    assert one.summary()["sd"].median() < fit(TABLE, delta=1e-4).summary()["sd"].median()


@pytest.mark.parametrize("neighbours", ["replace", "add-remove"])
def test_the_receipts_gaussians_compose_to_the_budget(neighbours):
    mechanisms = fit(TABLE, neighbours=neighbours).receipt.to_dict()["mechanisms"]
    assert 0.2367 < math.hypot(*(m["sensitivity"] / m["noise_sd"] for m in mechanisms)) < 0.236705


def test_only_an_unseeded_run_is_called_private_and_no_two_agree():
    one, other, seeded = (
        fit(TABLE, insecure_seed=None),
        fit(TABLE, insecure_seed=None),
        fit(TABLE, insecure_seed=98765432),
    )
    assert one.receipt.private
    assert not np.array_equal(one.transcript[0], other.transcript[0])
    assert "NOT PRIVATE" in repr(seeded)
    assert "98765432" not in json.dumps(seeded.to_dict())


def test_a_repeated_fit_compiles_nothing_and_leaves_jax_as_it_was(caplog):
    fit(TABLE)
    with jax.log_compiles():
        fit(simulate("gaussian", 40_000, 1)[0], epsilon=0.3, priors={"x": "normal(0, 1)"})
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "scor"}, "Did you mean 'score'"),
        ({"neighbours": "add"}, "not a neighbour relation"),
        ({"rows": 0}, "rows must be"),
        ({"where": "x - x.mean() > 0"}, "mix rows"),
        ({"where": "x"}, "a condition is needed"),
        ({"insecure_seed": -1}, "insecure_seed"),
    ],
)
def test_what_needs_no_rows_is_checked_before_the_table_is_opened(options, message):
    with pytest.raises(hb.HushbayesError, match=message):
        fit("no such file", **options)
