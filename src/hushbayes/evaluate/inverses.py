"""Filling columns so that an expression of them, such as log(income), takes wanted values."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hushbayes.base.arrays import Floats, Row
from hushbayes.base.errors import HushbayesError
from hushbayes.evaluate.batches import Columns, each_row
from hushbayes.evaluate.marginals import off_codes
from hushbayes.models.formula.expressions import Expression
from hushbayes.models.invented import invented_rows
from hushbayes.schema.schema import Categorical, Date, Numeric, Schema

_WANTED = "\0wanted"  # no column can have this name


def _unsupported(expression: Expression) -> HushbayesError:
    return HushbayesError(
        f"This formula's outcome cannot be invented from {', '.join(map(repr, expression.columns))}. "
        "Give the outcome a column of its own in the schema, which no predictor reads."
    )


@dataclass(frozen=True)
class _Bisection:
    expression: Expression
    name: str
    lower: float
    upper: float

    def __call__(self, row: Row) -> Any:
        def at(value: Any) -> Any:
            return self.expression({**row, self.name: value})

        def halved(_: Any, ends: Any) -> Any:
            middle = ends.sum() / 2
            return ends.at[(at(middle) >= row[_WANTED]).astype(int)].set(middle)

        ends = jnp.array([self.lower, self.upper])
        return jax.lax.fori_loop(0, 60, halved, jnp.where(at(ends[0]) <= at(ends[1]), ends, ends[::-1]))[1]


def _tidy(values: Floats, column: Numeric) -> Floats:
    """Whole days, or six digits beyond those that all values share."""
    if isinstance(column, Date):
        return np.ceil(values - 1e-6).clip(column.lower, column.upper)
    span = column.upper - column.lower
    scale = 10.0 ** (5 - np.floor(np.log10(np.clip(np.abs(values), span * 1e-12, span))))
    return off_codes((np.round(values * scale) / scale).clip(column.lower, column.upper), column, min(1.0, span / 1e4))


class Number:
    """Sets the first column of `expression` that is not `taken`. A value out of its reach gets the nearest one."""

    def __init__(self, expression: Expression, schema: Schema, taken: Collection[str]) -> None:
        free = [name for name in expression.columns if name not in taken]
        if not free or (isinstance(schema[free[0]], Categorical) and len(expression.columns) > 1):
            raise _unsupported(expression)
        self.expression = expression
        self.name = free[0]
        self._column = schema[free[0]]
        self.names = (self.name,)

    def fill(self, columns: Columns, wanted: Floats) -> None:
        column = self._column
        if isinstance(column, Categorical):
            values = each_row(self.expression, {self.name: np.arange(len(column.levels), dtype=np.int32)})
            order = np.argsort(values).astype(np.int32)
            columns[self.name] = order[np.searchsorted((values[order][1:] + values[order][:-1]) / 2, wanted)]
            return
        if self.expression.operation != "column":
            bisection = _Bisection(self.expression, self.name, column.lower, column.upper)
            wanted = each_row(bisection, {**columns, _WANTED: wanted.astype(float)})
        columns[self.name] = _tidy(wanted.clip(column.lower, column.upper), column)


class Condition:
    """Sets all the columns of a condition, each row to a random choice of the values that give the wanted truth."""

    def __init__(self, expression: Expression, schema: Schema, taken: Collection[str]) -> None:
        self.expression = expression
        self.names = expression.columns
        self._choices = invented_rows(schema.only(self.names), 50_000)
        for name, column in schema.only(self.names).columns.items():
            if isinstance(column, Numeric):
                self._choices[name] = off_codes(self._choices[name], column, 1.0)
        truths = each_row(expression, self._choices) > 0.5
        if truths.all() or not truths.any() or any(name in taken for name in self.names):
            raise _unsupported(expression)
        self._order = np.argsort(truths, kind="stable")
        self._trues = int(truths.sum())

    def fill(self, columns: Columns, wanted: Any, rng: np.random.Generator) -> None:
        falses = len(self._order) - self._trues
        places = rng.integers(np.where(wanted, falses, 0), np.where(wanted, len(self._order), falses))
        columns.update({name: values[self._order[places]] for name, values in self._choices.items()})
