"""The fast path is taken only where it is valid, and agrees with clipping whole gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hushbayes.base.errors import HushbayesError
from hushbayes.inference.gradient.factors import RowGradient
from hushbayes.privacy.sums import batches
from hushbayes.privacy.sums.isolation import each_row

RNG = np.random.default_rng(0)
PARAMS = {"v": RNG.normal(size=(6, 6)).astype(np.float32), "w": RNG.normal(size=(6, 6)).astype(np.float32)}
ROWS = (RNG.normal(size=(16, 6)) * np.geomspace(0.01, 10, 16)[:, None]).astype(np.float32)


def head(p, h):
    return jnp.sum((jnp.tanh(h.reshape(-1)[:6]) @ p["v"]) ** 2)


# Each first layer, and whether its weight may be factored.
LAYERS = {
    "x @ w": (lambda w, x: x @ w, True),
    "w @ x": (lambda w, x: w @ x, True),
    "w.T": (lambda w, x: x @ w.T, True),
    "a batch of one": (lambda w, x: x[None] @ w, True),
    "inside jit": (jax.jit(lambda w, x: x @ w), True),
    "heads": (lambda w, x: jnp.einsum("hik,i->kh", w.reshape(2, 6, 3), x), True),
    "used twice": (lambda w, x: jnp.tanh(x @ w) @ w, False),
    "penalised": (lambda w, x: x @ w + jnp.sum(w**2) / 100, False),
    "masked": (lambda w, x: x @ (w * np.tri(6, dtype=np.float32)), False),
    "a sequence": (lambda w, x: (jnp.stack([x, x**2]) @ w).mean(axis=0), False),
    "recurrent": (lambda w, x: jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), x, length=2)[0], False),
    "grouped": (lambda w, x: jnp.einsum("gio,gi->go", w.reshape(2, 3, 6), x.reshape(2, 3)).sum(0), False),
    "an embedding": (lambda w, x: w[jnp.argmax(x)], False),
}


@jax.jit
def summed(losses, parts, keep, clip):
    return batches.clipped_sums(losses, parts, keep, clip, jnp.array([0.0, 1.0]))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_both_paths_give_the_sum_of_clipped_gradients(name):
    layer, factored = LAYERS[name]

    def loss(params, x):
        return head(params, layer(params["w"], x))

    whole = jax.tree.leaves(jax.device_get(jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(PARAMS, ROWS)))
    lengths = np.sqrt(sum((leaf**2).sum(axis=(1, 2)) for leaf in whole))
    clip = float(np.median(lengths))
    for fast in (True, False):
        gradient = RowGradient(loss, PARAMS, ROWS[0], fast)
        assert [len(size) == 2 for size in gradient.sizes] == [fast, fast and factored]
        found = jax.jit(lambda rows, gradient=gradient: each_row(gradient, PARAMS, rows))(ROWS)
        with jax.enable_x64(True):
            sums, _ = jax.device_get(summed(*found, np.ones(16, bool), clip))
        for layout, total, leaf in zip(gradient.layouts, sums, whole, strict=True):
            expected = np.einsum("n,nij->ij", 1 / np.maximum(lengths, clip), leaf)
            np.testing.assert_allclose(layout.arrange(total, (6, 6)) / batches.UNIT, expected, atol=1e-4)


@pytest.mark.parametrize("widths", [(40, 2), (5, 3), (3, 5)])
@pytest.mark.parametrize(
    ("left", "right"), [(1e-21, 1e18), (1e18, 1e-30), (1e38, 1), (1e8, 1e8), (np.nan, 0), (0, np.inf), (1, 1)]
)
def test_no_row_moves_a_batch_by_more_than_the_radius(widths, left, right):
    factors = [np.ones((batches.MOST_BATCH, width), np.float32) for width in widths]
    factors[0][7], factors[1][7] = left, right
    losses, everyone = np.zeros(batches.MOST_BATCH, np.float32), np.ones(batches.MOST_BATCH, bool)
    with jax.enable_x64(True):
        totals = [summed(losses, [factors], keep, 1e-6) for keep in (everyone, np.arange(len(losses)) != 7)]
    with_row, without = (np.concatenate(jax.tree.leaves(jax.device_get(total)), dtype=float) for total in totals)
    moved = np.linalg.norm(with_row - without) / batches.UNIT
    assert moved <= batches.radius(np.prod(widths))
    assert moved > 0.99 or (left, right) != (1, 1)
    assert np.allclose(without[:-3] / batches.UNIT, (len(losses) - 1) / np.sqrt(np.prod(widths)), rtol=1e-4)


def test_a_row_is_computed_alike_in_every_place_of_a_batch():
    params = {"v": PARAMS["v"], "w": RNG.normal(size=(300, 70)).astype(np.float32)}
    rows = RNG.normal(size=(batches.MOST_BATCH, 300)).astype(np.float32) / 20
    gradient = RowGradient(lambda p, x: head(p, jax.nn.softmax(x @ p["w"])), params, rows[0])
    run, order = jax.jit(lambda rows: each_row(gradient, params, rows)), RNG.permutation(len(rows))
    for straight, moved in zip(jax.tree.leaves(run(rows)), jax.tree.leaves(run(rows[order])), strict=True):
        assert np.array_equal(np.asarray(straight)[order], moved)


@pytest.mark.parametrize("widths", [(300, 70), (40, 2), (50,)])
def test_a_block_is_summed_alike_whatever_another_holds(widths):
    factors = [RNG.normal(size=(batches.MOST_BATCH, width)).astype(np.float32) for width in widths]
    spoiled = [np.where(np.arange(batches.MOST_BATCH)[:, None] == 0, np.float32(np.nan), one) for one in factors]
    losses, second = np.zeros(batches.MOST_BATCH, np.float32), np.arange(batches.MOST_BATCH) >= batches.MOST_BLOCK
    with jax.enable_x64(True):
        (clean,), (cleaned,) = (summed(losses, [part], second, 1.0)[0] for part in (factors, spoiled))
        assert np.array_equal(clean, cleaned)
        assert np.any(clean)


@pytest.mark.parametrize("bits", [7, 10, 16])  # bfloat16, TF32, and three passes of bfloat16
def test_a_device_with_short_products_is_refused(bits, monkeypatch):
    einsum, sizes = jnp.einsum, [(30, 20), (20,)]

    def shortened(pattern, *factors, **options):
        return einsum(pattern, *(jax.lax.reduce_precision(factor, 8, bits) for factor in factors), **options)

    with jax.default_matmul_precision("bfloat16"):  # the user's own setting must not reach the sums
        batches.check_arithmetic(sizes, batches.MOST_BATCH)
        traced = jax.make_jaxpr(batches._block_sums)([ROWS, ROWS], ROWS[:, 0])
    assert "precision=(Precision.HIGHEST, Precision.HIGHEST)" in str(traced)
    monkeypatch.setattr(jnp, "einsum", shortened)
    with pytest.raises(HushbayesError, match="fewer bits"):
        batches.check_arithmetic(sizes, batches.MOST_BATCH)
