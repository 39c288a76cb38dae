import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy
from scipy import optimize
from support import command, fit, schema_of, simulate

import hushbayes as hb
from hushbayes.models.numpyro.model import NumPyroModel
from hushbayes.models.numpyro.trace import split
from hushbayes.privacy.session import Session

pytestmark = pytest.mark.slow

SCHEMA = hb.Schema.of(schema_of("gaussian"))
TABLE, _ = simulate("gaussian", 300, 0)
HELD = TABLE["x"].to_numpy()


def rich(x, g, y=None, groups=3):
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("groups", groups):
        effect = numpyro.sample("effect", dist.Normal(0, spread))
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
    gap = numpyro.sample("gap", dist.Uniform(0, spread))
    numpyro.factor("soft", -(effect.sum() ** 2))
    numpyro.deterministic("double", 2 * effect)
    centre = numpyro.deterministic("centre", effect[g] + x / 100)
    parts = dist.Normal(jnp.stack([centre, centre + gap], -1), 1.0)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(weights), parts), obs=y)


def test_the_prior_and_the_rows_add_up_to_numpyros_own_density():
    rows = {"x": np.array([3.0, 50.0]), "g": np.array([2, 0]), "y": np.array([0.5, -1.0])}
    with jax.enable_x64(True):
        model = NumPyroModel.compile(rich, SCHEMA)
        theta = jnp.linspace(-1, 1, model.size)
        ours = model.log_prior(theta) + jax.vmap(model.log_likelihood, (None, 0))(theta, rows).sum()
        assert ours == pytest.approx(-potential_energy(rich, (), rows, split(model.layout.latents, theta)))
        values = model.values(np.asarray(theta)[None])
    assert list(values) == ["spread", "effect", "weights", "gap", "double"]  # not "centre", which is one for each row
    assert values["weights"].sum() == pytest.approx(1)
    assert np.array_equal(values["double"], 2 * values["effect"])


def line(transform=lambda x: x, prior=lambda x: dist.Normal()):
    def model(x, y):
        numpyro.sample("y", dist.Normal(numpyro.sample("slope", prior(x)) * transform(x)), obs=y)

    return model


def per_row(x, y):
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(numpyro.sample("own", dist.Normal())), obs=y)


def subsamples(y):
    centre = numpyro.sample("centre", dist.Normal())
    with numpyro.plate("rows", len(y), subsample_size=5) as chosen:
        numpyro.sample("y", dist.Normal(centre), obs=y[chosen])


def walks(y):
    end, _ = scan(lambda at, _: (numpyro.sample("step", dist.Normal(at)), None), 0.0, None, length=3)
    numpyro.sample("y", dist.Normal(end), obs=y)


def observes_a_global(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * HELD), obs=y)


def reduces_a_global(x, y):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * (x - round(HELD.mean()))), obs=y)


def releases_part_of_the_table(x, y):
    slope = numpyro.sample("slope", dist.Normal())
    numpyro.deterministic("residuals", HELD[:120] - slope)
    numpyro.sample("y", dist.Normal(slope * x), obs=y)


def with_table(x, y, table):
    numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal()) * x / round(table["x"].std())), obs=y)


@jax.custom_vjp
def tells_on_the_way_back(x):
    return x


tells_on_the_way_back.defvjp(lambda x: (x, x), lambda x, slope: jax.debug.print("{}", x) or (slope,))


def hidden_callback(x, y):
    numpyro.sample("y", dist.Normal(tells_on_the_way_back(numpyro.sample("slope", dist.Normal()) * x)), obs=y)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (line(lambda x: x - x.mean()), "mixes rows"),
        (line(lambda x: x / len(x)), "mixes rows"),
        (line(jnp.sort), "mixes rows"),
        (line(lambda x: jnp.roll(x, 1)), "mixes rows"),
        (line(prior=lambda x: dist.Normal(0, x.std() + 1)), "mixes rows: the prior"),
        (per_row, "latent variable for each row"),
        (subsamples, "plate 'rows' subsamples"),
        (walks, "'step' inside scan"),
        (line(lambda x: jax.pure_callback(np.sin, x, x, vmap_method="sequential")), "callback"),
        (line(lambda x: jax.debug.callback(lambda _: None, x) or x), "callback"),
        (hidden_callback, "callback"),
        (observes_a_global, "closes over a long array, through HELD"),
        (releases_part_of_the_table, "100 or more values"),
        (line(lambda x, kept=HELD[1:]: x - kept.mean()), "as long as the table"),
        (reduces_a_global, "as long as the table, through HELD"),
        (line(lambda x: x - round(TABLE["x"].mean())), "as long as the table, through TABLE"),
        (functools.partial(with_table, table=TABLE), "as long as the table, through table"),
        (line(np.sin), "must use jax.numpy"),
        (line(prior=lambda x: dist.Bernoulli(0.5)), "discrete"),
        (lambda x, yy: None, "no column 'yy'.*Did you mean 'y'"),
        (lambda x, outcome=None: numpyro.sample("a", dist.Normal()), "observes no column"),
    ],
)
def test_a_model_is_refused_with_its_reason_before_any_charge(model, reason, monkeypatch):
    monkeypatch.delattr(Session, "charge")
    with pytest.raises(hb.HushbayesError, match=reason):
        hb.fit(model, TABLE, schema=SCHEMA, epsilon=1)


