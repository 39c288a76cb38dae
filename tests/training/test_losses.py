"""What `train` makes of a loss: its true/false columns, and its normalisation layers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import hushbayes as hb

RNG = np.random.default_rng(0)
FLAG = RNG.random(2_000) < 0.5
TABLE = pd.DataFrame({"flag": FLAG, "y": np.where(FLAG, 1.0, -0.5)})
MEANS = TABLE.groupby("flag").y.mean().to_numpy()
OPTIONS = {"epsilon": 8, "rows": 2_000, "insecure_seed": 0, "progress": False}


def means_by(predict, levels):
    def loss(w, row):
        return (predict(w, row["flag"]) - row["y"]) ** 2

    schema = {"columns": {"flag": {"levels": levels}, "y": {"bounds": [-1, 1]}}}
    options = {"schema": schema, "steps": 40, "clip": 3.0, "optimizer": optax.sgd(0.3), **OPTIONS}
    return hb.train(loss, np.zeros(2, np.float32), TABLE, **options).params


@pytest.mark.parametrize("levels", [[False, True], [True, False], ["no", "yes"]])
def test_a_flag_is_true_or_false(levels):
    np.testing.assert_allclose(means_by(lambda w, flag: w[0] * ~flag + w[1] * flag, levels), MEANS, atol=0.05)


def test_a_flag_as_an_index_is_its_position():
    np.testing.assert_allclose(means_by(lambda w, flag: w[flag], [True, False]), MEANS[::-1], atol=0.05)
    with pytest.raises(hb.HushbayesError, match=r"\[false, true\]"):
        means_by(lambda w, flag: jnp.where(flag, w[flag], 0), [True, False])
    with pytest.raises(hb.HushbayesError, match="~ is applied"):
        means_by(lambda w, flag: w[0] * ~flag, [1, 0])


def normalised(h, axes):
    return (h - h.mean(axes, keepdims=True)) / jnp.sqrt(h.var(axes, keepdims=True) + 1e-5)


def folded(h):
    scale = jax.lax.rsqrt((h * h).mean(0) - h.mean(0) ** 2 + 1e-5)
    return h * scale - h.mean(0) * scale


def train_with(layer):
    def loss(w, x):
        return jnp.sum(layer(x[None] @ w) ** 2)

    return hb.train(loss, np.zeros((3, 8), np.float32), RNG.normal(size=(2_000, 3)), steps=1, **OPTIONS)


@pytest.mark.parametrize(
    "layer",
    [
        lambda h: normalised(h, 0),
        lambda h: h + jax.nn.standardize(h, axis=0),
        lambda h: normalised(h.reshape(1, 2, 2, 2), (0, 1, 2)),
        lambda h: jax.lax.scan(lambda h, _: (h + normalised(h, 0), None), h, length=2)[0],
        lambda h: h - jax.lax.pmean(h, "batch"),
        jax.vmap(lambda h: h - jax.lax.pmean(h, "batch"), axis_name="batch"),
        jax.checkpoint(folded),
    ],
)
def test_batch_norm_is_refused(layer):
    with pytest.raises(hb.HushbayesError, match=r"layer norm or group norm.*Nothing was spent"):
        train_with(layer)


@pytest.mark.parametrize(
    "layer",
    [
        lambda h: normalised(h, -1) + normalised(h, None) + normalised(h[0], 0),
        lambda h: normalised(h.reshape(1, 2, 2, 2), (1, 3)),
        lambda h: jax.vmap(lambda group: normalised(group, None))(h.reshape(2, 4)),
        lambda h: h - jax.lax.stop_gradient(h) + h.mean(0),
        lambda h: jnp.subtract(*(half.sum() for half in jnp.split(h[0, :2], 2))),
    ],
)
def test_other_layers_are_not(layer):
    assert train_with(layer).params.shape == (3, 8)
