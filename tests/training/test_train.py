"""`train` as a user meets it, and the promises on its receipt."""

import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from scipy.stats import kstest
from support import at_a_terminal

import hushbayes as hb
from hushbayes.data.arrays import Examples
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.costs import Lots
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.sums.lots import Population, shuffled_lot

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3)).astype(np.float32)
TRUTH = np.array([[1, -2], [0.5, 0], [0, 3]], np.float32)
DATA, START = (X, X @ TRUTH), {"w": np.zeros((3, 2), np.float32)}


def squared_error(params, example):
    return jnp.sum((example[0] @ params["w"] - example[1]) ** 2) / 2


def train(data=DATA, loss=squared_error, params=START, **options):
    defaults = {"epsilon": 2.0, "steps": 20, "lot": 100, "optimizer": optax.sgd(0.2), "insecure_seed": 0}
    return hb.train(loss, params, data, progress=False, **defaults | options)


@pytest.mark.slow
@pytest.mark.parametrize(("neighbours", "sides"), [("replace", 2), ("add-remove", 1)])
def test_empty_lots_are_charged_and_each_parameter_gets_its_own_noise(neighbours, sides):
    # Every gradient is 0, so every lot is as good as empty; and a third of them hold no row at all.
    data, params = np.zeros(3, np.float32), [np.zeros(4_000, np.float32)] * 2
    options = {"lot": 1, "clip": 3.0, "optimizer": optax.sgd(1.0), "neighbours": neighbours, "rows": 3}
    trained = train(data, lambda p, x: x * jnp.sum(p[0] + p[1]), params, **options)
    (mechanism,) = trained.receipt.mechanisms
    assert mechanism.count == 20
    first, second = np.array(trained.params) / (3.0 * mechanism.parameters["noise_sd"] * np.sqrt(20))
    assert kstest(np.append(first, second), "norm").pvalue > 1e-4
    assert kstest(np.append(first, second) * 1.1, "norm").pvalue < 1e-4
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    noise = mechanism.parameters["noise_sd"] / mechanism.parameters["sensitivity"] * sides
    spent = compose.spent((Lots(noise, mechanism.parameters["rate"], 20),), 1e-6, Neighbours(neighbours))
    assert 1.97 < spent.epsilon <= 2 + 1e-9


def test_lots_are_poisson_samples_in_random_order():
    entropy = Entropy(0)
    lots = [shuffled_lot(entropy, 1_000, 0.1) for _ in range(2_000)]
    sizes = list(map(len, lots))
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(100, abs=0.7), pytest.approx(90, abs=10))
    assert kstest([lot[0] / 1_000 for lot in lots], "uniform").pvalue > 1e-4
    assert kstest([lot.min() / 1_000 for lot in lots], "uniform").pvalue < 1e-4
    assert len(shuffled_lot(entropy, 10**6, 1e-3)) == pytest.approx(1_000, abs=120)
    assert sorted(shuffled_lot(entropy, 999, 1.0)) == list(range(999))


@pytest.mark.slow
@jax.default_matmul_precision("highest")  # a GPU's TF32 rounds the loss differently in each shape
def test_neither_the_batch_nor_the_path_changes_the_result_or_the_cost():
    usual = train()
    assert usual.receipt.public["method"]["settings"]["parameters on the fast path"] == 6
    for other in (train(batch=7), train(batch=10_000, fast=False)):
        np.testing.assert_allclose(other.params["w"], usual.params["w"], atol=1e-4)
        assert other.receipt.mechanisms == usual.receipt.mechanisms
    assert not np.allclose(train(insecure_seed=1).params["w"], usual.params["w"], atol=1e-4)


@pytest.mark.slow
def test_a_nan_gradient_contributes_nothing(capsys, monkeypatch):
    def loss(params, example):  # finite, but at a weight of 0 its gradient is 0 times infinity
        return jnp.sqrt(example[2] * (1 + squared_error(params, example)))

    def result(weight, cell=1.0):
        weights, x = np.ones(400, np.float32), X.astype(float)
        weights[:40], x[:40, 0] = weight, cell
        return np.asarray(train((x, DATA[1], weights), loss, rows=400).params["w"])

    at_a_terminal(monkeypatch)
    absent = result(1.0, cell=np.nan)
    assert "left out 40 rows" in capsys.readouterr().err
    assert np.array_equal(result(0.0), absent)
    assert np.array_equal(result(1.0, cell=-1e300), absent)
    assert not np.array_equal(result(1.0), absent)


def test_lots_of_any_size_share_one_compilation(caplog):
    with jax.log_compiles():
        train(batch=16)
    for name in ("add_batch", "release"):
        assert sum(f"Compiling jit({name})" in line for line in caplog.messages) == 1


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_bound_finds_the_gradients_whatever_their_scale(scale):
    data = (scale * RNG.uniform(0, 2, 2_000)).astype(np.float32)
    history = train(data, lambda p, x: p * x, 0.0, lot=500, steps=80, epsilon=8.0, optimizer=optax.sgd(0.0)).history
    assert history["clip"][-1] == pytest.approx(1.3 * scale, rel=0.15)  # 35% of them are longer


