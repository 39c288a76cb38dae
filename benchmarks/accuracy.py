"""Error and width of any methods on real tables, against the non-private fit. Runs are seeded, and so not private."""

import argparse

import numpy as np
from common import CASES, accuracy, timed

import hushbayes as hb


def measure(name, method, epsilon, runs):
    case = CASES[name]
    table, options = case.table(), {"family": case.family, "schema": case.schema, "epsilon": epsilon, "method": method}
    try:
        releases, seconds = timed(
            lambda: [hb.fit(case.formula, table, insecure_seed=i, **options) for i in range(runs)]
        )
    except hb.HushbayesError as refusal:
        return f"{name}, {method}: refused. {refusal}"
    error, width, held = accuracy(releases, case.reference(table))
    line = f"{name}, {method}: error {error:.2f}, width {width:.2f}, holds {held:.0%}, {seconds / runs:.1f} s a fit"
    if "acceptance rate" in releases[0].diagnostics:
        accepted = [release.diagnostics["acceptance rate"] for release in releases]
        draws = np.median([list(release.diagnostics["effective draws"].values()) for release in releases])
        line += f", acceptance {np.mean(accepted):.0%} (least {min(accepted):.0%}), {draws:.0f} effective draws"
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", default=["score"])
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=40)
    given = parser.parse_args()
    for table in given.tables:
        for method in given.methods:
            print(measure(table, method, given.epsilon, given.runs), flush=True)
