"""Fit the Barker test's correction distribution, and print it as it stands in `privacy/barker_correction.py`.

The correction is a symmetric Gaussian mixture V such that N(0, 2) + V is nearly logistic. With the components' places
and deviation fixed, the CDF of that sum is linear in their weights, so a linear program finds the least largest error.
"""

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit, ndtr

from hushbayes.privacy.barker_correction import COMPONENT_SD, NORMAL_VARIANCE

PLACES = np.arange(0, 12.01, 0.05)
POINTS = np.arange(0, 25, 0.02)


def pair_cdfs(places, points):
    """The CDF of N(0, 2) plus an even pair of components at ± each place."""
    sd = np.sqrt(NORMAL_VARIANCE + COMPONENT_SD**2)
    return (ndtr((points[:, None] - places) / sd) + ndtr((points[:, None] + places) / sd)) / 2


def fit():
    """Each pair's place and weight."""
    cdfs, target, ones = pair_cdfs(PLACES, POINTS), expit(POINTS), np.ones((len(POINTS), 1))
    solved = linprog(
        c=np.append(np.zeros(len(PLACES)), 1),
        A_ub=np.block([[cdfs, -ones], [-cdfs, -ones]]),
        b_ub=np.concatenate([target, -target]),
        A_eq=[np.append(np.ones(len(PLACES)), 0)],
        b_eq=[1],
    )
    weights = solved.x[:-1]
    return PLACES[weights > 1e-8], weights[weights > 1e-8]


if __name__ == "__main__":
    places, weights = fit()
    print(f"PLACES = {tuple(places.round(2).tolist())}\nWEIGHTS = {tuple(weights.round(8).tolist())}")
    print(f"# largest CDF error: {np.abs(pair_cdfs(places, POINTS) @ weights - expit(POINTS)).max():.6f}")
