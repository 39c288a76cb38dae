"""Expressions over one row, with the range that each can take inside the schema."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from lark import Tree

from hushbayes.base.arrays import Row
from hushbayes.base.errors import BoundsError, HushbayesError, suggest
from hushbayes.models.formula.centring import CENTRING, Moments, guessed_moments
from hushbayes.models.formula.syntax import Source, parse
from hushbayes.schema.schema import LARGEST_BOUND, Date, Level, Numeric, Schema, days, folded

FUNCTIONS = ("log", "log1p", "sqrt", "exp", "abs")
_DAYS_IN = {"days": 1.0, "years": 365.25}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **COMPARISONS,
    **{name: getattr(jnp, name) for name in FUNCTIONS},
    "sum": lambda *parts: sum(parts),
    "all": lambda *parts: reduce(jnp.minimum, parts),
    "any": lambda *parts: reduce(jnp.maximum, parts),
}
_PLACES = {
    "cut ns": "must be a term, outside any other function",
    "Surv cbind trials": "must stand to the left of ~, outside any other function",
    "strata cluster frailty tt": "is not supported. Write the column as a term, or as a group: (1 | hospital)",
    "factor as.factor relevel": "is written C(x), and the schema's first level is the reference",
}
_WAYS_ROUND = {
    "standardize standardise zscore normalize mean median sd std var sum min max quantile": (
        "Use center(x) or scale(x), whose moments are noisy; or public constants, as in I((age - 50) / 10)."
    ),
    "poly": "Write the powers out, as in x + I(x ** 2).",
    "bs cr cc cs te s rcs": "Use a spline with public knots, as in ns(age, knots=[50, 65, 80]).",
    "qcut ntile": "Use bands at public points, as in cut(age, [50, 65, 80]).",
    "rank cumsum diff lag lead shift rolling count nunique": "Use only values of the row itself.",
}


def columns_of(*parts: Any) -> tuple[str, ...]:
    """The table's columns that any of `parts` reads."""
    return tuple(dict.fromkeys(name for part in parts for name in part.columns))


@dataclass(frozen=True)
class Expression:
    """A tree of operations, with the least and the greatest value that it can take."""

    operation: str | Callable[..., Any]  # a function must be hashable by value
    operands: tuple[Any, ...]
    lower: float
    upper: float
    binary: bool = False  # it is 0 or 1

    def __call__(self, row: Row) -> Any:
        if self.operation == "constant":
            return self.lower
        if self.operation == "column":
            return row[self.operands[0]]
        if self.operation == "by level":
            return jnp.asarray(self.operands[1], float)[row[self.operands[0]]]
        return jnp.asarray(self.function(*(operand(row) for operand in self.operands)), float)

    @property
    def function(self) -> Callable[..., Any]:
        """What it does to its operands, unless it is a constant or reads a column itself."""
        return _OPERATIONS[self.operation] if isinstance(self.operation, str) else self.operation

    @property
    def columns(self) -> tuple[str, ...]:
        if self.operation in ("column", "by level"):
            return self.operands[:1]
        return columns_of(*self.operands)


@dataclass(frozen=True)
class Levels:
    """A categorical column."""

    column: str
    levels: tuple[Level, ...]
    labels: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def position(self, row: Row) -> Any:
        return row[self.column]

    def mapped(self, values: Any) -> Expression:
        """The expression that has one of `values` for each level."""
        values = tuple(map(float, values))
        return Expression("by level", (self.column, values), min(values), max(values), set(values) <= {0, 1})


Value = Expression | Levels | str


def constant(value: float) -> Expression:
    return Expression("constant", (), value, value)


def total(parts: list[Expression]) -> Expression:
    return Expression("sum", tuple(parts), sum(part.lower for part in parts), sum(part.upper for part in parts))


def binary(operation: str, *operands: Expression) -> Expression:
    return Expression(operation, operands, 0.0, 1.0, binary=True)


