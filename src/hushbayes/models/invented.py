"""Invented rows, drawn from the schema alone."""

from typing import Any

import numpy as np

from hushbayes.schema.schema import Numeric, Schema


def invented_rows(schema: Schema, count: int, seed: int = 0) -> dict[str, Any]:
    """Columns as the session holds them: whole numbers where the bounds have room for them, and every level alike."""
    rows = {}
    rng = np.random.default_rng(seed)
    for name, column in schema.columns.items():
        if isinstance(column, Numeric):
            values = rng.uniform(column.lower, column.upper, count)
            whole = np.round(values)
            rows[name] = np.where((column.lower <= whole) & (whole <= column.upper), whole, values)
        else:
            rows[name] = rng.permutation(np.resize(rng.permutation(len(column.levels)), count)).astype(np.int32)
    return rows
