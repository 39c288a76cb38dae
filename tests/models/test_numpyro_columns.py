"""What a NumPyro function makes of the schema's levels and bounds, against plain NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer import Predictive
from numpyro.infer.util import log_density

import hushbayes as hb
from hushbayes.models.numpyro.model import NumPyroModel

THETA = np.array([0.3, -0.8])
FLAGS = {"p": np.array([False, False, True, True]), "q": np.array([False, True, False, True])}


def coefficients():
    return numpyro.sample("b", dist.Normal(0, 2).expand([2]))


def with_mean(mean):
    def model(p, q):
        numpyro.sample("q", dist.Bernoulli(logits=mean(coefficients(), p, q)), obs=q)

    return model


def masked(p, q):
    b = coefficients()
    numpyro.sample("one", dist.Bernoulli(logits=b[0]).mask(p), obs=q)
    with numpyro.handlers.mask(mask=~p):
        numpyro.sample("other", dist.Bernoulli(logits=b[1]), obs=~q)


NEGATING = [with_mean(lambda b, p, q: b[0] * ~p), with_mean(lambda b, p, q: jnp.where(~(p & q), b[0], b[1])), masked]
INDEXING = with_mean(lambda b, p, q: b[p])


def likelihoods(function, levels, false_at):
    with jax.enable_x64(True):
        model = NumPyroModel.compile(function, hb.Schema.of({"columns": {name: {"levels": levels} for name in FLAGS}}))
        rows = {name: (values ^ bool(false_at)).astype(np.int32) for name, values in FLAGS.items()}
        return jax.vmap(lambda row: model.log_likelihood(jnp.asarray(THETA), row))(rows)


def plain(function, columns=FLAGS):
    prior = dist.Normal(0, 2).log_prob(THETA).sum()
    rows = [{name: jnp.asarray(values[i : i + 1]) for name, values in columns.items()} for i in range(4)]
    return [log_density(function, (), row, {"b": jnp.asarray(THETA)})[0] - prior for row in rows]


@pytest.mark.parametrize("function", NEGATING)
@pytest.mark.parametrize(
    ("levels", "false_at"), [([False, True], 0), ([True, False], 1), ([1, 0], 1), (["no", "yes"], 0)]
)
def test_a_flag_means_what_it_does_in_plain_numpyro(function, levels, false_at):
    np.testing.assert_allclose(likelihoods(function, levels, false_at), plain(function), atol=1e-5)


def test_sums_and_indices_of_flags():
    integers = {name: values.astype(int) for name, values in FLAGS.items()}
    added = with_mean(lambda b, p, q: b[0] * (p + q) + b[1] * (1 - p))
    np.testing.assert_allclose(likelihoods(added, [True, False], 1), plain(added, integers), atol=1e-5)
    np.testing.assert_allclose(likelihoods(added, [0, 1], 0), plain(added, integers), atol=1e-5)
    either = with_mean(lambda b, p, q: b[0] * (p | q) + b[1] * ~p)
    np.testing.assert_allclose(likelihoods(either, [True, False], 1), plain(either), atol=1e-5)
    np.testing.assert_allclose(likelihoods(INDEXING, [True, False], 1), plain(INDEXING, integers), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "levels"),
    [
        (masked, ["yes", "no"]),
        (NEGATING[1], ["no", "yes", "(missing)"]),
        (with_mean(lambda b, p, q: b[p] * ~p), [0, 1]),
    ],
)
def test_negating_integers_is_refused(function, levels):
    with pytest.raises(hb.HushbayesError, match=r"~ is applied|fails on invented"):
        likelihoods(function, levels, 0)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    p = rng.random(8_000) < 0.5
    return pd.DataFrame({"p": p, "q": rng.random(len(p)) < np.where(p, 0.8, 0.3)})


def by_flag(p, q=None):
    b = coefficients()
    chance = numpyro.deterministic("chance", jax.nn.sigmoid(b[0] * ~p + b[1] * p))
    numpyro.sample("q", dist.Bernoulli(chance), obs=q)


@pytest.fixture(scope="module")
def release(table):
    return hb.fit(by_flag, table, epsilon=8, insecure_seed=0, progress=False)


def test_a_flag_whose_schema_is_found_privately(table, release):
    shares = jax.nn.sigmoid(release.draws["b"].mean(axis=(0, 1)))
    np.testing.assert_allclose(shares, table.groupby("p").q.mean(), atol=0.02)


@pytest.mark.parametrize("options", [{}, {"batch_ndims": 2}, {"parallel": True}])
def test_predictive_takes_the_draws_as_they_are(release, tmp_path, options):
    release.save(tmp_path / "release")
    for draws in (release.draws, hb.load(tmp_path / "release").draws):
        predicted = Predictive(by_flag, draws, **options)(jax.random.key(0), p=jnp.array([False, True]))
        np.testing.assert_allclose(predicted["chance"], 1 / (1 + np.exp(-draws["b"])), atol=1e-5)
        assert predicted["q"].shape == draws["b"].shape == dict(draws.items())["b"].shape
        assert jax.tree.map(np.shape, draws) == {"b": (4, 1_000, 2)}


def observing(distribution, outcome=lambda y: y):
    def model(g, y):
        numpyro.sample("y", distribution(coefficients(), g), obs=outcome(y))

    return model


def checked(function, y, g=None):
    schema = hb.Schema.of({"columns": {"y": y, "g": g or {"levels": [0, 1]}}})
    with jax.enable_x64(True):
        return NumPyroModel.compile(function, schema).checked()


def bernoulli(b, g):
    return dist.Bernoulli(logits=b[0])


@pytest.mark.parametrize(
    ("distribution", "y"),
    [
        (bernoulli, {"levels": [1, 2]}),
        (bernoulli, {"levels": ["no", "yes", "(missing)"]}),
        (bernoulli, {"bounds": [-1, 1]}),
        (lambda b, g: bernoulli(b, g).mask(g == 1), {"levels": [1, 2]}),
        (lambda b, g: dist.Categorical(logits=b), {"levels": [1, 2]}),
        (lambda b, g: dist.OrderedLogistic(b[0], jnp.array([-1.0, 1.0])), {"levels": [1, 2, 3]}),
        (lambda b, g: dist.Poisson(jnp.exp(b[0])), {"levels": [-9, 0, 1]}),
        (lambda b, g: dist.LogNormal(b[0]), {"bounds": [-5, 0]}),
        (lambda b, g: dist.Beta(*jnp.exp(b)), {"bounds": [0, 100]}),
    ],
)
def test_a_schema_outside_the_support_is_refused(distribution, y):
    with pytest.raises(hb.HushbayesError, match="outside the support"):
        checked(observing(distribution), y)


@pytest.mark.parametrize(
    ("function", "y"),
    [
        (observing(bernoulli, lambda y: y - 1), {"levels": [1, 2]}),
        (observing(bernoulli), {"bounds": [0, 1]}),
        (observing(lambda b, g: bernoulli(b, g).mask(g == 1)), {"levels": [0, 1, 9]}),
        (observing(lambda b, g: dist.LogNormal(b[0])), {"bounds": [0.1, 10]}),
        (observing(lambda b, g: dist.Poisson(jnp.exp(b[g]))), {"bounds": [0, 20.5]}),
        (observing(lambda b, g: dist.Uniform(0, jnp.exp(b[0]))), {"bounds": [0, 100]}),
        (observing(lambda b, g: dist.Binomial(1 + 4 * g, logits=b[0])), {"levels": [0, 1, 5]}),
        (observing(lambda b, g: dist.Normal(jnp.where(g == 0, b[g + 1], 0))), {"bounds": [0, 1]}),
        (observing(lambda b, g: dist.Normal(b.at[g + 1].get(mode="clip"))), {"bounds": [0, 1]}),
    ],
)
def test_a_schema_within_the_support_passes(function, y):
    assert checked(function, y).warnings == ()


@pytest.mark.parametrize("lower", [-1, 0])
def test_bounds_a_little_outside_the_support_are_warned_of(lower):
    (warning,) = checked(observing(lambda b, g: dist.LogNormal(b[0])), {"bounds": [lower, 10]}).warnings
    assert "left out" in warning


@pytest.mark.parametrize("lookup", [lambda b, g: b[g], jnp.take, lambda b, g: b[jnp.array([1, 0])[g]]])
@pytest.mark.parametrize("levels", [[1, 2], ["a", "b", "c"], [2020, 2021]])
def test_an_index_past_the_end_is_refused(lookup, levels):
    with pytest.raises(hb.HushbayesError, match="passes the end"):
        checked(observing(lambda b, g: dist.Normal(lookup(b, g))), {"bounds": [0, 1]}, {"levels": levels})
