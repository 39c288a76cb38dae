"""Finding people who stand in a table more than once, for whom a guarantee about single rows would be false."""

import re
from collections.abc import Collection, Iterable, Sequence
from enum import Enum

import numpy as np
import polars as pl
from scipy.special import bdtrc

from hushbayes.base.errors import HushbayesError
from hushbayes.data.source import Columns
from hushbayes.data.table import Raw
from hushbayes.data.units import unit_keys
from hushbayes.schema.schema import Categorical, Schema, folded

_PERSON = (
    "(?:patient|person|subject|subj|participant|respondent|individual|indiv|user|customer|client|member|employee|worker"
    "|student|pupil|child|mother|woman|donor|beneficiary|enrollee|voter|claimant|applicant|driver)"
)
_SHORT = "(?:pat|pt|pers|resp|cust|emp|bene)"
_RECORD = "(?:nhs|chart|medicalrecord|socialsecurity|nationalinsurance|passport)"
_ID = "(?:ids?|identifier|key|hash|uuid|guid)"
_NUMBER = "(?:no|nr|num|number|code|ref)"
_FEWEST_IDENTIFIERS = 10  # a column with fewer values holds levels, unless its name says otherwise
_MOST_ROWS_EACH = 50  # on average; an identifier of unknown kind with more is a place's
_SNIFFED = 1_000  # cells that show whether a column holds fractions
_MOST_KEPT = 2**22  # hashes; past it, a sample of them stands for the table

_RUN = 32  # rows in the same order, which show an overlap where single rows are alike by chance
# Runs overlap each other, so their count varies more than it seems.
_ROWS_UNLIKELY = 1e-3
_RUNS_UNLIKELY = 1e-9
_SIZE_AGREES = 0.8  # the share of rows whose cell is their group's size

_ONE_ROW_EACH = "add --one-row-each (in Python, one_row_each=True)"


class _Kind(Enum):
    """How surely a column names people, from the surest down. The value matches its name's letters."""

    PERSON = (
        rf".*(?:{_PERSON}|{_SHORT})(?:study|record)?{_ID}|{_ID}(?:of)?{_PERSON}|.*{_RECORD}(?:{_ID}|{_NUMBER})"
        rf"|(?:mrn|ssn|nino|seqn|usubjid|pidp){_ID}?|username|{_PERSON}?email(?:address)?"
    )
    LIKELY = (
        rf"{_PERSON}|.*(?:{_PERSON}|{_SHORT})(?:study|record)?{_NUMBER}|(?:account|device)(?:{_ID}|{_NUMBER})"
        rf"|id{_NUMBER}?|nr|identifier|uuid|guid|[pue]id|hospitalnumber|login"
    )
    UNKNOWN = rf"(?:household|hh|family|fam|home|couple)(?:{_ID}|{_NUMBER})?|(?:case|study|record){_ID}"
    NAME = rf"(?:full|{_PERSON})?name|(?:tele)?phone{_NUMBER}?"  # two people may share one


def _kind(name: str) -> _Kind | None:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    marked = {*words[:1], *words[-1:]} & {"id", "identifier", "uuid", "guid"}
    return next((kind for kind in _Kind if re.fullmatch(kind.value, "".join(words))), _Kind.UNKNOWN if marked else None)


def suspects(names: Sequence[str], unit: str | None) -> list[str]:
    """The identifiers that must not repeat. A unit is trusted, unless another column names people more surely."""
    if unit is None:
        return list(names)
    return [name for name in names if _kind(name) is _Kind.PERSON is not _kind(unit)]


def identifiers(names: Iterable[str], declared: Schema) -> list[str]:
    """The columns whose names suggest identifiers. One in the schema is a measure or a group, if it can be."""
    entries = {folded(name): column for name, column in declared.columns.items()}

    def counts(name: str) -> bool:
        kind = _kind(name)
        entry = entries.get(folded(name))
        return (
            kind is _Kind.PERSON
            or (entry is None and bool(kind))
            or (kind is _Kind.LIKELY and isinstance(entry, Categorical))
        )

    return list(filter(counts, names))


