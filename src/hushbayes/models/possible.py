"""The cells that cannot be under a model, such as a negative count. Clamping would turn them into ones that can."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hushbayes.models.families.links import LOG
from hushbayes.models.formula.expressions import LOGARITHMS, Expression, later_dates, lowest_row
from hushbayes.models.formula.outcomes import FollowUp
from hushbayes.models.likelihood import Likelihood
from hushbayes.schema.rules import Possible
from hushbayes.schema.schema import Date, Numeric, Schema

_NOT_NEGATIVE = Possible(0.0)
_POSITIVE = Possible(math.nextafter(0.0, 1.0))
_SOME_TRIALS = Possible(0.5)  # trials are rounded
_ZERO_TO_ONE = Possible(0.0, 1.0)

_SCALINGS = ("*", "/", "fill")
_ARITHMETIC = (*_SCALINGS, "sum", "-")

Rule = tuple[str, Possible]


def _amounts(expression: Expression, through: tuple[str, ...] = _ARITHMETIC) -> Iterator[str]:
    """The columns that make up an amount by these operations. One that is only compared may hold anything."""
    if expression.operation == "column":
        yield expression.operands[0]
    elif expression.operation in through:
        for operand in expression.operands:
            yield from _amounts(operand, through)


def _exposures(offset: Expression) -> Iterator[Rule]:
    for part in offset.operands:
        if part.operation in LOGARITHMS:
            yield from ((name, _NOT_NEGATIVE) for name in _amounts(part.operands[0]))
            yield from ((name, _POSITIVE) for name in _amounts(part.operands[0], _SCALINGS))
        elif part.operation == "sum":
            yield from _exposures(part)


def _times(follow_up: FollowUp, schema: Schema) -> Iterator[Rule]:
    time = follow_up.time
    yield from ((name, _NOT_NEGATIVE) for name in _amounts(time) if name not in follow_up.entry.columns)
    earliest = lowest_row(time, schema)
    for date in later_dates(time, schema):
        # Before this day the time is negative, whichever day within the bounds it is measured from.
        (name,) = date.columns
        start = float(time(earliest))
        per_day = (float(time(earliest | {name: np.float64(date.upper)})) - start) / (date.upper - date.lower)
        yield name, Possible(min(round(date.lower - start / per_day), date.lower))


def _events(event: Expression, schema: Schema) -> Iterator[Rule]:
    for name in _amounts(event, ("fill",)):
        if not getattr(schema[name], "clamp", False):  # bounds of [0, 1] may be meant to turn a count into `any`
            yield name, _ZERO_TO_ONE


def _rules(likelihood: Likelihood, schema: Schema) -> Iterator[Rule]:
    """Of two rules for one column, the later stands."""
    design = likelihood.design
    family = likelihood.family
    outcome = likelihood.outcome
    if design.follow_up:
        yield from _times(design.follow_up, schema)
        yield from _events(design.follow_up.event_cell, schema)
    elif design.trials:
        successes, trials = outcome.operands
        yield from ((name, _NOT_NEGATIVE) for part in (successes, trials) for name in _amounts(part))
        # In cbind(y, n - y), as in trials(n), the column n is the trials. In cbind(y, f), f may well be 0.
        is_failures = trials.operation == "sum" and set(trials.operands[-1].columns).isdisjoint(successes.columns)
        totals = set(_amounts(trials)) - set(successes.columns)
        if len(totals) == 1 and not is_failures:
            column: Any = schema[name := totals.pop()]
            yield name, _SOME_TRIALS if column.lower >= _SOME_TRIALS.lowest else _NOT_NEGATIVE
    elif family.is_event:
        yield from _events(outcome, schema)
    elif not family.can_be_negative:
        yield from ((name, _NOT_NEGATIVE) for name in _amounts(outcome))
    if family.link.mean_range == LOG.mean_range:
        yield from _exposures(design.offset)


def possible_cells(likelihood: Likelihood, schema: Schema) -> dict[str, Possible]:
    """What each column can hold, for those whose bounds would otherwise hide an impossible cell."""
    return {
        name: possible
        for name, possible in _rules(likelihood, schema)
        if isinstance(column := schema[name], Numeric)
        and possible.lowest <= column.lower
        and not (isinstance(column, Date) and possible is _NOT_NEGATIVE)  # a day before 1970 is held as negative
    }