class Compiler:
    """Checks parsed expressions against the schema."""

    def __init__(self, source: Source, schema: Schema, moments: Moments | None = None) -> None:
        self.source = source
        self.schema = schema
        self._moments = moments or {}
        self.centred: dict[str, Expression] = {}

    def unsuited(self, node: Tree, message: str, need: str, *parts: Expression) -> BoundsError:
        """An error that other bounds for the columns of `parts` would mend."""
        columns = dict.fromkeys(name for part in parts for name in part.columns)
        return BoundsError(str(self.source.error(node, message)), f"{self.source.of(node)!r} {need}", columns)

    def value(self, node: Any) -> Value:
        value: Value = getattr(self, f"_{node.data}")(node, *node.children)
        if isinstance(value, Expression) and not -LARGEST_BOUND <= value.lower <= value.upper <= LARGEST_BOUND:
            message = f"this can pass {LARGEST_BOUND:g} inside the schema's bounds. Rescale it."
            raise self.unsuited(node, message, f"must stay below {LARGEST_BOUND:g}", value)
        return value

    def number(self, node: Tree) -> Expression:
        value = self.value(node)
        if isinstance(value, str):
            raise self.source.error(node, "a number is needed here, not text. Column names go in back quotes.")
        if isinstance(value, Expression):
            return value
        if any(isinstance(level, str) for level in value.levels):
            example = f"{value.column} == {value.levels[1]!r}"
            raise self.source.error(node, f"{value.column!r} has levels, not numbers. Compare it, as in {example}.")
        return value.mapped(value.levels)

    def truth(self, node: Tree) -> Expression:
        expression = self.number(node)
        if not expression.binary:
            raise self.source.error(node, "this is a number, but a condition is needed, such as age >= 65.")
        return expression

    def is_date(self, node: Any) -> bool:
        return node.data == "name" and isinstance(self.schema.columns.get(node.children[0].strip("`")), Date)

    def date(self, node: Any) -> Expression:
        """A date column, or a date in quotes, as days since 1970."""
        if self.is_date(node):
            name = node.children[0].strip("`")
            column: Any = self.schema[name]
            return Expression("column", (name,), column.lower, column.upper)
        if isinstance(value := self.value(node), str):
            with suppress(HushbayesError):
                return constant(days(value))
        raise self.source.error(node, "a date is needed here: a column whose bounds are dates, or as in '2020-01-31'.")

    def later_dates(self, span: Expression) -> list[Expression]:
        """The date columns at which a span of time ends."""
        columns: Any = self.schema.only(span.columns).columns
        early = {
            name: np.float64(column.lower) if isinstance(column, Numeric) else 0 for name, column in columns.items()
        }
        return [
            Expression("column", (name,), column.lower, column.upper)
            for name, column in columns.items()
            if isinstance(column, Date) and span(early | {name: np.float64(column.upper)}) > span(early)
        ]

    def _between(self, node: Tree, start: Tree, end: Tree, unit: str) -> Expression:
        difference = self._arithmetic(node, "-", self.date(end), self.date(start))
        if difference.upper <= 0:
            raise self.source.error(node, f"this is never above 0. Write {unit}(earlier, later).")
        return self._arithmetic(node, "/", difference, constant(_DAYS_IN[unit]))

    def _name(self, node: Tree, token: str) -> Value:
        name = token.strip("`")
        if name not in self.schema.columns and token in ("True", "TRUE", "true", "False", "FALSE", "false"):
            return constant(float(token.lower() == "true"))
        try:
            column = self.schema[name]
        except HushbayesError as error:
            raise self.source.error(node, f"t{str(error)[1:]}") from None
        if isinstance(column, Date):
            uses = f"years('2000-01-01', {token}), compare it with a date in quotes, or cut it at dates"
            raise self.source.error(node, f"a date is not a number. Measure it from another, as in {uses}.")
        if isinstance(column, Numeric):
            return Expression("column", (name,), column.lower, column.upper)
        return Levels(name, column.levels, column.labels)

    def _number(self, node: Tree, token: str) -> Value:
        return constant(float(token))

    def _text(self, node: Tree, token: str) -> Value:
        return token[1:-1]

    def _list(self, node: Tree, *items: Tree) -> Value:
        raise self.source.error(node, "a list cannot stand here.")

    def _keyword(self, node: Tree, *parts: Any) -> Value:
        raise self.source.error(node, "this function takes no named arguments. Compare with ==.")

    def _call(self, node: Tree, token: str, *arguments: Tree) -> Value:
        name = token.removeprefix("np.")
        for names, way_round in _WAYS_ROUND.items():
            if name.rpartition(".")[2] in names.split():
                reason = "would mix rows: one person could then move every row, which no clipping can bound"
                raise self.source.error(node, f"{token}() {reason}. {way_round}")
        if name == "offset":
            raise self.source.error(node, "offset(...) must be a term of its own, added with +.")
        for names, place in _PLACES.items():
            if name in names.split():
                raise self.source.error(node, f"{name}(...) {place}.")
        if name in _DAYS_IN:
            ends = self.source.arguments(node, ("start", "end"), (), f"Write {name}(earlier, later).")
            return self._between(node, ends["start"], ends["end"], name)
        if name not in (known := (*FUNCTIONS, *CENTRING, "I", "C")):
            nearest = suggest(name, (*known, *_DAYS_IN, "cut", "ns", "Surv"))
            raise self.source.error(node, f"{token}() is not a function of formulas.{nearest}")
        if len(arguments) != 1:
            raise self.source.error(node, f"{name}() takes one argument. The schema's first level is the reference.")
        if name == "C":
            if isinstance(value := self.value(arguments[0]), Levels):
                return value
            raise self.source.error(node, "C() needs a column whose levels the schema lists. List them, or use cut().")
        inner = self.number(arguments[0])
        if name in CENTRING:
            return self._centred(node, name, inner, " ".join(self.source.of(arguments[0]).split()))
        return inner if name == "I" else self._function(node, name, inner)

    def _centred(self, node: Tree, name: str, inner: Expression, written: str) -> Expression:
        if self.source.what != "formula":
            raise self.source.error(node, f"{name}() is for formulas. Compare the column with a public number.")
        if inner.lower == inner.upper:
            raise self.source.error(node, "this is the same on every row.")
        # Two spellings of one number share their moments.
        written = next((text for text, number in self.centred.items() if number == inner), written)
        self.centred[written] = inner
        mean, sd = self._moments.get(written) or guessed_moments(inner.lower, inner.upper)
        centred = total([inner, constant(-mean)])
        return self._arithmetic(node, "/", centred, constant(sd)) if name == "scale" else centred

    def _function(self, node: Tree, name: str, inner: Expression) -> Expression:
        edge = {"log": 0, "log1p": -1, "sqrt": math.nextafter(0, -1)}.get(name, -math.inf)
        if inner.lower <= edge:
            remedy = "Use log1p, or raise" if name == "log" and inner.lower == 0 else "Raise"
            cause = f"{name} is not defined at {inner.lower:g}, which the schema's bounds allow here"
            raise self.unsuited(node, f"{cause}. {remedy} the lower bound.", "must be defined for every row", inner)
        with np.errstate(over="ignore"):
            ends = getattr(np, name)([inner.lower, inner.upper]).tolist()
        lowest = 0.0 if name == "abs" and inner.lower < 0 < inner.upper else min(ends)
        return Expression(name, (inner,), lowest, max(ends))

    def _arithmetic(self, node: Tree, sign: str, left: Expression, right: Expression) -> Expression:
        spans_zero = left.lower <= 0 <= left.upper
        if (sign == "/" and right.lower <= 0 <= right.upper) or (sign == "**" and spans_zero and right.lower < 0):
            message = "this can divide by 0 inside the schema's bounds. Narrow them."
            raise self.unsuited(node, message, "must never divide by 0", right if sign == "/" else left)
        if sign == "**" and left.lower < 0 and not (right.lower == right.upper and right.lower.is_integer()):
            raise self.source.error(node, "the base can be negative, so the power must be a whole number.")
        lefts = [left.lower, left.upper, *([0.0] if sign == "**" and spans_zero else [])]
        with np.errstate(over="ignore"):
            corners = _ARITHMETIC[sign](np.array(lefts)[:, None], np.array([right.lower, right.upper]))
        if left.operation == right.operation == "constant":
            return constant(float(corners[0, 0]))
        both = sign == "*" and left.binary and right.binary
        return Expression(sign, (left, right), float(corners.min()), float(corners.max()), both)

    def _signed_by(self, node: Tree, sign: str, operand: Tree) -> Expression:
        inner = self.number(operand)
        return inner if sign == "+" else self._arithmetic(node, "-", constant(0.0), inner)

    def _sum(self, node: Tree, first: Tree, *rest: Any) -> Value:
        if len(rest) == 2 and rest[0] == "-" and (self.is_date(first) or self.is_date(rest[1])):
            return self._between(node, rest[1], first, "days")
        parts = [self._signed_by(node, sign, operand) for sign, operand in zip(rest[::2], rest[1::2], strict=True)]
        return total([self.number(first), *parts])

    def _product(self, node: Tree, first: Tree, *rest: Any) -> Value:
        if len(rest) > 100:
            raise self.source.error(node, "a product may have at most 50 factors.")
        result = self.number(first)
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            result = self._arithmetic(node, str(sign), result, self.number(operand))
        return result

    def _power(self, node: Tree, base: Tree, exponent: Tree) -> Value:
        return self._arithmetic(node, "**", self.number(base), self.number(exponent))

    def _position(self, column: Levels, node: Tree) -> int:
        """Where the level that `node` names stands in the schema."""
        text = self.source.of(node)
        if node.data == "name" and text in column.levels:
            raise self.source.error(node, f"put a level in quotes: {text!r}.")
        value = self.value(node)
        if isinstance(value, str):
            for spell in (str, folded):
                if spell(value) in (labels := list(map(spell, column.labels))):
                    return labels.index(spell(value))
        elif isinstance(value, Expression) and value.operation == "constant":
            for position, level in enumerate(column.levels):
                if level in (value.lower, f"{value.lower:g}"):
                    return position
        nearest = suggest(text.strip("'\""), column.labels)
        raise self.source.error(node, f"this is not a level of {column.column!r}.{nearest}")

    def _member(self, node: Tree, subject: Tree, choices: Tree) -> Expression:
        return self._among(subject, choices.children)

    def _no_member(self, node: Tree, subject: Tree, choices: Tree) -> Expression:
        return binary("==", self._among(subject, choices.children), constant(0.0))

    def _among(self, subject: Tree, choices: list[Any]) -> Expression:
        value = self.value(subject)
        if not isinstance(value, Levels):
            number = value if isinstance(value, Expression) else self.number(subject)
            if len(choices) > 1 and number.operation != "column":
                raise self.source.error(subject, "only a column can stand before `in`.")
            return binary("any", *(binary("==", number, self.number(choice)) for choice in choices))
        wanted = {self._position(value, choice) for choice in choices}
        return value.mapped(position in wanted for position in range(len(value.levels)))

    def _compare(self, left: Tree, sign: str, right: Tree) -> Expression:
        if self.is_date(left) or self.is_date(right):
            return binary(sign, self.date(left), self.date(right))
        if sign not in ("==", "!="):
            return binary(sign, self.number(left), self.number(right))
        equal = self._among(right, [left]) if left.data in ("text", "number") else self._among(left, [right])
        return equal if sign == "==" else binary("==", equal, constant(0.0))

    def _comparison(self, node: Tree, *parts: Any) -> Value:
        if len(parts) > 3 and any(part.data != "name" for part in parts[2:-1:2]):
            raise self.source.error(node, "only a column can stand between two comparisons. Join them with `and`.")
        pairs = zip(pairwise(parts[::2]), parts[1::2], strict=True)
        return binary("all", *(self._compare(left, str(sign), right) for (left, right), sign in pairs))

    def _negation_of(self, node: Tree, operand: Tree) -> Value:
        return binary("==", self.truth(operand), constant(0.0))

    def _both(self, node: Tree, *operands: Tree) -> Value:
        return binary("all", *map(self.truth, operands))

    def _either(self, node: Tree, *operands: Tree) -> Value:
        return binary("any", *map(self.truth, operands))


def condition(text: str, schema: Schema) -> Expression:
    """Compile a condition on one row, such as `age >= 65 and region in ["north"]`. It sees clamped values."""
    source = Source(text, "condition")
    (node,) = parse(source).children
    expression = Compiler(source, schema).truth(node)
    if not expression.columns:
        raise source.error(node, "this names no column.")
    return expression
