"""The default fit on the 254,654 rows of Fertility, against statsmodels and NumPyro in the same run."""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import polars as pl
import statsmodels.api as sm
from common import CASES, timed, whole_command
from numpyro.infer import MCMC, NUTS
from scratch import scratch_ledger

import hushbayes as hb

CASE = CASES["Fertility"]


def nuts(outcome, predictors, started):
    def model(x, y):
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([x.shape[1]]))
        numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)

    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=1_000, progress_bar=False)
    started.set()
    sampler.run(jax.random.key(0), predictors, outcome)
    jax.block_until_ready(sampler.get_samples())


def time_nuts(outcome, predictors, limit):
    """The seconds that NUTS ran, imports aside, and whether it finished within `limit` of them."""
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=nuts, args=(outcome, predictors, started := context.Event()))
    process.start()
    started.wait()
    seconds, running = timed(lambda: process.join(limit))[1], process.is_alive()
    process.kill()
    assert running or process.exitcode == 0
    return seconds, not running


def peak_bytes(frame):
    with tempfile.TemporaryDirectory() as folder:
        data, schema = Path(folder, "data.csv"), Path(folder, "schema.toml")
        frame.write_csv(data)
        schema.write_text(hb.Schema.of(CASE.schema).to_toml())
        fit = ["fit", data, CASE.formula, "--family", CASE.family, "--epsilon", "1", "--schema", schema]
        return whole_command([sys.executable, "-m", "hushbayes", *fit, "--out", Path(folder, "out")])[1]


@scratch_ledger()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patience", type=float, default=20, help="stop NUTS at this many times the first fit")
    patience = parser.parse_args().patience
    table = CASE.table()
    frame, (outcome, predictors) = pl.DataFrame(table.to_dict("list")), (m.to_numpy() for m in CASE.matrices(table))
    private = hb.fit

    def fit():
        return private(CASE.formula, frame, family=CASE.family, schema=CASE.schema, epsilon=1, progress=False)

    first, compiled = timed(fit)[1], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append("compile" in event))
    rounds = [(timed(fit)[1], timed(lambda: sm.Logit(outcome, predictors).fit(disp=0))[1]) for _ in range(15)]
    ours, theirs = np.median(rounds, axis=0)
    print(f"a repeated fit: {ours / theirs:.2f} times the time of statsmodels' Logit ({theirs:.3f} s)")
    print(f"compilations in repeated fits: {sum(compiled)}")
    print(f"peak memory of the whole command: {peak_bytes(frame) / 1e6:.0f} MB")
    print(f"first fit, with compilation: {first:.1f} s", flush=True)
    peer, finished = time_nuts(outcome, predictors, patience * first)
    ending = "finished" if finished else "stopped unfinished"
    print(f"NUTS, 500 + 1,000 draws: {ending} after {peer:.0f} s, {peer / first:.0f} times the first fit")


if __name__ == "__main__":
    main()
