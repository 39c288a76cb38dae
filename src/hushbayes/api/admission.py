"""The checks that a table passes before a budget is spent on it, wherever it is to be used."""

import re
import sys
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from hushbayes.base.errors import HushbayesError, quoted
from hushbayes.data.naming import TableName
from hushbayes.data.screening import Screening
from hushbayes.privacy import custodian
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])")


def numbers_in(*published: object) -> list[float]:
    """The numbers that these would show if they were printed."""
    with np.printoptions(precision=17, threshold=sys.maxsize):
        return [float(number) for number in _NUMBER.findall(repr(published))]


def admit(
    data: Any,
    dialect: Dialect,
    declared: Schema,
    cost: Charge,
    one_row_each: bool,
    constants: Iterable[float] = (),
    to_find: Collection[str] = (),
    *,
    together: bool = False,
) -> TableName:
    """Stop if the guarantee would plainly not hold for this table. Otherwise, give the name that a ledger knows it by.

    Args:
        declared: The columns in use, but for those in `to_find`.
        cost: It names the neighbour relation and the unit.
        constants: The numbers in the model and the settings, which are published as they stand.
        together: Whether a row counts only if it has a cell in each column that is to be found.
    """
    unit = cost.unit
    if not isinstance(one_row_each, bool):
        raise HushbayesError(f"one_row_each is true or false, but it is {quoted(one_row_each)}.")
    if not custodian.is_sensitive():
        return TableName()
    table = Screening(data, [*declared.columns, *to_find], declared, dialect, unit)
    table.check_totals()
    if not one_row_each:
        table.check_repeats()
    if cost.neighbours is Neighbours.ADD_REMOVE:
        table.check_presence()
    table.check_constants(list(constants))
    table.check_delta(cost.delta)
    if together:
        table.check_filled(list(to_find))
    return table.name()
