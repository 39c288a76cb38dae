"""The ledger's file: terms, charges and receipts in SQLite. It never holds data.

Claim: once `charge` returns, the charge is on disk, and the charges on disk never pass the terms.
Argument: one transaction takes the write lock, reads the balance and adds the charge, so two processes cannot both
    take what is left. SQLite's journal makes it whole or absent after any crash, and `synchronous = EXTRA` syncs the
    file and its folder before the commit returns. No statement here lowers or removes a charge.
Not covered: a file that is replaced by an older copy, and file systems whose locks or syncs do not work.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import check_format, reading
from hushbayes.privacy.accounting.filters import Balance, Terms
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.receipt import Receipt
from hushbayes.screening.naming import TableName

FORMAT_VERSION = 2  # which adds ledgers with no cap. One with a cap is still written as version 1.
PATIENCE = 60  # seconds to wait for another process, which holds the lock for milliseconds
_APPLICATION = int.from_bytes(b"hush")
_TABLES = {
    "terms": "json TEXT NOT NULL",
    "charges": "id INTEGER PRIMARY KEY, time TEXT NOT NULL, purpose TEXT NOT NULL, private INTEGER NOT NULL, "
    "epsilon REAL NOT NULL, delta REAL NOT NULL, rho REAL, extra_delta REAL NOT NULL",
    "receipts": "charge INTEGER PRIMARY KEY REFERENCES charges, json TEXT NOT NULL",
}
# With no cap, charges may differ in their relation and their unit, and are about many tables.
_UNCAPPED_TABLES = _TABLES | {"runs": "charge INTEGER PRIMARY KEY REFERENCES charges, json TEXT NOT NULL"}
_DAMAGED = "is not a hushbayes ledger, or is damaged. Check the path, or restore the file from its latest backup"
_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that, and try again",
    sqlite3.SQLITE_FULL: "cannot be written: the disk is full. Free some space, and try again",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk is full or failing. See to that, and try again",
    **dict.fromkeys(
        (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM),
        "cannot be written: it or its folder is read-only. Both need write permission",
    ),
}

LedgerPath = str | os.PathLike[str]


def path_of(ledger: object) -> Path:
    if not isinstance(ledger, str | os.PathLike) or not os.fspath(ledger) or "\0" in os.fspath(ledger):
        raise HushbayesError("A ledger is named by its file's path, such as 'budget.db'.")
    return Path(ledger).absolute()


@dataclass(frozen=True)
class Entry:
    """One charge. It has no receipt if its run stopped, or is still going."""

    number: int
    time: str
    purpose: str
    unseeded: bool
    cost: Charge
    receipt: Receipt | None
    folder: Path  # where its release is, if it was kept

    @property
    def private(self) -> bool:
        """A run with no seed of its own may still use a schema that was found with one."""
        return self.unseeded and (self.receipt is None or self.receipt.private)


@dataclass(frozen=True)
class Run:
    """A charge to a ledger with no cap, and the table that it was for."""

    number: int
    cost: Charge
    table: TableName


def format_version(terms: Terms) -> int:
    return 1 if terms.capped else FORMAT_VERSION


@contextmanager
def _transaction(path: Path, *, write: bool, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Closing rolls back whatever the block has not committed. Even a reader may have to undo a crash, so asks `rw`."""
    try:
        address = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, timeout=PATIENCE, isolation_level=None, uri=True)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA fullfsync = ON")  # macOS otherwise leaves writes in the drive's cache
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield database
    except (sqlite3.Error, KeyError, TypeError, ValueError) as error:
        cause = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, _DAMAGED)
        raise HushbayesError(f"The ledger {str(path)!r} {cause}.") from None


@contextmanager
def _opened(path: Path, *, write: bool = False) -> Iterator[tuple[sqlite3.Connection, Terms]]:
    try:
        with reading(path, "ledger"):
            path.stat()  # opening it here would drop the locks that other threads hold on it
    except HushbayesError as error:
        raise HushbayesError(f"{error} `hushbayes budget init` makes a ledger.") from None
    if not path.is_file():
        raise HushbayesError(f"The ledger {str(path)!r} is a folder or a pipe; it must be a file.")
    with _transaction(path, write=write) as database:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise ValueError
        (version,) = database.execute("PRAGMA user_version").fetchone()
        check_format({"format_version": version}, "ledger", FORMAT_VERSION)
        ((text,),) = database.execute("SELECT json FROM terms")
        stored = json.loads(text)
        yield database, Terms(**{**stored, "neighbours": Neighbours(stored["neighbours"])})


def _balance(database: sqlite3.Connection, terms: Terms) -> Balance:
    rows = database.execute("SELECT epsilon, delta, rho, extra_delta FROM charges")
    return Balance(terms, [terms.price(_cost(terms, *row)) for row in rows])


