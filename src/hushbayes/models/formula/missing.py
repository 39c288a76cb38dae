"""Which rows a model keeps although a cell is missing, and the uses of `is_missing` and `fill` that cannot be meant."""

from collections.abc import Iterable, Iterator
from typing import Any

from hushbayes.base.errors import HushbayesError
from hushbayes.models.formula.bases import Bands
from hushbayes.models.formula.expressions import Expression, Levels, Read, constant


def _uses(parts: Iterable[Any]) -> Iterator[tuple[str, Read]]:
    for part in parts:
        yield from (part.number if isinstance(part, Bands) else part).uses


def columns_read(parts: Iterable[Any], *ways: Read) -> frozenset[str]:
    """The columns that these expressions, levels or bands read in one of these ways."""
    return frozenset(name for name, way in _uses(parts) if way in ways)


def _conjuncts(condition: Expression) -> Iterator[Expression]:
    if condition.operation == "all":
        for operand in condition.operands:
            yield from _conjuncts(operand)
    else:
        yield condition


def _is_presence(condition: Expression) -> bool:
    """Whether it is `not is_missing(x)`, which leaves out the rows that a bare x would."""
    if condition.operation == "any" and len(condition.operands) == 1:  # as `is_missing(x) == 0` compiles
        condition = condition.operands[0]
    if condition.operation != "==":
        return False
    tested, other = condition.operands
    return bool(tested.operation == "missing" and other == constant(0.0))


def _check_not_doubled(parts: list[Any], tested: frozenset[str]) -> None:
    for part in parts:
        if isinstance(part, Levels) and part.has_level_for_missing and part.column in tested:
            raise HushbayesError(
                f"fill() gives the missing cells of {part.column!r} a level of their own, {part.labels[-1]!r}, which "
                f"is_missing({part.column}) would repeat. Leave that out, or fill with one of the schema's levels."
            )


def kept_missing(parts: Iterable[Any], cohort: Expression | None = None) -> frozenset[str]:
    """The columns whose missing cells leave a row in use, given a formula's `parts` and a cohort."""
    parts = list(parts)
    conditions = list(_conjuncts(cohort)) if cohort else []
    presences = list(filter(_is_presence, conditions))
    others = [condition for condition in conditions if condition not in presences]
    bare = columns_read([*parts, *others], Read.BARE)
    tested = columns_read(parts, Read.TESTED)
    if constant_tests := (tested | columns_read(others, Read.TESTED)) & bare:
        name = min(constant_tests)
        raise HushbayesError(
            f"is_missing({name}) would be 0 on every row, since {name!r} is also used outside fill(), which leaves out "
            f"the rows where it is missing. To keep them, write fill({name}, value) in each such place."
        )
    if excluded := tested & columns_read(presences, Read.TESTED):
        raise HushbayesError(f"Within the cohort, is_missing({min(excluded)}) is 0 on every row, so leave it out.")
    for text in (parts, others):
        if idle := columns_read(text, Read.FILLED) & columns_read(text, Read.BARE):
            name = min(idle)
            raise HushbayesError(
                f"fill() would fill nothing, since {name!r} is also used outside it, which leaves out the rows where "
                f"it is missing. To keep them, write fill({name}, value) in each such place."
            )
    _check_not_doubled(parts, tested)
    return columns_read([*parts, *conditions], Read.TESTED, Read.FILLED) - bare