@pytest.mark.parametrize("shape", [(), (400,)])
def test_a_changed_constant_is_not_served_from_earlier_compiled_code(shape):
    scale = [np.linspace(1, 2, np.prod(shape, dtype=int)).reshape(shape)]

    def function(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("slopes", dist.Normal(0, scale[0])).sum()), obs=y)

    with jax.enable_x64(True):
        first, again = (NumPyroModel.compile(function, SCHEMA) for _ in range(2))
        scale[0] = scale[0] + 1e-12
        assert first == again != NumPyroModel.compile(function, SCHEMA)


@pytest.mark.parametrize("setting", [True, False])
def test_a_row_outside_the_support_has_no_likelihood_whether_or_not_the_user_validates(setting):
    with jax.enable_x64(True), numpyro.validation_enabled(setting):
        model = NumPyroModel.compile(waiting, SCHEMA)
        found = jax.vmap(model.log_likelihood, (None, 0))(jnp.zeros(1), {"y": np.array([3.0, -3.0])})
    assert found.tolist() == [-3, -np.inf]


def test_two_threads_never_share_numpyros_handlers():
    together, meetings = threading.Barrier(2, timeout=0.2), []

    def meeting(x):
        if threading.current_thread() is not threading.main_thread():
            with suppress(threading.BrokenBarrierError):
                meetings.append(together.wait())
        return x

    with jax.enable_x64(True):
        model = NumPyroModel.compile(line(meeting), SCHEMA)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda x: model.log_likelihood(np.ones(1), {"x": x, "y": 0.0}), [1.0, 2.0]))
    assert found == pytest.approx(dist.Normal(np.array([1.0, 2.0])).log_prob(0.0).tolist())
    assert not meetings


def test_levels_that_are_numbers_are_passed_as_those_numbers():
    schema = hb.Schema({"x": {"levels": [5, 2]}, "y": {"bounds": [0, 1]}})
    with jax.enable_x64(True):
        found = NumPyroModel.compile(line(), schema).log_likelihood(jnp.ones(1), {"x": 1, "y": 0.0})
    assert found == pytest.approx(dist.Normal(2.0).log_prob(0.0))


def logistic(x, g, y):
    beta = numpyro.sample("beta", dist.Normal(0, 5).expand([4]))
    numpyro.sample("y", dist.Bernoulli(logits=beta[0] + beta[1] * x + beta[2] * (g == 1) + beta[3] * (g == 2)), obs=y)


def test_score_on_a_numpyro_model_matches_score_on_its_formula():
    table, _ = simulate("bernoulli", 20_000, 0)
    general = hb.fit(logistic, table, schema=schema_of("bernoulli"), epsilon=1, insecure_seed=0).summary()
    special = fit(table, "bernoulli").summary().set_axis(general.index)
    assert general.index.tolist() == [f"beta[{i}]" for i in range(4)]
    assert ((general["mean"] - special["mean"]) / special["sd"]).abs().max() < 1.5
    assert (general["sd"] / special["sd"]).between(0.8, 1.3).all()


def test_a_count_model_starts_though_its_likelihood_is_finite_at_whole_numbers_only():
    def counts(x, y):
        beta = numpyro.sample("beta", dist.Normal(0, 3).expand([2]))
        numpyro.sample("y", dist.Poisson(jnp.exp(beta[0] + beta[1] * x / 100)), obs=y)

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": (x := rng.uniform(0, 100, 10_000)), "y": rng.poisson(np.exp(2 + x / 100))})
    found = hb.fit(counts, table, schema=schema_of("poisson"), epsilon=1, insecure_seed=0, method=hb.Score(250))
    assert found.summary()["mean"].tolist() == pytest.approx([2, 1], abs=0.05)


def waiting(y):
    numpyro.sample("y", dist.Exponential(numpyro.sample("rate", dist.HalfNormal(10))), obs=y)


def waiting_by_factor(y):
    numpyro.factor("y", dist.Exponential(numpyro.sample("rate", dist.HalfNormal(10))).log_prob(y))


@pytest.mark.parametrize("model", [waiting, waiting_by_factor])
def test_a_skewed_score_gets_a_clip_that_leaves_it_unbiased(model):
    y = np.random.default_rng(0).exponential(0.5, 50_000)
    options = {"schema": {"columns": {"y": {"bounds": [0, 50]}}}, "epsilon": 1, "insecure_seed": 0}
    release = hb.fit(model, pd.DataFrame({"y": y}), method=hb.Score(draws=250, clip=1.0), **options)
    assert release.summary().loc["rate", "mean"] == pytest.approx(1 / y.mean(), abs=0.03)
    # Control: the root of the score, were it clipped at one typical length.
    assert optimize.brentq(lambda rate: np.clip(1 - rate * y, -1, 1).sum(), 1, 4) > 2.2


def test_the_command_names_a_missing_function(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.py").write_text("def my_model(y): ...\n")
    code, _, message = command(monkeypatch, capsys, "fit", "data.csv", f"{tmp_path}/model.py:mymodel", "--epsilon", 1)
    assert code == 2
    assert "Did you mean 'my_model'" in message
