"""A Hush program's result, as plain data: its numbers, and draws that summarise each distribution in it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats

CHAINS = 4
DRAWS = 1_000
_MOST_SUMMARISED = 200


def numbers(value: Any) -> Iterator[float]:
    """In the order in which they are printed, with a `bool` as 0 or 1."""
    if isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from numbers(part)
    elif isinstance(value, int | float):
        yield float(max(-1e308, min(1e308, value)))


def _dists(name: str, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict):
        yield name, value
    elif isinstance(value, list):
        for place, part in enumerate(value):
            yield from _dists(f"{name}[{place}]", part)


def _drawn(dist: dict[str, Any], generator: np.random.Generator) -> list[Any]:
    """Evenly spaced quantiles in a random order, where there are quantiles: their summary is all but exact."""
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
    chances = dist["chances"]
    values = dist.get("values", range(len(chances)))
    places = np.searchsorted(np.cumsum(chances)[:-1], levels)
    return [values[place] for place in places]


def _by_scalar(name: str, values: list[Any]) -> Iterator[tuple[str, Floats]]:
    """Each number that every draw has. One too large to square is left out."""
    if isinstance(values[0], list):
        for place in range(min(map(len, values))):
            yield from _by_scalar(f"{name}[{place}]", [value[place] for value in values])
    elif isinstance(values[0], int | float) and all(abs(value) < 1e150 for value in values):
        yield name, np.array(values, np.float64).reshape(CHAINS, DRAWS)


def draws(value: Any) -> dict[str, Floats]:
    """By chain and draw, under names such as `result` and `result[1]`. They follow from the result alone."""
    generator = np.random.default_rng(0)
    dists = islice(_dists("result", value), _MOST_SUMMARISED)
    with np.errstate(all="ignore"):
        scalars = (scalar for name, dist in dists for scalar in _by_scalar(name, _drawn(dist, generator)))
        return dict(islice(scalars, _MOST_SUMMARISED))
