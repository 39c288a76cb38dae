"""Cohorts and terms that no row within the schema can satisfy, and on which a budget would be wasted.

Each column is tried by itself, with the others anywhere within their bounds. So what is refused is impossible, though
not all that is impossible is refused.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from hushbayes.base.errors import HushbayesError
from hushbayes.models.formula.design import Design
from hushbayes.models.formula.expressions import COMPARISONS, Expression, Levels, binary, columns_of, constant
from hushbayes.models.formula.terms import Categories
from hushbayes.schema.schema import Categorical, Column, Schema

_CLAMPED = "Conditions see values after they are clamped to the schema's bounds."


def _range(expression: Expression, column: str, values: Any) -> tuple[Any, Any]:
    """Bound the expression by interval arithmetic, at each of the column's values."""
    operation = expression.operation
    operands = expression.operands
    if operation in ("column", "by level") and operands[0] == column:
        exact = values if operation == "column" else np.array(operands[1])[values]
        return exact, exact
    if operation in ("all", "any"):
        join = np.minimum if operation == "all" else np.maximum
        lows, highs = zip(*(_range(operand, column, values) for operand in operands), strict=True)
        return reduce(join, lows), reduce(join, highs)
    if operation not in COMPARISONS:
        return expression.lower, expression.upper
    (low, high), (other_low, other_high) = (_range(operand, column, values) for operand in operands)
    if operation in ("==", "!="):
        same = (low == other_high) & (high == other_low)
        meet = (low <= other_high) & (other_low <= high)
        return (same, meet) if operation == "==" else (np.logical_not(meet), np.logical_not(same))
    ends = COMPARISONS[operation](low, other_high), COMPARISONS[operation](high, other_low)
    return np.minimum(*ends), np.maximum(*ends)


def _all_bounds(expression: Expression) -> Iterator[float]:
    yield from (expression.lower, expression.upper)
    for operand in expression.operands:
        if isinstance(operand, Expression):
            yield from _all_bounds(operand)


def _test_points(column: Column, conditions: list[Expression]) -> Any:
    """Choose every level; or each number at which a condition's range can change, with its two neighbours."""
    if isinstance(column, Categorical):
        return np.arange(len(column.levels))
    points = np.unique([end for condition in conditions for end in _all_bounds(condition)])
    return np.r_[points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)].clip(column.lower, column.upper)


def _is_reference(factor: Categories) -> Expression:
    if isinstance(factor, Levels):
        return factor.mapped(place == 0 for place in range(len(factor.levels)))
    return binary("<=" if factor.right else "<", factor.number, constant(factor.points[0]))


def _must_vary(design: Design) -> dict[Expression, tuple[str, str]]:
    """Map conditions to what to say if no row can meet one, and if none can fail it. An empty text allows that."""
    messages = {}
    outcome = _is_reference(design.outcome) if isinstance(design.outcome, Levels) else design.outcome
    if isinstance(design.outcome, Levels) and len(design.outcome.levels) > 2:
        outcome = constant(0.0)  # a count that is held as levels may well lack its first
    if outcome.binary:
        same = "the outcome is the same in every row."
        messages[outcome] = (
            same,
            "" if design.follow_up else same,
        )  # where everyone has the event, its time still varies
    for block in design.blocks:
        same = f"the term {block.term} is the same in every row, so leave it out. {_CLAMPED}"
        for number in filter(lambda number: number.binary, block.numbers):
            if len(block.numbers) + len(block.factors) == 1:
                messages[number] = same, same
            else:  # a factor of 1 leaves the rest of a product to vary
                messages.setdefault(number, (same, ""))
        reduced = (factor for factor, is_reduced in block.factors if is_reduced)
        for factor, name in zip(reduced, block.references, strict=False):
            lacking = (
                f"no row can be at {name}, with which the other levels are compared. Leave that term out, write "
                "it as a condition in I(), or give it another first level."
            )
            messages[_is_reference(factor)] = lacking, f"every row is at {name}, so leave that term out."
    return messages


def check_reach(
    cohort: Expression | None, schema: Schema, design: Design | None = None, unsure: Collection[str] = ()
) -> None:
    """Refuse an empty cohort, or a term that cannot vary in it. Nothing is concluded from the `unsure` columns."""
    conditions: Mapping[Expression, tuple[str, str]] = _must_vary(design) if design else {}
    checkable = [
        candidate
        for candidate in (cohort, *conditions)
        if candidate is not None and set(candidate.columns).isdisjoint(unsure)
    ]
    by_column: dict[str, list[Expression]] = {name: [] for name in columns_of(*checkable)}
    for condition in checkable:
        for name in condition.columns:
            by_column[name].append(condition)
    for name, on_column in by_column.items():
        values = _test_points(schema[name], on_column)
        within = "the schema"
        if on_column[0] is cohort:
            possible = np.broadcast_to(_range(on_column.pop(0), name, values)[1], values.shape)
            values = values[possible > 0]
            within = "the cohort"
        if not len(values):
            remedy = "For any of several levels, use `in`." if isinstance(schema[name], Categorical) else _CLAMPED
            raise HushbayesError(f"The cohort is empty: no value of {name!r} meets its condition. {remedy}")
        for condition in on_column:
            certain, possible = _range(condition, name, values)
            never, always = conditions[condition]
            if not np.any(possible) or (always and np.all(certain)):
                raise HushbayesError(f"Within {within}, {always if np.any(possible) else never}")