@pytest.mark.slow
def test_a_table_trains_under_add_remove_with_a_charged_count():
    group = RNG.integers(2, size=5_000)
    table = pd.DataFrame({"y": 0.5 * group - 0.2, "g": np.array(["a", "b"])[group]})
    schema = {"columns": {"y": {"bounds": [-1, 1]}, "g": {"levels": ["a", "b"]}}}

    def loss(params, row, key):
        return (params[row["g"]] - row["y"] + 0.1 * jax.random.normal(key)) ** 2

    options = {"schema": schema, "neighbours": "add-remove", "steps": None, "epochs": 12, "optimizer": None}
    trained = train(table, loss, np.zeros(2), loss_range=(0, 0.2), **options)
    np.testing.assert_allclose(trained.params, [-0.2, 0.3], atol=0.03)
    assert trained.history["loss"][-1] == pytest.approx(0.01, abs=4 * trained.history["loss_sd"][-1])
    count, lots = trained.receipt.mechanisms
    added, (plan,) = trained.receipt.accountant["added to"], trained.receipt.accountant["plan"]
    assert lots.parameters["rate"] == 100 / added["noisy count"] != 100 / 5_000
    assert count.parameters["noise_sd"] > 30
    rest = compose.spent(
        (Lots(plan["noise"], plan["rate"], plan["steps"]),), 1e-6 - added["delta"], Neighbours.ADD_REMOVE
    )
    assert rest.epsilon + added["epsilon"] <= 2


def test_a_declared_count_alone_sets_the_schedule():
    options = {"neighbours": "add-remove", "rows": 400, "steps": None, "epochs": 5, "epsilon": 8.0}
    two, three = (train((X[:rows], DATA[1][:rows]), **options) for rows in (2, 3))
    assert two.receipt == three.receipt
    assert "expected rows contributed" in two.warnings[-1]


def test_a_loss_may_hold_constants_that_are_not_the_table():
    anchors = RNG.normal(size=(50, 3)).astype(np.float32)
    assert train(loss=lambda p, e: squared_error(p, e) + jnp.mean((anchors @ p["w"]) ** 2), steps=2).receipt


@pytest.mark.slow
@pytest.mark.parametrize("neighbours", ["replace", "add-remove"])
def test_the_ledger_is_charged_before_any_noise_and_keeps_the_receipt(neighbours, tmp_path, monkeypatch):
    ledger = hb.Ledger.create(tmp_path / "budget.db", epsilon=5, neighbours=neighbours)
    options = {"ledger": ledger, "neighbours": neighbours, "steps": 2}
    with pytest.raises(hb.HushbayesError, match="callback"):
        train(loss=printing, **options)
    trained = train(**options)
    with monkeypatch.context() as patch:
        for name in ("normal", "words"):
            patch.setattr(Entropy, name, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(**options)
    with pytest.raises(hb.HushbayesError, match="left"):
        train("no such file.csv", schema={"columns": {"x": {"bounds": [0, 1]}}}, **options)
    assert [entry["receipt"] for entry in ledger.history()] == [trained.receipt.to_dict(), None]
    assert ledger.balance()["spent"]["epsilon"] == 4

    filtered = hb.Ledger.create(tmp_path / "zcdp.db", epsilon=5, neighbours=neighbours, zcdp=True)
    with pytest.raises(hb.HushbayesError, match="zCDP"):
        train(**options | {"ledger": filtered})
    assert not filtered.history()


def test_a_lot_takes_one_usable_row_of_each_sampled_person():
    keys = pl.Series(["b", "a", None, "b", "z", "b", "b", "c"])
    people, entropy = Population(Examples({}, np.array([1, 1, 0, 1, 0, 0, 1, 0], bool)), keys), Entropy(0)
    lots = [rows[kept] for rows, kept in (people.lot(entropy, 0.6) for _ in range(3_000))]
    assert people.usable.tolist() == [True, True, False, False]
    assert all(keys.gather(lot).is_unique().all() for lot in lots)
    shares = np.bincount(np.concatenate(lots), minlength=8) / len(lots)
    np.testing.assert_allclose(shares, [0.2, 0.6, 0, 0.2, 0, 0, 0.2, 0], atol=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "people"), [("id", 300), (None, 3_299)])
