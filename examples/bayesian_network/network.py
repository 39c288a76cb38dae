"""A small Bayesian neural network under differential privacy: python examples/bayesian_network/network.py

The table is invented: the chance of the outcome is high inside a ring, which no linear model can follow.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import hushbayes as hb

HIDDEN = 8
SCHEMA = {"columns": {"east": {"bounds": [-2, 2]}, "north": {"bounds": [-2, 2]}, "outcome": {"levels": [0, 1]}}}


def logits(weights, east, north):
    hidden = jnp.tanh(jnp.stack([east, north], axis=-1) @ weights["first"] + weights["bias"])
    return hidden @ weights["second"] + weights["level"]


def network(east, north, outcome):
    shapes = {"first": (2, HIDDEN), "bias": (HIDDEN,), "second": (HIDDEN,), "level": ()}
    weights = {name: numpyro.sample(name, dist.Normal(0, 1.5).expand(at).to_event()) for name, at in shapes.items()}
    numpyro.sample("seen", dist.Bernoulli(logits=logits(weights, east, north)), obs=outcome)


def true_chance(east, north):
    return 1 / (1 + np.exp(2 * (np.hypot(east, north) - 1.3)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["sgld", "vi"], default="sgld")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--epsilon", type=float, default=2.0)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    east, north = rng.uniform(-2, 2, (2, options.rows))
    table = pd.DataFrame({"east": east, "north": north, "outcome": rng.binomial(1, true_chance(east, north))})
    method = hb.VI(guide="diagonal") if options.method == "vi" else options.method
    release = hb.fit(network, table, schema=SCHEMA, epsilon=options.epsilon, method=method)

    # Single weights mean little in a network, so look at its predictions. They cost no more budget.
    draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in release.draws.items()}
    places = np.linspace(0, 1.8, 7)
    chances = jax.nn.sigmoid(jax.vmap(lambda weights: logits(weights, places, 0 * places))(draws))
    lower, middle, upper = np.quantile(chances, [0.05, 0.5, 0.95], axis=0)
    found = {"east": places, "truth": true_chance(places, 0), "median": middle, "lower": lower, "upper": upper}
    print(pd.DataFrame(found).round(2).to_string(index=False))
    for warning in release.warnings:
        print("Warning:", warning)


if __name__ == "__main__":
    main()
