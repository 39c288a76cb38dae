"""Main's arguments from what a user gives: public values, and rows from a table's cells."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from numbers import Integral, Real
from typing import Any

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.hush.runtime.arithmetic import unproved
from hushbayes.hush.runtime.interpreter import Interpreter
from hushbayes.hush.runtime.outcomes import Paths
from hushbayes.hush.runtime.values import Failure, List, Meter, OutOfReach, Value, Vec
from hushbayes.hush.syntax.diagnostics import InvalidProgram
from hushbayes.hush.syntax.program import Main, load
from hushbayes.hush.syntax.types import REAL, Type
from hushbayes.reals.numbers import tidy

_MOST_CALLS = 10**7  # to evaluate one argument
_SCALARS = ("bool", "int", "real")
_EXAMPLES = {
    "bool": "true",
    "int": "3",
    "real": "0.5 or 1/3",
    "vec": "vec [0, 1]",
    "list": "[1, 2]",
    "tuple": "(1, 2)",
    "dist": "beta 1 1",
    "unit": "()",
}


def _evaluated(text: str, type_: Type) -> Value:
    """A Hush expression's value, or None."""
    with suppress(InvalidProgram, Failure, OutOfReach), unproved():
        program = load(f"def value : {type_} = ({text}\n)")
        if len(program.own) == 1:
            return Interpreter(program, Paths(Meter(_MOST_CALLS))).call("value")
    return None


def _converted(given: Any, type_: Type) -> Value:
    """Convert a Python value to a Hush value of a type.

    Give None if it does not fit. A float stands for the decimal that it prints as.
    """
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str):
        return _evaluated(given, type_)
    if isinstance(given, bool):
        return given if type_.name == "bool" else None
    if isinstance(given, Integral | Fraction) or (isinstance(given, Real | Decimal) and math.isfinite(given)):
        number = tidy(Fraction(str(given) if isinstance(given, float) else given))  # type: ignore[arg-type]
        return number if type_.name == "real" or (type_.name == "int" and isinstance(number, int)) else None
    if not isinstance(given, list | tuple | range):
        return None
    if type_.name in ("list", "vec"):
        types = [type_.args[0] if type_.args else REAL] * len(given)
    elif type_.name not in ("tuple", "unit") or len(types := list(type_.args)) != len(given):
        return None
    items = list(map(_converted, given, types))
    make: Callable[[Any], Value] = List.of if type_.name == "list" else Vec if type_.name == "vec" else tuple
    return None if any(item is None for item in items) else make(items)


def public_values(main: Main, given: Mapping[str, Any]) -> list[Value]:
    """Convert a value for each of main's parameters but the rows. A string is read as a Hush expression."""
    names = [param.name or "_" for param in main.public]
    for name in given:
        if name not in names:
            raise HushbayesError(f"`main` has no public parameter {name!r}.{suggest(str(name), names)}")
    values = []
    for name, param in zip(names, main.public, strict=True):
        example = _EXAMPLES.get(param.type.name, "..")
        if name not in given:
            raise HushbayesError(f"`main` needs {name}, a {param.type}. Give it as in --set {name}={example}.")
        if (value := _converted(given[name], param.type)) is None:
            raise HushbayesError(f"{name} must be a valid {param.type}, as in {example}, but it is {given[name]!r}.")
        values.append(value)
    return values


def _parts(type_: Type) -> list[Type]:
    return [part for arg in type_.args for part in _parts(arg)] if type_.name in ("tuple", "unit") else [type_]


class RowLayout:
    """Which column is which scalar of a row. A vector or a list takes all the columns that the other parts leave."""

    def __init__(self, row: Type, columns: int) -> None:
        parts = _parts(row)
        runs = [part for part in parts if part.name not in _SCALARS]
        item = (runs[0].args or (REAL,))[0].name if runs else "real"
        if runs[1:] or item not in _SCALARS or (runs and runs[0].name not in ("vec", "list")):
            raise HushbayesError(
                f"Rows of type {row} cannot be read from a table. Use a tuple of bool, int and real, with at most one "
                "vec or list of them."
            )
        self._row = row
        self._run = columns - len(parts) + 1
        if self._run < 1 or (self._run > 1 and not runs):
            raise HushbayesError(
                f"A row of type {row} needs {'at least ' * len(runs)}{len(parts)} of the table's columns, but "
                f"{columns} are named. Name them in order, as in --columns a,b."
            )
        self.kinds = [kind for part in parts for kind in ([item] * self._run if part in runs else [part.name])]

    def _built(self, type_: Type, cells: Iterator[Value]) -> Value:
        if type_.name in _SCALARS:
            return next(cells)
        if type_.name in ("tuple", "unit"):
            return tuple([self._built(arg, cells) for arg in type_.args])
        items = list(islice(cells, self._run))
        return Vec(items) if type_.name == "vec" else List.of(items)

    def rows(self, records: Sequence[Sequence[Value]]) -> List:
        return List.of([self._built(self._row, iter(record)) for record in records])
