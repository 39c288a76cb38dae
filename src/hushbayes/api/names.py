"""The names of columns, and cohorts, as every function and command takes them."""

import re
from collections.abc import Iterable, Sequence

from hushbayes.base.errors import HushbayesError
from hushbayes.schema.schema import folded


def column_list(columns: str | Sequence[str]) -> Sequence[str]:
    """A list of names, or a text that joins them by commas. There, one that holds a comma goes in back quotes."""
    if type(columns).__name__ == "Series":  # its cells would be taken for names, and quoted as unknown
        raise HushbayesError("columns is a list of names, but it is a whole Series. Give the column's name.")
    if not isinstance(columns, str):
        return columns
    return [re.sub("`([^`]*)`", r"\1", name.strip()) for name in re.findall("((?:`[^`]*`|[^,])*),", f"{columns},")]


def check_unit_unused(unit: str | None, used: Iterable[str]) -> None:
    if unit is not None and folded(unit) in map(folded, used):
        raise HushbayesError(
            f"{unit!r} names each person, so its values cannot be released. Leave it out, except as the unit."
        )


def check_where(where: object) -> None:
    if not isinstance(where, str | None):
        raise HushbayesError(f"where is a condition in a text, such as 'age >= 65', not a {type(where).__name__}.")
