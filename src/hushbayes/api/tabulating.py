"""Reading a table into tabulations, for the conjugate families and for `describe`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from hushbayes.api.names import check_where
from hushbayes.base import console
from hushbayes.data.read import open_table
from hushbayes.data.tally import Tally
from hushbayes.inference import cell_shares
from hushbayes.privacy import custodian
from hushbayes.privacy.charge import Charge, as_written
from hushbayes.privacy.sums.tabulator import Tabulator, Totals
from hushbayes.privacy.teller import Teller
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema
from hushbayes.schema.tabulation import Counts, Tabulation


def tabulator_of(
    schema: Schema,
    wanted: Sequence[Tabulation],
    where: str | None,
    by: Counts | None = None,
    unsure: Collection[str] = (),
) -> tuple[Schema, Tabulator]:
    """The schema of the columns in use, and what tabulates them."""
    check_where(where)
    cohort = None
    by = by or Counts()
    if where is not None:
        from hushbayes.models.formula.expressions import condition  # JAX is slow to import
        from hushbayes.models.formula.satisfiability import check_reach

        check_reach(cohort := condition(where, schema), schema, unsure=unsure)
    columns = cohort.columns if cohort else ()
    used = [name for name in (*(each.column for each in wanted), by.column, *columns) if name is not None]
    return schema.only(used), Tabulator(tuple(wanted), by, cohort, columns)


@dataclass(frozen=True)
class Tabulated:
    """A release of tabulations that has passed every check that needs no rows."""

    cost: Charge
    schema: Schema  # of the columns in use alone
    tabulator: Tabulator
    where: str | None

    def public(self) -> dict[str, Any]:
        """What the receipt lists as public."""
        return {"schema": self.schema.to_dict(), **({} if self.where is None else {"where": self.where})}

    def read(self, data: Any, dialect: Dialect, progress: bool = False, *, censored: Collection[str] = ()) -> Totals:
        """The exact totals, after every check that needs rows. Nothing is charged."""
        source = open_table(data, self.schema, dialect, self.cost.unit)
        tally = Tally()
        sums = [np.zeros((self.tabulator.by.cells, wanted.cells + 1)) for wanted in self.tabulator.wanted]
        with console.progress_bar(progress) as report:

            def reading(fraction: float) -> None:
                report("Reading", fraction)

            # A person's rows may lie anywhere, so with a unit the table is held whole.
            for chunk in source.chunks(reading) if self.cost.unit is None else [source.joined(reading)]:
                tally += chunk.tally
                for total, more in zip(sums, self.tabulator.sums(chunk), strict=True):
                    total += more
        counted = sums[0][:, :-1].sum()
        custodian.review(tally, self.schema, counted, cohort=self.where is not None, censored=censored)
        return Totals(tuple(sums), tally)

    @property
    def cells_share(self) -> Fraction:
        """Of the budget, for the counts of clamped and unusable cells."""
        return as_written(cell_shares.GAUSSIAN_SHARE if self.cost.gaussian else cell_shares.PURE_SHARE)

    def count_cells(self, totals: Totals, teller: Teller) -> tuple[dict[str, Any], list[str]]:
        """Diagnostics and warnings."""
        counts = teller.count_cells(totals.tally.people(cell_shares.marks_of(self.schema)), self.cells_share)
        return cell_shares.cell_shares(self.schema, counts, self.cost.unit)
