"""Saying, in every stop, whether budget was spent."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from hushbayes.base.errors import HushbayesError


@dataclass
class _Call:
    spent: bool = False


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def note_spending() -> None:
    if call := _call.get():
        call.spent = True


@contextmanager
def saying_what_was_spent(*, quietly: bool = False) -> Iterator[None]:
    """Add to any stop whether budget was spent. Of several such blocks the outermost speaks, unless `quietly`."""
    if _call.get() is not None:
        yield
        return
    token = _call.set(call := _Call())
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        outcome = "The budget is spent." if call.spent else "Nothing was spent."
        if quietly:
            pass
        elif isinstance(error, HushbayesError):
            error.args = (str(error) + ("\n" if "\n" in str(error) else " ") + outcome,)
        else:
            error.add_note(outcome)
        raise
    finally:
        _call.reset(token)
