"""Choosing which two-level columns a function gets as booleans, and which as integers.

Neither type serves every function: `~` turns the integers 0 and 1 into −1 and −2, a boolean cannot index an
array, and `+` on two booleans is their "or", not their count. So each column gets its usual type if the function can
use that, and otherwise the other.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, islice

import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn

from hushbayes.base.errors import HushbayesError
from hushbayes.models.tracing.flow import follow
from hushbayes.models.tracing.probes import found_columns
from hushbayes.schema.schema import Categorical, Column, Schema, folded

Names = frozenset[str]
Tracer = Callable[[Names], ClosedJaxpr]
"""Traces the function with these columns as booleans. The trace's first inputs are the columns, sorted by name."""

_FALSE_THEN_TRUE = ("false", "true")
_NO_THEN_YES = (_FALSE_THEN_TRUE, ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"), ("0.0", "1.0"))
_MOST_TRIED = 64  # choices of columns, each of which costs one trace


def _words(column: Column) -> tuple[str, ...]:
    return tuple(map(folded, column.labels)) if isinstance(column, Categorical) else ()


def counts_no_then_yes(column: Column) -> bool:
    """Whether the column has two levels, of which position 0 means no and position 1 means yes."""
    return _words(column) in _NO_THEN_YES


def true_or_false(schema: Schema) -> Names:
    """The columns that are usually booleans. A search for the schema writes such levels as text."""
    return frozenset(
        name
        for name, column in schema.columns.items()
        if isinstance(column, Categorical)
        and (
            all(isinstance(level, bool) for level in column.levels)
            or (name in found_columns(schema) and _words(column) == _FALSE_THEN_TRUE)
        )
    )


@dataclass
class IntegerUses:
    """What a function does with the columns that it gets as integers."""

    negated: set[str] = field(default_factory=set)  # by `~`
    as_values: set[str] = field(default_factory=set)  # as a number or a condition, and not only as an index
    ors: int = 0  # how many the whole trace has

    @classmethod
    def of(cls, traced: ClosedJaxpr, schema: Schema) -> "IntegerUses":
        uses = cls()
        inputs: list[Names | None] = [None] * len(traced.jaxpr.invars)
        for position, name in enumerate(sorted(schema.columns)):
            if isinstance(schema[name], Categorical):
                inputs[position] = frozenset([name])
        follow(traced.jaxpr, inputs, uses._note)
        return uses

    def _note(self, equation: JaxprEqn, operands: list[Names | None]) -> Names | None:
        """The columns that an equation's result comes from, for as long as it is an integer."""
        self.ors += equation.primitive.name == "or"
        columns = frozenset(name for names in operands for name in names or ())
        if not columns:
            return None
        is_integer = any(jnp.issubdtype(getattr(out.aval, "dtype", bool), jnp.integer) for out in equation.outvars)
        if equation.primitive.name == "not":
            self.negated |= columns
        if equation.primitive.name in ("convert_element_type", "ne") and not is_integer:
            self.as_values |= columns
        return columns if is_integer else None


def _choices(usual: Names, possible: Names, negated: Names) -> Iterator[Names]:
    """Sets of columns to pass as booleans, the likeliest first."""
    yield from dict.fromkeys((usual, usual | negated, negated, possible))
    for count in range(1, len(possible)):
        for some in map(frozenset, combinations(sorted(possible), count)):
            yield from (negated | some, possible - some)


def choose_booleans(trace: Tracer, schema: Schema, possible: Collection[str]) -> Names:
    """The columns to pass as booleans. Besides the true/false ones, those in `possible` are, if the function needs it.

    A function that fails whatever is chosen gets the usual types, and its caller reports the failure.
    """
    usual = true_or_false(schema)
    candidates = usual | frozenset(possible)

    @cache
    def uses_with(booleans: Names) -> IntegerUses | None:
        """None if the function fails."""
        try:
            return IntegerUses.of(trace(booleans), schema)
        except Exception:  # the user's code may raise anything
            return None

    def negated_with(booleans: Names) -> Names:
        uses = uses_with(booleans)
        return frozenset(uses.negated if uses else ())

    def works(booleans: Names) -> bool:
        uses = uses_with(booleans)
        if uses is None or uses.negated:
            return False
        # A sum of booleans is traced as an "or", which is not there when they are integers.
        as_integers = uses_with(frozenset()) if uses.ors else None
        return as_integers is None or uses.ors <= as_integers.ors

    if not any(isinstance(column, Categorical) for column in schema.columns.values()) or works(usual):
        return usual
    negated = negated_with(frozenset()) & candidates
    choices = list(islice(_choices(usual, candidates, negated), _MOST_TRIED))
    chosen = next(filter(works, choices), None)
    if chosen is None:
        if still_negated := min(filter(None, map(negated_with, choices)), key=len, default=None):
            name = min(still_negated)
            raise HushbayesError(
                f"~ is applied to the column {name!r}, which arrives as integers, so it would turn 0 and 1 into -1 "
                f"and -2. Write a comparison in its place, such as {name} == 0."
            )
        return usual
    for name in sorted(chosen ^ usual):
        if works(chosen ^ {name}):
            chosen ^= {name}
    return chosen


def fewest_booleans(works: Callable[[Names], bool], possible: Names) -> Names:
    """A set of columns that works as booleans, of which none can be spared. It is empty if none is found."""
    none: Names = frozenset()
    chosen = next(filter(works, islice(_choices(none, possible, none), _MOST_TRIED)), none)
    for name in sorted(chosen):
        if works(chosen - {name}):
            chosen -= {name}
    return chosen
