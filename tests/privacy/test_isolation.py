import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.experimental import hijax
from jax.extend.core import Primitive

from hushbayes import HushbayesError
from hushbayes.privacy.sums import isolation, primitives

LAYERS = {
    "convolution": lambda w, x: jnp.convolve(x.ravel(), w.ravel()[:3], "valid"),
    "grouped convolution": lambda w, x: jax.lax.conv_general_dilated(
        x.reshape(1, 2, 2, 4), w.reshape(4, 1, 2, 2), (1, 1), "SAME", feature_group_count=2
    ),
    "product": lambda w, x: jnp.tanh(x @ w),
    "pooling": lambda w, x: jax.lax.reduce_window(w * x, -np.inf, jax.lax.max, (2, 2), (2, 2), "VALID"),
    "running sum": lambda w, x: jnp.cumsum(jnp.sort(w * x)),
    "lookup": lambda w, x: w[x[0].astype(int)].at[x[1].astype(int)].add(x),
    "factorisation": lambda w, x: jnp.linalg.solve(jnp.linalg.cholesky(x @ x.T + jnp.eye(4)), w),
    "transform": lambda w, x: jnp.fft.fft(w * x).real,
    "loop": lambda w, x: w * jax.lax.while_loop(lambda v: v.sum() < 30, lambda v: v + 1, x),
    "branch": lambda w, x: jax.lax.cond(x[0, 0] > 0, jnp.multiply, jnp.add, w, x),
    "incomplete gamma": lambda w, x: jax.scipy.special.gammainc(w**2 + 1, x**2),
    "incomplete beta": lambda w, x: w * jax.scipy.special.betainc(x**2 + 1, 2.0, 0.4),
}


def others_are_untouched(layer, dtype):
    """Whether the other rows' gradients keep every bit when one row goes wild."""
    rng = np.random.default_rng(0)
    weights, rows = rng.normal(size=(4, 4)).astype(dtype), rng.normal(size=(16, 4, 4)).astype(dtype)
    gradient = jax.grad(lambda w, x: jnp.sum(layer(w, x) ** 2))
    with isolation.row_arithmetic():
        each = jax.jit(lambda batch: isolation.each_row(gradient, weights, batch))
        wild = (np.concatenate([np.full_like(rows[:1], cell), rows[1:]]) for cell in (np.nan, np.inf, 1e38))
        return all(np.array_equal(each(batch)[1:], each(rows)[1:]) for batch in wild)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_wild_row_changes_no_other_rows_gradient(layer, dtype):
    assert others_are_untouched(LAYERS[layer], dtype)


def test_the_check_sees_a_layer_that_does_mix_rows(monkeypatch):
    monkeypatch.setattr(jax, "vmap", lambda run: lambda rows: jax.lax.map(run, rows + 0 * rows.sum()))
    assert not others_are_untouched(LAYERS["product"], np.float64)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.checkpoint,
        lambda f: lambda x: jax.lax.cond(x < 9, jax.jit(f), jnp.sin, x),
        lambda f: lambda x: jax.lax.while_loop(lambda v: f(v) < 9, jnp.exp, x),
        lambda f: lambda x: jax.lax.custom_linear_solve(lambda v: v, x, lambda _, v: f(v)),
    ],
    ids=["bare", "remat", "cond", "while", "solve"],
)
@pytest.mark.parametrize(
    ("name", "message"), [("centre", "primitive centre, which is not among"), ("sin", "another library's .* sin")]
)
def test_another_librarys_primitive_is_refused_whatever_its_name(name, message, wrap):
    foreign = Primitive(name)
    foreign.def_abstract_eval(lambda x: x)
    with pytest.raises(HushbayesError, match=message):
        isolation.vet(lambda _, row: wrap(foreign.bind)(row), (), np.ones(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jax.lax.rng_uniform(x, x + 1, ()), "primitive rng_uniform, which is not among"),
        (lambda x: jax.new_ref(x)[...], "primitive new_ref"),
    ],
)
def test_an_unlisted_primitive_of_jaxs_own_is_refused(function, message):
    with pytest.raises(HushbayesError, match=message):
        isolation.vet(lambda _, row: function(row), (), np.ones(2))


