"""Draws from a conjugate model's prior, which its receipt states as numbers."""

from collections.abc import Mapping, Sequence

import numpy as np

from hushbayes.base.arrays import Floats


def prior_draws(
    prior: Mapping[str, Sequence[float]], names: Sequence[str], count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """`prior` is as in {"beta": [1, 1]}, and `names` are the release's parameters."""
    ((kind, numbers),) = prior.items()
    if kind == "dirichlet":
        return dict(zip(names, rng.dirichlet(numbers, count).T, strict=True))
    return {names[0]: (rng.beta if kind == "beta" else rng.normal)(numbers[0], numbers[1], count)}
