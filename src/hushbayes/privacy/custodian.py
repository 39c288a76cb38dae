"""What only the custodian sees: progress, notes on the table's cells, and the stops that those cells call for."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from hushbayes.base.text import printable
from hushbayes.data import spoilage, tally
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.schema.schema import Schema

_sensitive = ContextVar("sensitive", default=True)
_may_stop = ContextVar("may_stop", default=True)
_told: ContextVar[set[str] | None] = ContextVar("told", default=None)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def not_sensitive() -> Iterator[None]:
    """For repeated runs on invented or public tables, which need no notices or checks, and spend nothing."""
    with _setting(_sensitive, False), saying_what_was_spent(quietly=True):
        yield


def is_sensitive() -> bool:
    return _sensitive.get()


def paid() -> AbstractContextManager[None]:
    """For a reading after the charge, when a weak answer beats a stop."""
    return _setting(_may_stop, False)


def once() -> AbstractContextManager[None]:
    """For several readings of one table, which would repeat each other's notices."""
    return _setting(_told, set())


def tell(notices: Sequence[str]) -> None:
    """Exact counts go to a terminal alone. A notebook or a log is kept, and shared."""
    if (told := _told.get()) is not None:
        notices = [notice for notice in notices if notice not in told]
        told.update(notices)
    if notices and is_sensitive() and sys.stderr is not None and sys.stderr.isatty():
        lines = ["For the custodian, NOT FOR PUBLICATION (these counts are exact):", *notices]
        print(printable("\n  ".join(lines)), file=sys.stderr)


def review(
    total: tally.Tally, schema: Schema, counted: float, *, cohort: bool = False, censored: Collection[str] = ()
) -> None:
    """Tell of a whole table's cells, and stop if it cannot answer. `counted` rows are usable and in any cohort."""
    tell(tally.review(total))
    if is_sensitive() and _may_stop.get():
        spoilage.stop_if_spoiled(total, schema, censored)
        spoilage.stop_if_empty(total, counted, cohort=cohort)
