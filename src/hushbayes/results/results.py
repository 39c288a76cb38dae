"""A Hush program's result, as plain data: its numbers, and draws that summarise each distribution in it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats

CHAINS = 4
DRAWS = 1_000
_MOST_SUMMARISED = 200
_LARGEST_FLOAT = 1e308
_LARGEST_SQUARABLE = 1e150


def numbers(value: Any) -> Iterator[float]:
    """Yield a result's numbers in the order in which they are printed, with a `bool` as 0 or 1."""
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from numbers(part)
    elif isinstance(value, int | float):
        yield float(max(-_LARGEST_FLOAT, min(_LARGEST_FLOAT, value)))


def _distributions(name: str, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each distribution in a result, with its name."""
    if isinstance(value, dict):
        yield name, value
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from _distributions(f"{name}[{index}]", part)


def _sample(dist: dict[str, Any], generator: np.random.Generator) -> list[Any]:
    """Draw by stratified sampling where there is a quantile function, so that the summary is all but exact."""
    from scipy.special import betaincinv, ndtri

    levels = generator.permutation((np.arange(CHAINS * DRAWS) + 0.5) / (CHAINS * DRAWS))
    match dist:
        case {"family": "draws", "values": values} if len(values) == len(levels):
            return values
        case {"family": "bernoulli", "p": p}:
            return (levels < p).tolist()
        case {"family": "beta", "a": a, "b": b}:
            return betaincinv(a, b, levels).tolist()
        case {"family": "normal", "mean": mean, "sd": sd}:
            return (mean + sd * ndtri(levels)).tolist()
        case {"family": "uniform", "lo": lo, "hi": hi}:
            return (lo + (hi - lo) * levels).tolist()
        case {"family": "dirichlet", "weights": weights}:
            return generator.dirichlet(np.clip(weights, 1e-300, 1e300), len(levels)).tolist()
    probabilities = dist["chances"]
    values = dist.get("values", range(len(probabilities)))
    indices = np.searchsorted(np.cumsum(probabilities)[:-1], levels)
    return [values[index] for index in indices]


def _by_scalar(name: str, values: list[Any]) -> Iterator[tuple[str, Floats]]:
    """Yield the draws of each scalar that every draw has. One too large to square is left out."""
    if isinstance(values[0], list):
        for index in range(min(map(len, values))):
            yield from _by_scalar(f"{name}[{index}]", [value[index] for value in values])
    elif isinstance(values[0], int | float) and all(abs(value) < _LARGEST_SQUARABLE for value in values):
        yield name, np.array(values, np.float64).reshape(CHAINS, DRAWS)


def draws(value: Any) -> dict[str, Floats]:
    """Draw from a result's distributions, by chain and draw, under names such as `result` and `result[1]`."""
    generator = np.random.default_rng(0)
    dists = islice(_distributions("result", value), _MOST_SUMMARISED)
    with np.errstate(all="ignore"):
        scalars = (scalar for name, dist in dists for scalar in _by_scalar(name, _sample(dist, generator)))
        return dict(islice(scalars, _MOST_SUMMARISED))
