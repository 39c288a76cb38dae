"""The mixture experiment of Heikkilä, Jälkö, Dikmen and Honkela (2019), and the speed of its chain.

x ~ ½ N(θ₁, 2) + ½ N(θ₁ + θ₂, 2), with prior variances 10 and 1, and θ = (0, 1). Plots go to benchmarks/out/.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import polars as pl
from common import timed
from matplotlib.figure import Figure

import hushbayes as hb
from hushbayes.privacy.barker_correction import NORMAL_VARIANCE, draw_corrections

ROWS, BATCH, TEMPERED, STEPS, PROPOSAL_SD = 10**6, 1_000, 100, 20_000, 0.1
PRIOR_VARIANCES = np.array([10.0, 1.0])


def mixture(x):
    theta = numpyro.sample("theta", dist.Normal(0, np.sqrt(PRIOR_VARIANCES)).to_event(1))
    numpyro.factor("x", log_likelihood(jnp, theta, x))


def log_likelihood(xp, theta, x):
    """Up to a constant. Both contenders use this one formula."""
    return xp.log(xp.exp(-((x - theta[0]) ** 2) / 4) + xp.exp(-((x - theta[0] - theta[1]) ** 2) / 4))


def table(rows):
    rng = np.random.default_rng(0)
    return rng.normal(rng.integers(2, size=rows), np.sqrt(2))


def private_chain(x, steps, seed, epsilon=1.0):
    settings = {"batch": BATCH, "tempered_rows": TEMPERED, "proposal_sd": PROPOSAL_SD, "pilot": 0, "warmup": 0.05}
    schema, method = {"columns": {"x": {"bounds": [-15, 15]}}}, hb.Barker(chains=1, steps=steps, **settings)
    return hb.fit(mixture, pl.DataFrame({"x": x}), schema=schema, epsilon=epsilon, method=method, insecure_seed=seed)


def numpy_chain(x, steps):
    """The same algorithm as a plain loop, with no cryptographic randomness."""
    rng, theta, bound = np.random.default_rng(0), np.zeros(2), np.sqrt(BATCH) / TEMPERED
    for correction in draw_corrections(rng, steps):
        proposal, batch = theta + PROPOSAL_SD * rng.normal(size=2), x[rng.choice(len(x), BATCH, replace=False)]
        ratios = np.clip(log_likelihood(np, proposal, batch) - log_likelihood(np, theta, batch), -bound, bound)
        delta = TEMPERED * ratios.mean() - ((proposal**2 - theta**2) / PRIOR_VARIANCES).sum() / 2
        noise = rng.normal(0, np.sqrt(NORMAL_VARIANCE - TEMPERED**2 / BATCH * ratios.var()))
        theta = proposal if delta + noise + correction > 0 else theta
    return theta


def quadrature(x):
    """The tempered posterior on a grid. The rows are binned finely first."""
    counts, edges = np.histogram(x, 600)
    grid = np.stack(np.meshgrid(np.linspace(-2.5, 3.5, 151), np.linspace(-4, 4, 161)))
    log_mass = log_likelihood(np, grid[..., None], (edges[1:] + edges[:-1]) / 2) @ counts * TEMPERED / len(x)
    mass = np.exp(log_mass - log_mass.max() - (grid**2 / PRIOR_VARIANCES[:, None, None]).sum(axis=0) / 2)
    return grid, mass / mass.sum()


def plot(grid, mass, chains):
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    joint, *margins = figure.subplots(1, 3)
    joint.plot(*np.concatenate(chains)[::100].T, ".", markersize=2, alpha=0.4)
    joint.contour(*grid, mass, 6, colors="black", linewidths=0.7)
    joint.set(xlabel="θ₁", ylabel="θ₂", title="Private draws, and the tempered posterior")
    kept = np.unique(np.geomspace(100, chains.shape[1], 30).astype(int))
    mean = (grid * mass).sum(axis=(1, 2))
    truths = {"mean": mean, "var": (grid**2 * mass).sum(axis=(1, 2)) - mean**2}
    for axes, (name, truth) in zip(margins, truths.items(), strict=True):
        errors = [np.abs(getattr(chains[:, :count], name)(axis=1) - truth).mean(axis=0) for count in kept]
        axes.loglog(kept, errors, label=["θ₁", "θ₂"])
        axes.set(xlabel="steps after burn-in", title=f"One chain's mean absolute error: {name}")
        axes.legend()
    (folder := Path(__file__).with_name("out")).mkdir(exist_ok=True)
    figure.savefig(folder / "barker_mixture.png", dpi=110)
    return truths


def experiment(x):
    releases = [private_chain(x, STEPS, seed) for seed in range(20)]
    chains = np.concatenate([release.chains["theta"] for release in releases])
    for name, truth in plot(*quadrature(x), chains).items():
        pooled = getattr(chains, name)(axis=(0, 1)).round(3)
        print(f"{name} of 20 pooled runs of {STEPS:,} steps: {pooled}, by quadrature {truth.round(3)}")


def seconds_a_step(x):
    """From two lengths of chain, so that reading the table does not count. The larger ε only pays for the length."""
    short, long = (timed(lambda steps=steps: private_chain(x, steps, 0, 3.0))[1] for steps in (1_000, 61_000))
    return (long - short) / 60_000


def speed(x):
    large = table(10 * ROWS)
    private_chain(x, 1_000, 0)
    rounds = [
        (seconds_a_step(x), timed(lambda: numpy_chain(x, 10_000))[1] / 10_000, seconds_a_step(large)) for _ in range(3)
    ]
    ours, theirs, on_large = np.median(rounds, axis=0)
    print(f"steps a second: {theirs / ours:.1f} times a NumPy loop's ({1 / theirs:,.0f})")
    print(f"a step on 10⁷ rows: {on_large / ours:.2f} times the time of one on 10⁶")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["experiment", "speed"])
    only = parser.parse_args().only
    for part in (experiment, speed):
        if only in (None, part.__name__):
            part(table(ROWS))
