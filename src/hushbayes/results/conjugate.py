"""Draws from a conjugate model's prior, which its receipt states as numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from hushbayes.base.arrays import Floats


def prior_draws(
    prior: Mapping[str, Sequence[float]], names: Sequence[str], count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Draw from a prior such as {"beta": [1, 1]}, under the `names` of the release's parameters."""
    ((kind, hyperparameters),) = prior.items()
    if kind == "dirichlet":
        return dict(zip(names, rng.dirichlet(hyperparameters, count).T, strict=True))
    sample = rng.beta if kind == "beta" else rng.normal
    return {names[0]: sample(hyperparameters[0], hyperparameters[1], count)}
