"""`center` and `scale` for NumPyro models. A run releases the noisy moments first; see `formula.centring`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hushbayes.base.errors import HushbayesError
from hushbayes.base.keywords import checks_keywords

_moments_of: ContextVar[Callable[[Any], tuple[float, float]]] = ContextVar("moments_of")


@contextmanager
def answering(moments_of: Callable[[Any], tuple[float, float]]) -> Iterator[None]:
    """While a model runs, `moments_of` gives the mean and the standard deviation of one of its arguments."""
    token = _moments_of.set(moments_of)
    try:
        yield
    finally:
        _moments_of.reset(token)


def _moments(column: Any) -> tuple[float, float]:
    if (moments_of := _moments_of.get(None)) is None:
        raise HushbayesError(
            "center and scale work inside a model that `fit` runs. To run the model elsewhere, write in the numbers "
            "from release.moments."
        )
    return moments_of(column)


@checks_keywords
def center(column: Any) -> Any:
    """Inside a NumPyro model: one of its arguments, less that column's noisy mean, which `release.moments` states."""
    return column - _moments(column)[0]


@checks_keywords
def scale(column: Any) -> Any:
    """Inside a NumPyro model: `center(column)`, over that column's noisy standard deviation."""
    mean, sd = _moments(column)
    return (column - mean) / sd
