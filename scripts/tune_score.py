"""Refit the constants of `score` on benchmarks/tuning_models.csv, one at a time, and print the values to keep.

Each trial fits every model on the same draws with the same noise, and takes a minute or two. The loss is the mean log
of the interval score, plus a charge for each model that covers too seldom: honest intervals come before narrow ones.
"""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

import hushbayes as hb
from hushbayes.inference.common.tuning import COMMON
from hushbayes.inference.score.tuning import TUNING

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from populations import populations

OWNERS = {name: tuning for tuning in (TUNING, COMMON) for name in asdict(tuning)}
STEP = 1.4  # the factor by which a constant is tried higher and lower
LEAST_GAIN = 0.004  # in the loss; less may be chance
LEAST_COVERAGE = 0.85
SHORTFALL_COST = 3.0
WORST_SCORE = 8.0  # an interval wider than this is of no use, however much wider it is
BELOW_ONE = ("search_reserve", "slope_memory", "clip_quantile", "tail_quantile", "jacobian_shrinkage")


def loss(chosen, runs, label):
    measured = pd.DataFrame(one.measure(runs, epsilon=1.0, method=hb.Score(draws=250)) for one in chosen)
    score = np.log(measured.score.clip(upper=WORST_SCORE)).mean()
    total = score + SHORTFALL_COST * (LEAST_COVERAGE - measured.covers).clip(lower=0).mean()
    width = np.exp(np.log(measured.width.clip(upper=WORST_SCORE)).mean())
    figures = f"coverage {measured.covers.mean():.1%}, width {width:.3f}"
    print(f"{label}: loss {total:.4f}, score {np.exp(score):.3f}, {figures}", flush=True)
    return total


def neighbours(name, value):
    if name in BELOW_ONE:
        return [1 / (1 + (1 / value - 1) * factor) for factor in (1 / STEP**2, STEP**2)]
    return [value * STEP, value / STEP]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OWNERS), help="the constants to refit; by default all")
    parser.add_argument("--runs", type=int, default=12)
    given = parser.parse_args()
    chosen = populations("tuning")
    best = loss(chosen, given.runs, "As they are")
    for name in given.names:
        kept = getattr(OWNERS[name], name)
        for value in (float(f"{value:.2g}") for value in neighbours(name, kept)):
            setattr(OWNERS[name], name, value)
            if (tried := loss(chosen, given.runs, f"{name} = {value}")) < best - LEAST_GAIN:
                best, kept = tried, value
                break
        setattr(OWNERS[name], name, kept)
    print(
        "For score/tuning.py and common/tuning.py:",
        *(f"{name} = {getattr(OWNERS[name], name)}" for name in given.names),
    )


if __name__ == "__main__":
    main()
