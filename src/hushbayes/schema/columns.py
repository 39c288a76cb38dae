"""What a schema says of one column: numbers, dates or levels. Columns are hashable."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import islice
from numbers import Real
from typing import Any

from hushbayes.base.errors import HushbayesError, quoted, suggest

MAX_LEVELS = 10_000
MAX_CODES = 200_000  # in one column's groups, or among its missing codes
LARGEST_BOUND = 1e100

MISSING = "(missing)"  # as a level, it takes the blank cells and the missing codes
OTHER = "(other)"  # as a level, it takes the cells that are not missing and that no other level takes

SERIAL = "excel"  # as a date's format, the number of days since 1899-12-30

# Full-width letters and digits. NFKC would fold them too, but would also read 10² as 102.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))  # the padding of fixed-width exports, and pasted text
_PLAIN = _NARROW | _INVISIBLE
_EPOCH = date(1970, 1, 1)
_FORMS = "write { bounds = [lowest, highest] } or { levels = [...] }."

Level = str | int | float | bool


def folded(text: str) -> str:
    """The form in which names and levels are compared: letter case, width and spacing do not count."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN).split()).lower()


def days(day: date | str) -> float:
    """A date, or its ISO text, as it is held in a row: days since 1970."""
    with suppress(ValueError):
        return float((date.fromisoformat(day) if isinstance(day, str) else day).toordinal() - _EPOCH.toordinal())
    raise HushbayesError(f"{day!r} is not a date. Write it as 2020-12-31.")


def date_of(number: float) -> date:
    return _EPOCH + timedelta(math.floor(number))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) <= LARGEST_BOUND  # type: ignore[operator]


def _is_date(value: object) -> bool:
    return isinstance(value, date) or (isinstance(value, str) and bool(re.fullmatch(r"\d{4}-\d\d-\d\d", value)))


def _listed(values: Any, what: str, most: int) -> tuple[Any, ...]:
    """Plain values, and one more than `most` at most, so that a huge list is refused quickly."""
    if isinstance(values, str | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise HushbayesError(f"{what} must be a list, in square brackets.")
    return tuple(value.item() if hasattr(value, "item") else value for value in islice(values, most + 1))


def _cells(values: Any, what: str, most: int = MAX_CODES) -> tuple[Level, ...]:
    """A list of cells, or one cell by itself."""
    cells = _listed([values] if isinstance(values, str | Real | date) else values, what, most)
    if len(cells) > most:
        raise HushbayesError(f"{what} lists more than {most:,} values.")
    cells = tuple(date_of(days(cell)).isoformat() if isinstance(cell, date) else cell for cell in cells)
    for cell in cells:
        if not (isinstance(cell, bool) or _is_number(cell) or (isinstance(cell, str) and cell.strip())):
            raise HushbayesError(f"a level is a text, a finite number, true or false, but {what} has {cell!r}.")
    return cells


def _has_repeats(cells: Iterable[Level]) -> bool:
    cells = list(cells)
    numbers = [cell for cell in cells if not isinstance(cell, str)]
    return len({str(cell).strip() for cell in cells}) < len(cells) or len(set(numbers)) < len(numbers)


def _check_shared(column: "Column") -> None:
    object.__setattr__(column, "missing", _cells(column.missing, "missing"))
    if not isinstance(column.label, str | None):
        raise HushbayesError(f"label is the text that stands for the column, but it is {quoted(column.label)}.")


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


@dataclass(frozen=True)
class Numeric:
    """A number. Values outside the bounds are clamped to them, but a `missing` code is no value.

    `clamp` says that this is meant, so that a run does not stop where many values lie outside.
    """

    lower: float
    upper: float
    missing: tuple[Level, ...] = ()
    label: str | None = None
    clamp: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.clamp, bool):
            raise HushbayesError(f"clamp is true or false, but it is {quoted(self.clamp)}.")
        if not (_is_number(self.lower) and _is_number(self.upper)):
            raise HushbayesError(
                f"bounds must be two finite numbers or two dates, but they are [{self.lower!r}, {self.upper!r}]."
            )
        if self.lower >= self.upper:
            fault = "are reversed" if self.lower > self.upper else "leave no room"
            raise HushbayesError(f"the bounds [{', '.join(map(str, self.bounds))}] {fault}: write [lowest, highest].")
        object.__setattr__(self, "lower", float(self.lower))
        object.__setattr__(self, "upper", float(self.upper))
        _check_shared(self)

    @property
    def bounds(self) -> list[Any]:
        """As they are written in a schema."""
        return [self.lower, self.upper]

    def to_dict(self) -> dict[str, Any]:
        return {"bounds": self.bounds, **_given(missing=list(self.missing), label=self.label, clamp=self.clamp)}


