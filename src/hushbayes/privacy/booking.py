"""One release's way into the ledgers: the one that its call names, and the default one, which keeps the release."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from hushbayes.api.spending import Ledger, LedgerPath, quote, totals_of
from hushbayes.base import console
from hushbayes.base.errors import BudgetError, HushbayesError
from hushbayes.base.text import printable
from hushbayes.data.naming import TableName
from hushbayes.privacy import custodian, home
from hushbayes.privacy import ledger as book
from hushbayes.privacy.accounting.filters import UNCAPPED
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.receipt import Receipt
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import note_spending
from hushbayes.results import storage
from hushbayes.schema.schema import Schema


class Writable(Protocol):
    def _write(self, folder: Path) -> None: ...


Result = TypeVar("Result", bound=Writable)


@contextmanager
def _about_the_default() -> Iterator[None]:
    try:
        yield
    except HushbayesError as error:
        raise type(error)(
            f"{error} That is the default ledger. Set {home.VARIABLE} to another file, or to nothing to keep none."
        ) from None


def _opened_default() -> Ledger | None:
    if (path := home.default_ledger()) is None:
        return None
    try:
        if not path.exists() or not path.stat().st_size:
            book.create(path, UNCAPPED)
    except (HushbayesError, OSError):
        if not os.path.exists(path):  # or else another process has just made it
            raise HushbayesError(f"The ledger {str(path)!r} cannot be made: its folder cannot be written.") from None
    return Ledger(path)


class Booking:
    """See `contract.account.Account`. Make it before reading rows: it refuses a ledger that could not take `quoted`.

    `purpose` is the line that a ledger's history shows, such as "fit smoker ~ age". It must be public.
    """

    def __init__(self, ledger: LedgerPath | None, purpose: str, quoted: Charge, entropy: Entropy) -> None:
        self._purpose = purpose
        self._quoted = quoted
        self._private = entropy.private
        self.table = TableName()
        self._numbers: dict[Path, int] = {}
        self._ledgers = [] if ledger is None else [Ledger(ledger)]
        quote(ledger, quoted)
        with _about_the_default():
            self._default = _opened_default() if entropy.private and custodian.is_sensitive() else None
            quote(self._default, quoted)
        if self._default and not any(os.path.samefile(self._default, named) for named in self._ledgers):
            self._ledgers.append(self._default)
        elif self._default:
            self._default = self._ledgers[0]

    def charge(self, cost: Charge) -> None:
        # Sampling lowers ε but not ρ, so a sampled plan would take many times what its ε suggests.
        sampled = cost.rho and cost.rho > 1.01 * (self._quoted.rho or 0)
        if sampled and any(ledger.terms.rho for ledger in self._ledgers):
            raise BudgetError(
                "This method's guarantee rests on sampling rows, which earns nothing under zCDP. Use the method score, "
                "or a ledger made without --zcdp."
            )
        for path in map(Path, self._ledgers):
            self._numbers[path] = book.charge(path, cost, self._purpose, self._private, self.table)
            note_spending()
        note_spending()

    def file(self, receipt: Receipt) -> None:
        for path, number in self._numbers.items():
            try:
                book.file(path, number, receipt)
            except HushbayesError as error:
                console.warn(f"The charge stands, but the ledger has no copy of its receipt. {error}")

    def _keep(self, write: Callable[[Path], object]) -> None:
        """It never raises, since what it keeps is paid for."""
        if self._default is None:
            return
        number = self._numbers[path := Path(self._default)]
        try:
            with storage.staged(str(book.kept_release(path, number))) as folder:
                write(folder)
            lines = [f"Kept in the default ledger: `hushbayes show {number}` shows it again."]
            if not self._default.terms.capped:
                runs = (run for run in book.runs(path) if self.table.includes(run.table))
                lines.append(f"Spent on this table so far: {totals_of(runs)}.")
            print(printable(" ".join(lines)), file=sys.stderr)
        except HushbayesError as error:
            console.warn(f"The charge stands, but the default ledger has no copy of the release. {error}")

    def kept(self, result: Result) -> Result:
        self._keep(result._write)
        return result

    def keep_schema(self, schema: Schema) -> None:
        self._keep(lambda folder: storage.write_schema(folder, schema))
