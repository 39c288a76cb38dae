import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from support import FORMULA, schema_of

from hushbayes import HushbayesError, Schema
from hushbayes.models.families import FAMILIES
from hushbayes.models.priors import Prior
from hushbayes.models.regression import Regression


def compiled(family="gaussian", formula=FORMULA, schema_family=None, **priors):
    return Regression.compile(formula, family, Schema.of(schema_of(schema_family or family)), priors)


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("gaussian", stats.norm(0.7, 0.4).logpdf),
        ("bernoulli", stats.bernoulli(1 / (1 + np.exp(-0.7))).logpmf),
        ("poisson", stats.poisson(np.exp(0.7)).logpmf),
        ("negativebinomial", stats.nbinom(2.5, 2.5 / (2.5 + np.exp(0.7))).logpmf),
    ],
)
def test_likelihoods_match_scipy(family, peer):
    outcomes = np.array([0.0, 1.0] if family == "bernoulli" else [0.0, 1.0, 7.0])
    with jax.enable_x64(True):
        np.testing.assert_allclose(FAMILIES[family].log_likelihood(outcomes, 0.7, 0.4), peer(outcomes), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "peer"),
    [
        ("normal(1, 2)", dist.Normal(1, 2)),
        ("student_t(3, 1, 2)", dist.StudentT(3, 1, 2)),
        ("cauchy(1, 2)", dist.Cauchy(1, 2)),
        ("laplace(1, 2)", dist.Laplace(1, 2)),
        ("uniform(-1, 4)", dist.Uniform(-1, 4)),
        ("half_normal(2)", dist.HalfNormal(2)),
        ("half_cauchy(2)", dist.HalfCauchy(2)),
        ("exponential(2)", dist.Exponential(2)),
        ("gamma(3, 2)", dist.Gamma(3, 2)),
        ("log_normal(1, 2)", dist.LogNormal(1, 2)),
    ],
)
def test_priors_match_numpyro(text, peer):
    prior, free = Prior.of(text), np.array([-1.0, 0.3, 1.2])
    values, log_slopes = prior.constrain(np, free)
    assert Prior.of(peer) == prior
    assert str(prior) == text
    assert stats.kstest(np.asarray(peer.cdf(prior.draws(2_000, np.random.default_rng(0)))), "uniform").pvalue > 1e-3
    assert np.ptp(prior.log_density(np, values) - peer.log_prob(values)) < 1e-5
    np.testing.assert_allclose(prior.free(np, values, 1e-9), free)
    np.testing.assert_allclose(np.log((prior.constrain(np, free + 1e-7)[0] - values) / 1e-7), log_slopes, atol=1e-5)


def test_coefficient_prior_agrees_with_log_prior():
    model, thetas = compiled("poisson"), np.random.default_rng(0).normal(size=(3, 4))
    normal = model.coefficient_prior()
    with jax.enable_x64(True):
        found = jax.vmap(model.log_prior)(thetas)
    np.testing.assert_allclose(found, -(((thetas - normal.mean) @ normal.root.T) ** 2).sum(axis=1) / 2)


def test_a_prior_on_a_coefficient_overrides_the_prior_on_its_term():
    priors = compiled(**{"g[c]": "Normal(1, 2)", "g": "laplace(0, 1)", "Intercept": "normal(0, 1)"}).describe()[
        "priors"
    ]
    assert [priors[name] for name in ("Intercept", "g[b]", "g[c]")] == ["normal(0, 1)", "laplace(0, 1)", "normal(1, 2)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigmma": "half_normal(1)"}, "Did you mean 'sigma'"),
        ({"sigma": "normal(0, 1)"}, "is positive"),
        ({"x": "normal(0, -1)"}, "spread above 0"),
        ({"x": "normal(0)"}, r"normal\(loc, scale\)"),
        ({"x": "uniform(2, 1)"}, "spread above 0"),
        ({"x": "nromal(0, 1)"}, "Did you mean 'normal'"),
        ({"x": 3}, "not a prior"),
        ({"family": "bernoulli", "schema_family": "gaussian"}, "two levels"),
        ({"family": "poisson", "schema_family": "gaussian"}, "cannot span"),
        ({"family": "gausian", "schema_family": "gaussian"}, "Did you mean 'gaussian'"),
        ({"formula": "g ~ x"}, "has levels"),
    ],
)
def test_a_bad_prior_or_family_is_explained(options, message):
    with pytest.raises(HushbayesError, match=message):
        compiled(**options)
