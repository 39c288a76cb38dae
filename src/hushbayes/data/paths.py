"""A path, a folder or a glob, to the files of one table."""

import filecmp
import glob
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path, PurePath
from urllib.parse import unquote

from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import reading

TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".jsonl", ".ndjson"),
    *(".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather", ".ipc"),
    *(".xlsx", ".xls", ".ods"),
    *(".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"),
}
COMPRESSED = (".gz", ".bz2", ".xz")
PACKED = (*COMPRESSED, ".zip")
# Hidden files, Spark's `_SUCCESS` and `_temporary`, `__MACOSX`, and Excel's lock files are no part of a table.
HIDDEN = (".", "_", "~$")
# What marks a folder that keeps the files of a table's earlier versions beside those of its present one.
_VERSIONED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_LEAST_COPY = 2**14  # bytes; smaller files may be alike by chance, or hold no rows


@dataclass(frozen=True, repr=False)
class File:
    """`partition` holds the cells that folders such as `year=2020` give to all of its rows.

    `sheet` names a workbook's sheet, or a zip archive's file. `span` is a start and a length, to read only
    those rows of a Parquet file.
    """

    path: Path
    sheet: str | None = None
    partition: Mapping[str, str | None] = field(default_factory=dict)
    span: tuple[int, int] | None = None


def _partition(path: Path) -> dict[str, str | None]:
    pairs = (unquote(folder).partition("=") for folder in path.parent.parts if "=" in folder)
    return {name: None if cell == "__HIVE_DEFAULT_PARTITION__" else cell for name, _, cell in pairs}


def without_cells(path: Path) -> Path:
    """The path as a message may show it."""
    return Path(*(re.sub("=.*", "=*", folder, flags=re.DOTALL) for folder in path.parent.parts), path.name)


def _kind(path: PurePath) -> str:
    name = Path(path.name.lower())
    return Path(name.stem).suffix + name.suffix if name.suffix in COMPRESSED else name.suffix


def has_table_suffix(path: PurePath) -> bool:
    return _kind(path).startswith(".") and "." + _kind(path).split(".")[1] in TABLE_SUFFIXES


def _refuse(error: OSError) -> None:
    raise error


def _in_folder(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder, onerror=_refuse):
        folders[:] = [name for name in folders if not name.startswith(HIDDEN)]
        files += [Path(parent, name) for name in names if not name.startswith(HIDDEN)]
    return [path for path in files if has_table_suffix(path)]


def _refuse_repeats(given: str, files: Sequence[Path]) -> None:
    """Files that were gathered from a folder or by a pattern, and plainly hold some rows twice."""
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for mark, kind in _VERSIONED.items():
            if glob.glob(os.path.join(glob.escape(os.fspath(folder)), mark)):
                raise HushbayesError(
                    f"{given!r} reaches into {kind} table, whose files also hold earlier versions of its rows. Save "
                    "its present rows as Parquet in another folder."
                )
    alike = defaultdict(list)
    for file in files:
        if (size := file.stat().st_size) >= _LEAST_COPY:
            with file.open("rb") as stream:
                alike[size, hash(stream.read(_LEAST_COPY)), *_partition(file).items()].append(file)
    for first, second in (pair for group in alike.values() for pair in combinations(sorted(group), 2)):
        if filecmp.cmp(first, second, shallow=False):
            raise HushbayesError(
                f"In {given!r}, {first.name!r} and {second.name!r} are copies, so their rows would count twice. "
                "Remove one."
            )


def files_of(data: str | os.PathLike[str]) -> list[File]:
    """The table's files, sorted. A person who stood in it twice would lose their guarantee, so copies are refused."""
    given = os.fspath(data)
    with reading(data, "data") as path:
        if given and path.is_dir():
            files = _in_folder(path)
        elif not path.exists() and (book := re.fullmatch(r"(?i)(.*\.(?:xls[xmb]?|ods|zip))#(.+)", given)):
            return [File(Path(book[1]).absolute(), sheet=book[2])]
        elif not path.exists() and glob.has_magic(given):
            files = [Path(match) for match in glob.glob(given, recursive=True) if os.path.isfile(match)]
        elif path.exists() and not path.is_file():
            raise HushbayesError(f"The data {given!r} is not a file. It is read several times, so save it as one.")
        else:
            files = [path]
        distinct = {(status.st_dev, status.st_ino or file.resolve()) for file in files for status in [file.stat()]}
        if len(distinct) < len(files):
            raise HushbayesError(f"{given!r} reaches one file by two names, so its rows would count twice. Remove one.")
        if files != [path]:
            _refuse_repeats(given, files)
    if not files:
        raise HushbayesError(f"No table file is in {given!r}. Name a file, or a pattern such as 'visits/*.txt'.")
    kinds = sorted({_kind(file) for file in files if has_table_suffix(file) or file.suffix.lower() in PACKED})
    if len(kinds) > 1:
        raise HushbayesError(
            f"{given!r} holds both {kinds[0]} and {kinds[1]} files, which may be copies of the same rows. Choose one "
            f"kind with a pattern such as '*{kinds[0]}'."
        )
    return [File(file.absolute(), partition={} if file == path else _partition(file)) for file in sorted(files)]


def stamp(path: Path) -> tuple[int, ...]:
    """What changes when the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
