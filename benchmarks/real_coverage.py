"""Coverage where the model is wrong. Each real table stands for a population: its people are drawn again with
replacement, and the truth is the whole table's non-private fit. The peer is that fit on the same draw, with robust
errors. Width and interval score are geometric means of ratios to the peer's.

The constants were fitted on the list `tuning`. Faults on `real` informed the design, and `held_out` was only measured.
"""

import argparse

import pandas as pd
from populations import populations
from scipy.stats import gmean

POOR = 0.7


def figures(models):
    widths = f"width {gmean(models.width):.2f}, interval score {gmean(models.score):.2f}"
    return f"coverage {models.covers.mean():.1%}, the peer's {models.peer.mean():.1%}; {widths}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="real", choices=["real", "held_out", "tuning"])
    parser.add_argument("--only", default="", help="just the models whose family or table has this in it")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    chosen = populations(given.models, given.only)
    found = pd.DataFrame(one.measure(given.runs, epsilon=given.epsilon, method=given.method) for one in chosen)
    for kind, models in found.groupby("kind"):
        print(f"{kind}, {len(models)} models: {figures(models)}")
    print(f"All {len(found)} models: {figures(found)}")
    for model in found[found.covers < POOR].itertuples():
        print(f"Under {POOR:.0%}, {model.name}: coverage {model.covers:.0%}, width {model.width:.2f}")


if __name__ == "__main__":
    main()