class _Sample:
    """The rows whose column `hash` lies below a limit, which falls as they grow. Equal hashes stay or go together."""

    def __init__(self) -> None:
        self._limit = 2**64 - 1
        self._parts = list[pl.DataFrame]()

    def _kept(self, part: pl.DataFrame) -> pl.DataFrame:
        return part.filter(pl.col("hash") <= pl.lit(self._limit, pl.UInt64))

    def add(self, part: pl.DataFrame) -> None:
        self._parts.append(self._kept(part))
        if sum(map(len, self._parts)) > _MOST_KEPT:
            self._limit //= 2
            self._parts = list(map(self._kept, self._parts))

    def frame(self) -> pl.DataFrame:
        return pl.concat(self._parts) if self._parts else pl.DataFrame(schema={"hash": pl.UInt64})


def _hashed_keys(cells: pl.Series) -> pl.Series:
    keys = unit_keys(cells)[0].cast(pl.String)
    return keys.hash().set(keys.is_null(), None)


def _people(raw: Raw, unit: str | None, start: int) -> pl.Series:
    """Who the guarantee takes each row to be. `start` is the place of the first."""
    rows = pl.int_range(start, start + raw.rows, eager=True)
    return (rows if unit is None else _hashed_keys(raw.columns[unit])).alias("person")


def _is_measure(cells: pl.Series) -> bool:
    numbers = cells.head(_SNIFFED).cast(pl.String).cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    return bool(2 * (numbers % 1 != 0).sum() > max(len(numbers), 1))


def _names_people(name: str, people: int, values: int, unique: Collection[_Kind | None]) -> bool:
    """Beside a `unique` column that is surer to name people, a repeating one names their groups."""
    many = values >= _FEWEST_IDENTIFIERS
    few_each = many and people <= _MOST_ROWS_EACH * values and not {_Kind.PERSON, _Kind.LIKELY} & {*unique}
    match _kind(name):
        case _Kind.PERSON:
            return values > 2  # two values answer a question, as in has_patient_id
        case _Kind.LIKELY:
            return (many or folded(name) == "id") and _Kind.PERSON not in unique
        case _Kind.UNKNOWN:
            return few_each
        case _:
            return few_each and people >= 2 * values


def stop_at_repeated_people(table: Columns, names: Sequence[str], unit: str | None) -> None:
    """Refuse a table in which one of these identifiers stands in several rows, or in several units."""
    samples = {name: _Sample() for name in names}
    start = 0
    for raw in table.chunks():
        samples = {name: sample for name, sample in samples.items() if start or not _is_measure(raw.columns[name])}
        for name, sample in samples.items():
            sample.add(pl.DataFrame([_hashed_keys(raw.columns[name]).alias("hash"), _people(raw, unit, start)]))
        start += raw.rows
    frames = {name: sample.frame().drop_nulls() for name, sample in samples.items()}
    counts = {
        name: (frame.n_unique() if unit else len(frame), frame["hash"].n_unique()) for name, frame in frames.items()
    }
    unique = {_kind(name) for name, (people, values) in counts.items() if 1 < people == values}
    for name, (people, values) in sorted(counts.items(), key=lambda item: _kind(item[0]) is not _Kind.PERSON):
        if people > values and _names_people(name, people, values, unique):
            one = "row" if unit is None else f"value of {unit!r}"
            raise HushbayesError(
                f"Column {name!r} looks like an identifier, and some of its values repeat. The guarantee is for one "
                f"{one}, so it would be false for a person who has several. If it names people, give it as --unit (in "
                f"Python, unit={name!r}), where the command has that option. If each {one} is a different person, "
                f"{_ONE_ROW_EACH}."
            )


def _row_hashes(columns: Iterable[pl.Series]) -> pl.Series:
    """A number has one hash, whatever type each file gave its column."""
    alike = (cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String) for cells in columns)
    return pl.DataFrame({str(place): cells for place, cells in enumerate(alike)}).hash_rows()