def test_uncleared_memory_is_refused_on_an_accelerator(monkeypatch):
    def unset(size):
        return lambda _, row: row + jax.lax.empty((size,), row.dtype).sum()

    if jax.default_backend() == "cpu":
        assert isolation.each_row(unset(3), (), jnp.ones(2)).tolist() == [1, 1]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    isolation.vet(unset(0), (), np.ones(2))  # as in numpyro.factor
    with pytest.raises(HushbayesError, match="uses empty"):
        isolation.vet(unset(3), (), np.ones(2))


def test_no_primitive_is_both_batched_and_run_row_by_row():
    assert not primitives.BATCHED & primitives.ROW_BY_ROW


@pytest.mark.parametrize("layer", ["convolution", "incomplete beta"])
def test_what_cannot_be_batched_safely_runs_in_a_loop(layer):
    traced = jax.make_jaxpr(lambda rows: isolation.each_row(LAYERS[layer], jnp.eye(4), rows))(jnp.ones((2, 4, 4)))
    assert [equation.primitive.name for equation in traced.eqns][-1] == "scan"


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        lambda x: dist.StudentT(x, 0, 1),
        lambda x: dist.Gamma(x, 1),
        lambda x: dist.NegativeBinomial2(x, 2),
        lambda x: dist.VonMises(0, x),
        lambda x: dist.TruncatedNormal(x, low=0),
        lambda x: dist.OrderedLogistic(x, jnp.arange(3.0)),
        lambda x: dist.MultivariateNormal(0, x * jnp.eye(2)),
        lambda x: dist.LKJCholesky(3, x),
    ],
)
def test_numpyros_distributions_are_allowed(family):
    def function(_, row):
        draw = family(row).sample(jax.random.key(row.astype(int)))
        return jax.value_and_grad(lambda x: family(x).log_prob(draw))(row)

    isolation.vet(function, (), np.ones(2))


class Centre(getattr(hijax, "HiPrim", None) or hijax.VJPHiPrimitive):
    """It stands in a trace as one of JAX's own primitives."""

    def __init__(self, body):
        self.out_aval = jax.typeof(jnp.zeros(()))
        self.in_avals, self.params = (self.out_aval,), {"body": body}
        super().__init__()

    def expand(self, x):
        return self.body(x)

    def batch(self, axis_data, args, dims):
        return args[0] - args[0].mean(dims[0]), dims[0]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, lambda f: lambda x: jax.lax.cond(x < 9, f, jnp.sin, x)])
def test_a_high_level_primitive_is_checked_and_run_as_what_it_stands_for(wrap):
    rows, centre = jnp.array([0.0, 1.0, 8.0]), wrap(Centre(lambda x: x))
    assert jax.vmap(centre)(rows).tolist() == [-3, -2, 5]
    assert isolation.each_row(lambda _, row: centre(row), (), rows).tolist() == [0, 1, 8]
    telling = wrap(Centre(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), x)))
    with pytest.raises(HushbayesError, match="pure_callback"):
        isolation.each_row(lambda _, row: telling(row), (), rows)


@pytest.mark.parametrize("function", [jnp.linalg.pinv, lambda x: jnp.linalg.norm(x, 2)])
def test_a_factorisation_that_one_row_could_stall_is_refused(function):
    with pytest.raises(HushbayesError, match="could stall"):
        isolation.vet(lambda _, row: function(row), (), np.ones((2, 3, 3)))


def test_fast_math_is_refused(monkeypatch):
    jax.devices()  # XLA reads its flags once, and must not see these
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    isolation.vet(lambda _, row: row, (), np.ones(2))
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    with pytest.raises(HushbayesError, match="Remove that flag"):
        isolation.vet(lambda _, row: row, (), np.ones(2))


def test_ordinary_functions_are_batched():
    def function(_, row):
        draw = jax.random.normal(jax.random.key(row.astype(int)), (2,))
        return jax.grad(lambda x: jax.nn.softplus(jnp.stack([x, x]) @ draw) + jax.scipy.special.gammaln(x))(row)

    assert "scan" not in str(jax.make_jaxpr(lambda rows: isolation.each_row(function, (), rows))(jnp.ones(3)))
