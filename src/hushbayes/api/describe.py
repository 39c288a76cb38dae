"""`describe`: a "Table 1" of counts, shares, means and histograms, with intervals that include the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, overload

import numpy as np

from hushbayes.api.accuracy import accuracy
from hushbayes.api.admission import admit, numbers_in
from hushbayes.api.dry_run import Rehearsal, check_header, outline, rehearse
from hushbayes.api.names import check_unit_unused, column_list
from hushbayes.api.spending import Ledger, LedgerPath
from hushbayes.api.tabulating import Tabulated, tabulator_of
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.inference.description import USUAL_BINS, BinsWanted, Description
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Account, Charge
from hushbayes.privacy.receipt import Mechanism
from hushbayes.privacy.record import check_found
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.privacy.sums.tabulator import Totals
from hushbayes.privacy.teller import Teller, gaussian_sd, laplace_scale, tabulation_sensitivity
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema, SchemaSource, folded
from hushbayes.schema.tabulation import Bins

MECHANISMS = ("auto", "laplace", "gaussian")


def _noise_sd(cost: Charge, tabulations: int) -> float:
    """In one cell, with the budget shared equally."""
    share = Fraction(1, tabulations)
    moved = tabulation_sensitivity(cost)
    return gaussian_sd(cost, share, moved) if cost.gaussian else math.sqrt(2) * laplace_scale(cost, share, moved)


@dataclass(frozen=True)
class PreparedDescription(Tabulated):
    """Read once with `read`. Each `release` then spends the budget again."""

    description: Description
    reason: str

    def public(self) -> dict[str, Any]:
        wanted = self.description.wanted
        settings = {
            "columns": list(dict.fromkeys(each.column for each in wanted[1:])),
            "by": self.description.by.column,
            "bins": {each.column: list(each.edges) for each in wanted if isinstance(each, Bins)},
            "sampling": self.description.sampling,
        }
        name = "gaussian" if self.cost.gaussian else "laplace"
        return {"method": {"name": name, "reason": self.reason, "settings": settings}, **super().public()}

    def release(self, totals: Totals, entropy: Entropy, account: Account) -> Release:
        teller = Teller(self.cost, entropy, account)
        description = self.description
        cost = self.cost
        noised = teller.gaussian if cost.gaussian else teller.laplace
        share = (1 - self.cells_share) / len(description.wanted)
        for wanted, cells in zip(description.wanted, totals.sums, strict=True):
            noised(cells[:, :-1] if wanted.column is None else cells, description.purpose(wanted), share)
        mechanisms = teller.mechanisms
        answers = teller.transcript()
        shares, on_cells = self.count_cells(totals, teller)
        receipt = teller.receipt(self.public())
        draws, table1 = description.draws(np.random.default_rng(entropy.below(2**128)), mechanisms, answers)
        warnings = (
            *budget_warnings(receipt),
            *description.warnings(answers[0], _noise_sd(cost, len(answers))),
            *on_cells,
        )
        diagnostics = {"accuracy bound": self._bound(mechanisms[-1], sum(map(len, answers))), **shares}
        return Release(draws, receipt, teller.transcript(), warnings, diagnostics, table1=table1)

    def _bound(self, last: Mechanism, cells: int) -> dict[str, Any]:
        """`last` has its share of the budget, so it is as noisy as a larger sensitivity with all of it."""
        cost = self.cost
        sensitivity = last.parameters["sensitivity"] / (math.sqrt(last.share) if cost.gaussian else last.share)
        found = accuracy(last.kind, epsilon=cost.epsilon, delta=cost.delta, sensitivity=sensitivity, count=cells)
        return {**found.to_dict(), "statement": found.sentence("the noise in every count of a single group")}


def prepare(
    schema: Schema,
    budget: Budget,
    *,
    columns: str | Sequence[str] | None = None,
    by: str | None = None,
    bins: BinsWanted = USUAL_BINS,
    mechanism: str = "auto",
    sampling: bool = True,
    where: str | None = None,
) -> PreparedDescription:
    """Refuse all that can be refused without the table, which this never sees."""
    if not isinstance(mechanism, str) or mechanism not in MECHANISMS:
        hint = suggest(str(mechanism), MECHANISMS)
        raise HushbayesError(f"{quoted(mechanism)} is not a mechanism of describe.{hint}")
    if columns is None:
        columns = [name for name in schema.columns if folded(name) != folded(budget.unit or "")]
    description = Description.of(schema, column_list(columns), by, bins, sampling)
    costs = {
        "laplace": compose.pure_charge(budget.epsilon, budget.neighbours, budget.unit),
        "gaussian": compose.gaussian_charge(budget),
    }
    reason = "it was asked for"
    tabulations = len(description.wanted)
    if mechanism == "auto":
        mechanism = min(costs, key=lambda name: _noise_sd(costs[name], tabulations))
        reason = f"it needs less noise for {tabulations} tabulations"
    _noise_sd(costs[mechanism], tabulations)  # refuses a scale that cannot be drawn
    used, tabulator = tabulator_of(schema, description.wanted, where, description.by)
    check_unit_unused(budget.unit, used.columns)
    check_found(used, budget.unit)
    return PreparedDescription(costs[mechanism], used, tabulator, where, description, reason)


@overload
def describe(data: Any, *, dry_run: Literal[True], **options: Any) -> Rehearsal: ...
@overload
def describe(
    data: Any,
    *,
    epsilon: float,
    schema: SchemaSource | None = None,
    by: str | None = None,
    columns: str | Sequence[str] | None = None,
    bins: BinsWanted = USUAL_BINS,
    mechanism: str = "auto",
    sampling: bool = True,
    delta: float = 1e-6,
    neighbours: str = "replace",
    where: str | None = None,
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    dry_run: Literal[False] = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Release: ...
@saying_what_was_spent()  # type: ignore[misc]
def describe(
    data: Any,
    *,
    epsilon: float,
    schema: SchemaSource | None = None,
    by: str | None = None,
    columns: str | Sequence[str] | None = None,
    bins: BinsWanted = USUAL_BINS,
    mechanism: str = "auto",
    sampling: bool = True,
    delta: float = 1e-6,
    neighbours: str = "replace",
    where: str | None = None,
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    dry_run: bool = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Release | Rehearsal:
    """Counts, shares, means and histograms of `data`, privately. Each call spends its budget again.

    The arguments not listed here are those of `fit`.

    Args:
        by: A column with levels, each of which gets a column of the table. Groups cost nothing extra.
        columns: The columns to describe; by default, all in the schema. They share the budget.
        bins: About how many bins each number's histogram has, or 0 for none. Or, from each column that is to have a
            histogram, to that number or to the points at which to cut it.
        mechanism: "laplace" is pure, and ignores `delta`. "gaussian" needs less noise for many columns. "auto" takes
            the one with less noise.
        sampling: Whether the intervals of shares and means are for the population that the rows were drawn from.
            With False they hold the noise alone, as those of counts and deviations always do.
        unit: The column that names each person. Each person then has a weight of 1, spread evenly over their rows.
    """
    budget = Budget(epsilon, delta, Neighbours.named(neighbours), unit)
    entropy = Entropy(insecure_seed)
    if schema is None:
        raise HushbayesError(
            "describe needs a schema (--schema): each column's bounds or levels. `hushbayes schema DATA` prints a "
            "template, and with --epsilon finds one privately."
        )
    choices: dict[str, Any] = {"columns": columns, "by": by, "bins": bins, "sampling": sampling, "where": where}
    prepared = prepare(known := Schema.of(schema), budget, mechanism=mechanism, **choices)
    terms = None if ledger is None else Ledger(ledger).terms
    if mechanism == "auto" and terms and terms.capped and (terms.rho or not terms.delta):
        # A pure ledger has no delta to spend, and a zCDP one charges far more for pure epsilon.
        prepared = prepare(known, budget, mechanism="gaussian" if terms.rho else "laplace", **choices)
        prepared = replace(prepared, reason="it suits the ledger")
    dialect = dialect or Dialect()
    if dry_run:
        check_header(data, prepared.schema.columns, unit, dialect)
        return rehearse({"": outline(prepared, 1.0)}, prepared.cost, ledger)
    booking = Booking(ledger, "describe" + ("" if by is None else f" by {by}"), prepared.cost, entropy)
    booking.table = admit(data, dialect, prepared.schema, prepared.cost, one_row_each, numbers_in(where, bins))
    return booking.kept(prepared.release(prepared.read(data, dialect, progress), entropy, booking))