def _run_hashes(rows: pl.Series) -> pl.Series:
    """Of each run of rows, but for those that mostly repeat one row, as a sorted file's do."""
    hashes = rows.to_numpy()
    if (count := len(hashes) - _RUN + 1) < 1:
        return rows.clear()
    runs = np.zeros(count, np.uint64)
    for place in range(_RUN):
        runs *= np.uint64(0x9E3779B97F4A7C15)
        runs += hashes[place : place + count]
    changes = np.append(0, np.cumsum(hashes[1:] != hashes[:-1]))
    return pl.Series(runs[changes[_RUN - 1 :] - changes[:count] >= _RUN // 3])


def _overlapping(sample: pl.DataFrame, unlikely: float) -> tuple[int, int] | None:
    """Two files that share more than chance allows. Chance is measured by the pairs that lie within one file."""
    if sample.is_empty():
        return None
    shares = np.bincount(sample["file"].to_numpy()) / len(sample)
    twice = sample.filter(pl.len().over("hash") == 2)
    pairs = twice.group_by("hash").agg(first=pl.col("file").min(), second=pl.col("file").max())
    across = pairs.filter(pl.col("first") != pl.col("second")).group_by("first", "second").len().sort("first", "second")
    comparisons = len(shares) * (len(shares) - 1) / 2
    for first, second, count in across.iter_rows():
        if bdtrc(count - 1, len(pairs), 2 * shares[first] * shares[second]) * comparisons < unlikely:
            return first, second
    return None


def stop_at_overlap(table: Columns, used: Collection[str]) -> None:
    """Refuse files that share rows. A column such as a row's number may differ, so runs compare only those `used`."""
    rows = _Sample()
    runs = _Sample()
    for number, file in enumerate(table.files):
        for raw in file.chunks(table.chunk_rows):
            in_use = _row_hashes(raw.columns[name] for name in used)
            for sample, hashes in ((rows, _row_hashes(raw.columns.values())), (runs, _run_hashes(in_use))):
                sample.add(hashes.to_frame("hash").with_columns(file=number))
    if pair := _overlapping(rows.frame(), _ROWS_UNLIKELY) or _overlapping(runs.frame(), _RUNS_UNLIKELY):
        first, second = (table.file_names[number] for number in pair)
        raise HushbayesError(
            f"The files {first!r} and {second!r} share rows, whose people would count twice. Remove the overlap, or "
            f"give a column that names each person as --unit. If they are different people, {_ONE_ROW_EACH}."
        )


def stop_at_group_sizes(table: Columns, groups: Sequence[str], used: Sequence[str], unit: str | None) -> None:
    """Refuse a column that counts the people in a group: it shows someone's presence in the others' rows."""
    samples = {group: _Sample() for group in groups}
    start = 0
    for raw in table.chunks():
        person = _people(raw, unit, start)
        start += raw.rows
        numbers = [raw.columns[name].cast(pl.String).cast(pl.Float64, strict=False) for name in used]
        frame = pl.DataFrame({"person": person, **{str(place): cells for place, cells in enumerate(numbers)}})
        for group, sample in samples.items():
            sample.add(frame.with_columns(hash=_hashed_keys(raw.columns[group])))
    for group, sample in samples.items():
        if (frame := sample.frame()).is_empty():
            continue
        shared = frame.with_columns(size=pl.col("person").n_unique().over("hash")).filter(pl.col("size") > 1)
        for place, name in enumerate(used if shared["hash"].n_unique() >= _FEWEST_IDENTIFIERS else ()):
            if (shared[str(place)] == shared["size"]).sum() > _SIZE_AGREES * len(shared):
                raise HushbayesError(
                    f"Column {name!r} is the number of people with one {group!r}, so the others' rows show whether "
                    f"someone is in the table, which add-remove promises to hide. Give {group!r} as --unit, or leave "
                    f"{name!r} out."
                )
