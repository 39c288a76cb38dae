"""Functions of one row, applied to a whole invented or public table."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import ismethod
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]  # as the session holds them: clamped numbers, or positions among the levels

BATCH = 8_192


def length(columns: Mapping[str, NDArray[Any]]) -> int:
    return len(next(iter(columns.values())))


def batches(columns: Columns) -> Iterator[tuple[Columns, NDArray[np.bool_]]]:
    """Batches of one shape, so that one compilation serves every table, and which of their rows are not padding."""
    rows = length(columns)
    for start in range(0, rows, BATCH):
        places = np.arange(start, start + BATCH)
        yield {name: column.take(places, mode="clip") for name, column in columns.items()}, places < rows


@partial(jax.jit, static_argnums=(0, 1))
def _mapped(function: Callable[..., Any], owner: Any, shared: tuple[Any, ...], batch: Columns) -> Any:
    return jax.vmap(lambda row: function(owner, *shared, row))(batch)


def each_row(method: Any, columns: Columns, *shared: Any) -> NDArray[Any]:
    """`method(*shared, row)` for each row. It is an expression, or a method of something else that hashes by value."""
    # Bound methods compare by their owner's identity, and would compile again for an equal owner.
    method = method if ismethod(method) else method.__call__
    with jax.enable_x64(True):
        parts = [_mapped(method.__func__, method.__self__, shared, batch) for batch, _ in batches(columns)]
    return np.concatenate(parts)[: length(columns)]