def test_a_person_with_many_rows_weighs_as_one(unit, people):
    table = pd.DataFrame({"id": np.append(np.arange(299), [299] * 3_000), "y": np.append(np.zeros(299), [1] * 3_000)})
    options = {"schema": {"columns": {"y": {"bounds": [0, 1]}}}, "unit": unit, "rows": people}
    options["one_row_each"] = not unit
    trained = train(table, lambda p, row: (p - row["y"]) ** 2, 0.5, **options, clip=2.0, epsilon=8.0)
    assert float(trained.params) == pytest.approx(0 if unit else 0.91, abs=0.1)
    assert trained.receipt.mechanisms[0].parameters["rate"] == 100 / round(people, -2)
    assert trained.receipt.unit_column == unit


def test_the_receipt_does_not_show_how_many_identifiers_could_be_read():
    table, schema = pl.DataFrame({"id": [None, *range(299)], "y": [0.0] * 300}), {"columns": {"y": {"bounds": [0, 1]}}}
    trained = train(table, lambda p, row: (p - row["y"]) ** 2, 0.5, schema=schema, unit="id", steps=2)
    count, lots = trained.receipt.mechanisms
    noisy = trained.receipt.accountant["added to"]["noisy count"]
    assert (count.parameters["sensitivity"], lots.parameters["rate"]) == (1, 100 / noisy)
    assert noisy != 299


def test_a_loss_that_holds_a_frames_columns_as_one_array_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).random((1_500, 2)), columns=["x", "y"])
    schema, held = {"columns": {name: {"bounds": [0, 1]} for name in table}}, jnp.asarray(table.to_numpy())
    with pytest.raises(hb.HushbayesError, match="closes over"):
        train(table, lambda p, row: (p - held[0, 1]) ** 2, 0.5, schema=schema)


def test_jaxs_strict_settings_stop_no_run_after_its_charge():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.transfer_guard("disallow"):
        strict = train()
    assert np.array_equal(strict.params["w"], train().params["w"])


class Layer(NamedTuple):
    w: np.ndarray


def test_parameters_are_saved_and_loaded(tmp_path):
    trained = train(epsilon=8.0)
    np.testing.assert_allclose(trained.params["w"], TRUTH, atol=0.5)
    trained.save(tmp_path / "plain")
    loaded = hb.Trained.load(tmp_path / "plain")
    assert np.array_equal(loaded.params["w"], trained.params["w"])
    assert (loaded.receipt, loaded.receipt.private) == (trained.receipt, False)
    with pytest.raises(hb.HushbayesError, match="never overwritten"):
        trained.save(tmp_path / "plain")

    hb.Trained([Layer(TRUTH), None], trained.receipt, {}).save(tmp_path / "own")
    with pytest.raises(hb.HushbayesError, match="like="):
        hb.Trained.load(tmp_path / "own")
    assert np.array_equal(hb.Trained.load(tmp_path / "own", like=[Layer(0 * TRUTH), None]).params[0].w, TRUTH)
    (tmp_path / "plain" / "params.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(hb.HushbayesError, match="damaged"):
        hb.Trained.load(tmp_path / "plain")
    (tmp_path / "own" / "training.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(hb.HushbayesError, match="Upgrade"):
        hb.Trained.load(tmp_path / "own")


def printing(params, example):
    jax.debug.print("{}", example)
    return squared_error(params, example)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": printing}, "callback"),
        ({"loss": lambda p, e: e[0] @ p["w"]}, "one number for one example"),
        ({"loss": lambda p, e: squared_error(p, e) if e[0][0] > 0 else 0.0}, "one number for one example"),
        ({"loss": lambda p, e: jnp.sum(jnp.asarray(X) @ p["w"])}, "closes over"),
        ({"loss": lambda p, e: jnp.sum(jnp.asarray(X[:300]) @ p["w"])}, "closes over"),
        ({"loss": lambda p, e: jnp.sum(p["w"].T @ X.T)}, "closes over"),
        ({"loss": jax.jit(lambda p, e: jnp.sum(X @ p["w"]))}, "closes over"),
        ({"loss": lambda p, e: jax.lax.cond(e[0][0] > 0, lambda: jnp.sum(X @ p["w"]), lambda: 0.0)}, "closes over"),
        ({"unit": "id"}, "one example of each person"),
        ({"params": {"w": np.zeros((3, 2), int)}}, "float32 or float64"),
        ({"params": {}}, "no numbers"),
        ({"data": (X, DATA[1][1:])}, "differ in length"),
        ({"data": X.tolist()}, "NumPy or JAX arrays"),
        ({"data": pd.DataFrame(X)}, "needs a schema"),
        ({"optimizer": optax.adam}, "optax optimiser"),
        ({"epochs": 3}, "not both"),
        ({"rows": 0}, "rows must be"),
        ({"clip": 1e-12}, "clip must"),
        ({"clipped_share": 1}, "clipped_share"),
        ({"loss_range": (1, 0)}, "loss_range"),
        ({"lot": 0}, "lot must"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(hb.HushbayesError, match=message):
        train(**options)
