"""Invented rows that take each column in turn through its levels or its range."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushbayes.models.invented import invented_rows
from hushbayes.schema.schema import Categorical, Column, Numeric, Schema

_BACKGROUNDS = 12  # settings of the other columns, for each value of one
_VALUES = 32  # taken from a range, or from each end of a long list of levels


def found_columns(schema: Schema) -> set[str]:
    """The columns whose entries were found privately, and not declared."""
    return {name for search in schema.found for name in search.columns}


def _values(column: Column) -> Any:
    """In rising order, as the session holds them: positions of levels, or numbers."""
    if isinstance(column, Numeric):
        midpoints = np.linspace(column.lower, column.upper, 2 * _VALUES + 1)[1::2]
        whole = np.linspace(float(math.ceil(column.lower)), float(math.floor(column.upper)), _VALUES).round()
        return np.unique(np.clip([*midpoints, *whole], column.lower, column.upper))
    has_text = any(isinstance(level, str) for level in column.levels)
    order = np.arange(len(column.levels)) if has_text else np.argsort(np.array(column.levels, float))
    ends = order if len(order) <= 2 * _VALUES else np.concatenate([order[:_VALUES], order[-_VALUES:]])
    return ends.astype(np.int32)


@dataclass(frozen=True)
class Probes:
    schema: Schema
    values: dict[str, Any]  # that each column is taken through
    rows: dict[str, Any]  # ordered by the column that varies, then by its value, then by background

    @classmethod
    def over(cls, schema: Schema) -> "Probes":
        values = {name: _values(column) for name, column in schema.columns.items()}
        backgrounds = invented_rows(schema, _BACKGROUNDS)
        for name, column in backgrounds.items():
            column[:2] = values[name][[0, -1]]  # one background has every column lowest, and one highest

        def part(name: str, varied: str) -> Any:
            if name == varied:
                return np.repeat(values[name], _BACKGROUNDS)
            return np.tile(backgrounds[name], len(values[varied]))

        return cls(schema, values, {name: np.concatenate([part(name, varied) for varied in values]) for name in values})

    def of(self, name: str, results: Any) -> Any:
        """From a result for each row, those in which `name` varies, by its value and background."""
        ends = np.cumsum([len(values) * _BACKGROUNDS for values in self.values.values()])
        part = np.split(np.asarray(results), ends)[list(self.values).index(name)]
        return part.reshape(len(self.values[name]), _BACKGROUNDS, *part.shape[1:])

    def described(self, name: str, index: int) -> str:
        """One of a column's values, for a message."""
        column = self.schema[name]
        value = self.values[name][index]
        if isinstance(column, Categorical):
            return f"the level {column.levels[value]!r} of {name!r}"
        return f"the value {value:g}, which the bounds of {name!r} allow"
