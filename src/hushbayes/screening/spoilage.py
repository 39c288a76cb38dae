"""Stops for a table that cannot answer, on which a budget would be wasted.

Each is at a share of the rows and at several cells, where one row seldom tips it.
"""

from collections.abc import Collection

from hushbayes.base.errors import HushbayesError
from hushbayes.data.faults import Fault
from hushbayes.data.tally import Tally
from hushbayes.schema.schema import OTHER, Categorical, Column, Schema

_FEWEST_CELLS = 5
_MOST_SHARES = {Fault.UNREADABLE: 0.02, Fault.FAR: 0.005, Fault.CLAMPED: 0.2}
# A table is as good as empty below both.
FEWEST_ROWS = 10
_LEAST_SHARE = 0.01


def _spoiled(name: str, column: Column, fault: Fault) -> HushbayesError:
    if fault is not Fault.UNREADABLE:
        cause = f"lie {'far ' * (fault is Fault.FAR)}outside its bounds, and clamping them would bend the results"
        remedy = "List codes for a missing value, as in missing = [999], or widen the bounds. If clamping is meant, add"
        remedy += " clamp = true to its entry."
    elif isinstance(column, Categorical):
        cause = "match none of its levels, and their rows would be left out"
        remedy = f'Add them to its levels or groups, pool them in the level "{OTHER}", or list them under missing.'
    else:
        cause = "cannot be read, and their rows would be left out"
        remedy = 'Mend them, or list them in its entry, as in missing = ["<25"].'
    return HushbayesError(
        f"At least {100 * _MOST_SHARES[fault]:g}% of the cells of {name!r} {cause}. {remedy} `hushbayes inspect` shows "
        "them, for free."
    )


def stop_if_spoiled(tally: Tally, schema: Schema, censored: Collection[str] = ()) -> None:
    """Refuse a column of which a material share is unreadable or out of bounds. The `censored` may be out of bounds."""
    searched = {name for each in schema.found for name in each.columns}  # what a search cannot see is lost by design
    for name, column in schema.columns.items():
        meant = name in censored or getattr(column, "clamp", False)
        for fault, share in _MOST_SHARES.items():
            excused = name in searched or (meant and fault is not Fault.UNREADABLE)
            if not excused and tally.cells[name, fault] >= max(_FEWEST_CELLS, share * tally.rows):
                raise _spoiled(name, column, fault)


def stop_if_empty(tally: Tally, counted: float, *, cohort: bool) -> None:
    """Refuse a table in which next to no rows count. `counted` are those that are usable and in any cohort."""

    def is_empty(rows: float) -> bool:
        return rows < FEWEST_ROWS and rows <= _LEAST_SHARE * tally.rows

    if is_empty(counted) and cohort and not is_empty(tally.usable):
        raise HushbayesError("The cohort is empty, or nearly so. Check its condition against how the cells are coded.")
    if is_empty(counted):
        raise HushbayesError(
            "Next to no row has a usable cell in every column in use. Leave out a column that is mostly missing; "
            "`hushbayes inspect` shows which, for free."
        )
