"""Coverage of each method where the model is wrong, on eight real models that no constant was tuned on.

The measures are those of real_coverage.py. A model for which the method is refused is counted apart.
"""

import argparse

import pandas as pd
from populations import populations
from real_coverage import figures

import hushbayes as hb

# Two binary outcomes are rare, and two Gaussian ones have long tails.
MODELS = (
    "bernoulli black_politicians",
    "bernoulli Caravan",
    "bernoulli gpa2",
    "gaussian ames",
    "gaussian cps91",
    "gaussian twoyear",
    "negativebinomial azpro",
    "poisson Tobacco",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["penalty", "vi"])
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--runs", type=int, default=12)
    given = parser.parse_args()
    chosen = [population for model in MODELS for population in populations("held_out", model)]
    for method in given.methods:
        measured = []
        for population in chosen:
            try:
                measured.append(population.measure(given.runs, method=method, epsilon=given.epsilon))
            except hb.HushbayesError as refusal:
                print(f"{method}, {population.name}: refused. {refusal}")
        if measured:
            models = pd.DataFrame(measured)
            worst = models.loc[models.covers.idxmin()]
            title = f"{method}, epsilon {given.epsilon:g}, {len(models)} models, {given.runs} runs"
            print(f"{title}: {figures(models)}; at worst {worst.covers:.0%} ({worst['name']})", flush=True)


if __name__ == "__main__":
    main()