def _cost(terms: Terms, epsilon: float, delta: float, rho: float | None, extra_delta: float) -> Charge:
    return Charge(epsilon, delta, terms.neighbours, terms.unit, rho, extra_delta)


def create(path: Path, terms: Terms) -> None:
    """An empty file is all that a failed attempt leaves, so only that may be written over."""
    taken = HushbayesError(f"{str(path)!r} already exists, and is never overwritten. Choose a new file.")
    try:
        if path.exists() and (not path.is_file() or path.stat().st_size):
            raise taken
        path.parent.mkdir(0o777 if terms.capped else 0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HushbayesError(f"The ledger {str(path)!r} cannot be written: {os.strerror(error.errno or 0)}.") from None
    with _transaction(path, write=True, mode="rwc") as database:
        if database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise taken
        database.execute(f"PRAGMA application_id = {_APPLICATION}")
        database.execute(f"PRAGMA user_version = {format_version(terms)}")
        for table, columns in (_TABLES if terms.capped else _UNCAPPED_TABLES).items():
            database.execute(f"CREATE TABLE {table} ({columns})")
            for change in ("UPDATE", "DELETE"):  # against a slip in a database browser
                database.execute(
                    f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'a ledger only grows'); END"
                )
        stored = {name: value for name, value in asdict(terms).items() if (name, value) != ("capped", True)}
        database.execute("INSERT INTO terms VALUES (?)", [json.dumps(stored)])
        database.execute("COMMIT")


def terms_of(path: Path) -> Terms:
    with _opened(path) as (_, terms):
        return terms


def balance(path: Path) -> Balance:
    with _opened(path) as (database, terms):
        return _balance(database, terms)


def charge(
    path: Path, cost: Charge, purpose: str, private: bool, table: TableName | None = None, *, commit: bool = True
) -> int:
    """Enter a charge, and return its number. Without `commit` it is undone, which shows that it could be made."""
    text = purpose.encode(errors="backslashreplace").decode()
    time = datetime.now(UTC).isoformat(timespec="seconds")
    with _opened(path, write=True) as (database, terms):
        if terms.capped:
            _balance(database, terms).require(cost)
        values = (time, text, private, cost.epsilon, cost.delta, cost.rho, cost.extra_delta)
        number = database.execute("INSERT INTO charges VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values).lastrowid
        if not terms.capped:
            table = table or TableName()
            about = {"neighbours": cost.neighbours, "unit": cost.unit, "path": table.path, "used": table.used}
            database.execute("INSERT INTO runs VALUES (?, ?)", (number, json.dumps(about)))
        database.execute("COMMIT" if commit else "ROLLBACK")
    assert number is not None
    return number


def file(path: Path, number: int, receipt: Receipt) -> None:
    text = json.dumps(receipt.to_dict(), default=str)
    with _opened(path, write=True) as (database, _):
        database.execute("INSERT INTO receipts VALUES (?, ?)", (number, text))
        database.execute("COMMIT")


def kept_release(path: Path, number: int) -> Path | None:
    """Where that charge's release is kept. The time keeps it apart from those of an earlier ledger at this path."""
    with _opened(path) as (database, _):
        row = database.execute("SELECT time FROM charges WHERE id = ?", [number]).fetchone()
    return row and _folder(path, number, row[0])


def _folder(path: Path, number: int, time: str) -> Path:
    return path.with_name(f"{path.stem}-releases") / f"{number}-{datetime.fromisoformat(time):%Y%m%dT%H%M%S}"


def runs(path: Path) -> list[Run]:
    """Every charge of a ledger with no cap, oldest first."""

    def run(number: int, epsilon: float, delta: float, about: dict[str, Any]) -> Run:
        cost = Charge(epsilon, delta, Neighbours(about["neighbours"]), about["unit"])
        return Run(number, cost, TableName(about["path"], tuple(about["used"])))

    with _opened(path) as (database, _):
        rows = database.execute("SELECT id, epsilon, delta, json FROM charges JOIN runs ON charge = id ORDER BY id")
        return [run(number, epsilon, delta, json.loads(text)) for number, epsilon, delta, text in rows]


def history(path: Path) -> tuple[Balance, list[Entry]]:
    """Both as they stood at one moment."""
    with _opened(path) as (database, terms):
        rows = database.execute("SELECT charges.*, json FROM charges LEFT JOIN receipts ON charge = id ORDER BY id")
        entries = [
            Entry(
                number,
                time,
                purpose,
                bool(private),
                _cost(terms, *amounts),
                text and Receipt.from_dict(json.loads(text)),
                _folder(path, number, time),
            )
            for number, time, purpose, private, *amounts, text in rows
        ]
    return Balance(terms, [terms.price(entry.cost) for entry in entries]), entries