@dataclass(frozen=True)
class Date(Numeric):
    """A day, held as days since 1970. `format` says how text that is not ISO is written, in `strptime`'s codes."""

    format: str | None = None

    def __post_init__(self) -> None:
        for name, rounded in (("lower", math.floor), ("upper", math.ceil)):
            bound = days(given) if _is_date(given := getattr(self, name)) else given
            if not (_is_number(bound) and days(date.min) <= bound <= days(date.max)):
                raise HushbayesError(f"a date's bounds are written as 2020-12-31, but one is {given!r}.")
            object.__setattr__(self, name, rounded(bound))
        super().__post_init__()
        if self.format in (None, SERIAL):
            return
        form = re.sub("[ T:]*%[HIT].*", "", str(self.format)).strip()  # without the time of day
        object.__setattr__(self, "format", form)
        parts = sorted(re.sub("[bB]", "m", code).lower() for code in re.findall("%(.?)", form))
        if parts not in (["d", "m", "y"], ["m", "y"], ["y"]) or re.search("%[DM]", form):
            raise HushbayesError(
                'format takes %d, %m (or %b or %B) and %Y (or %y), once each, as in "%d/%m/%Y"; or it is "excel".'
            )
        if "%y" in form and date_of(self.upper).year - date_of(self.lower).year > 98:
            raise HushbayesError("two-digit years take their century from the bounds, which must span under 99 years.")

    @property
    def bounds(self) -> list[Any]:
        return [date_of(self.lower).isoformat(), date_of(self.upper).isoformat()]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | _given(format=self.format)


@dataclass(frozen=True)
class Categorical:
    """One of a list of levels. The first is the reference; a Bernoulli outcome models the second.

    `groups` pairs a level's text with the cells that stand for it, where they are not the level itself.
    """

    levels: tuple[Level, ...]
    groups: tuple[tuple[str, tuple[Level, ...]], ...] = ()
    missing: tuple[Level, ...] = ()
    label: str | None = None

    def __post_init__(self) -> None:
        levels = _listed(self.levels, "levels", MAX_LEVELS)
        if not 2 <= len(levels) <= MAX_LEVELS:
            count = len(levels) if len(levels) < 2 else "more"
            raise HushbayesError(f"a column takes 2 to {MAX_LEVELS:,} levels, but this one has {count}.")
        object.__setattr__(self, "levels", _cells(levels, "levels"))
        if _has_repeats(self.levels):
            raise HushbayesError("a level is listed twice.")
        _check_shared(self)
        groups = {}
        known = set(self.labels)
        room = MAX_CODES
        for name, cells in dict(self.groups).items():
            if str(name) not in known:
                raise HushbayesError(f"the group {name!r} is not among the levels.{suggest(str(name), self.labels)}")
            groups[str(name)] = _cells(cells, f"the group {name!r}")
            if not groups[str(name)] and name not in (MISSING, OTHER):
                raise HushbayesError(f"the group {name!r} is empty.")
            if (room := room - len(groups[str(name)])) < 0:
                raise HushbayesError(f"its groups list more than {MAX_CODES:,} values.")
        object.__setattr__(self, "groups", tuple((name, groups[name]) for name in self.labels if groups.get(name)))
        if _has_repeats([*(cell for cells in self.cells for cell in cells), *self.missing]):
            raise HushbayesError("a value is listed twice, among the levels, their groups and the missing codes.")

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.levels))

    @property
    def cells(self) -> tuple[tuple[Level, ...], ...]:
        """For each level, how a table writes it."""
        groups = dict(self.groups)
        return tuple(groups.get(str(level), (level,)) for level in self.levels)

    def to_dict(self) -> dict[str, Any]:
        groups = {name: list(cells) for name, cells in self.groups}
        return {"levels": list(self.levels), **_given(groups=groups, missing=list(self.missing), label=self.label)}


Column = Numeric | Categorical


def _categorical(levels: Any, groups: Any = None, **shared: Any) -> Categorical:
    if isinstance(levels, Mapping) and groups is None:
        levels, groups = list(levels), levels
    if not isinstance(groups, Mapping | None):
        raise HushbayesError('groups is a table from levels to their cells, such as { other = ["a", "b"] }.')
    return Categorical(levels, tuple((groups or {}).items()), **shared)


def column_of(entry: object) -> Column:
    """A column from its entry in a schema."""
    if isinstance(entry, Numeric | Categorical):
        return entry
    if not isinstance(entry, Mapping):
        raise HushbayesError(_FORMS)
    settings = ["bounds", "levels", "groups", "missing", "label", "format", "clamp"]
    for key in entry:
        if key == "labels":
            raise HushbayesError("'labels' is not a setting. Name the codes thus: levels = { male = 1, female = 2 }.")
        if key not in settings:
            raise HushbayesError(f"{key!r} is not a setting.{suggest(str(key), settings)}")
    if ("bounds" in entry) == ("levels" in entry):
        raise HushbayesError(f"it needs exactly one of bounds and levels: {_FORMS}")
    rest = dict(entry)
    bounds = _listed(rest.pop("bounds", ()), "bounds", 2)
    dated = len(bounds) == 2 and all(map(_is_date, bounds))
    if "format" in rest and not dated:
        raise HushbayesError("format is for a column whose bounds are dates, such as [2000-01-01, 2020-12-31].")
    if "levels" in rest and "clamp" in rest:
        raise HushbayesError('clamp is for a column with bounds. To keep cells of no level, add the level "(other)".')
    if "levels" in rest:
        return _categorical(**rest)
    if "groups" in rest:
        raise HushbayesError("groups is for a column with levels. For bands of a number, use cut() in the formula.")
    if len(bounds) != 2:
        raise HushbayesError("bounds takes two numbers: [lowest, highest].")
    return (Date if dated else Numeric)(*bounds, **rest)
