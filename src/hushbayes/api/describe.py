"""`describe`: a "Table 1" of counts, shares, means and histograms, with intervals that include the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, overload

import numpy as np

from hushbayes.api import tasks
from hushbayes.api.accuracy import accuracy
from hushbayes.api.dry_run import DryRun
from hushbayes.api.names import check_unit_unused, column_list
from hushbayes.api.request import Outcome
from hushbayes.api.spending import Ledger
from hushbayes.api.tabulating import Tabulated, tabulator_of
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.base.keywords import checks_keywords
from hushbayes.base.spent import saying_what_was_spent
from hushbayes.inference.common.cell_shares import noise_kind, share_of
from hushbayes.inference.description import USUAL_BINS, BinsWanted, Description
from hushbayes.privacy import sensitivity
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import as_written
from hushbayes.privacy.ledger import LedgerPath
from hushbayes.privacy.mechanisms.histogram import Cells, Histogram
from hushbayes.privacy.plans import GaussianPlan, PurePlan
from hushbayes.privacy.receipt import MechanismRecord
from hushbayes.privacy.record import check_found
from hushbayes.privacy.samplers import gaussian, laplace
from hushbayes.privacy.session import Session
from hushbayes.privacy.source import Source
from hushbayes.release.release import Release
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema, SchemaSource, folded
from hushbayes.schema.tabulation import Bins

MECHANISMS = ("auto", "laplace", "gaussian")


def _noise_sd(plan: GaussianPlan | PurePlan, tabulations: int) -> float:
    """The noise in one cell, with the budget shared equally."""
    neighbours = plan.budget.neighbours
    if isinstance(plan, GaussianPlan):
        return gaussian.deviation(sensitivity.of_histograms(1, neighbours), plan.mu, 1 / tabulations)
    epsilon = as_written(plan.budget.epsilon) / tabulations
    return math.sqrt(2) * laplace.scale_for(sensitivity.HISTOGRAM.under(neighbours), epsilon)


@dataclass(frozen=True)
class PreparedDescription(Tabulated):
    """A description. See `Task`."""

    plan: GaussianPlan | PurePlan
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

    def run(self, session: Session) -> Outcome:
        description = self.description
        share = (1 - share_of(self.plan)) / len(description.wanted)
        for position, wanted in enumerate(description.wanted):
            cells = Cells.USABLE if wanted.column is None else Cells.ALL
            session.ask(Histogram(position, description.purpose(wanted), share, noise_kind(self.plan), cells))
        mechanisms = session.mechanisms
        answers = session.transcript()
        shares, on_cells = self.count_cells(session)

        draws, table1 = description.draws(np.random.default_rng(session.public_seed(128)), mechanisms, answers)
        warnings = (*description.warnings(answers[0], _noise_sd(self.plan, len(answers))), *on_cells)
        diagnostics = {"accuracy bound": self._bound(mechanisms[-1], sum(map(len, answers))), **shares}
        return Outcome(self.public(), draws, warnings, diagnostics, table1)

    def _bound(self, last: MechanismRecord, cells: int) -> dict[str, Any]:
        """`last` has its share of the budget, so it is as noisy as a larger sensitivity with all of it."""
        cost = self.cost
        moved = last.parameters["sensitivity"] / (math.sqrt(last.share) if cost.gaussian else last.share)
        bound = accuracy(last.kind, epsilon=cost.epsilon, delta=cost.delta, sensitivity=moved, count=cells)
        return {**bound.to_dict(), "statement": bound.sentence("the noise in every count of a single group")}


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
    plans: dict[str, GaussianPlan | PurePlan] = {"laplace": PurePlan(budget), "gaussian": GaussianPlan(budget)}
    reason = "it was asked for"
    tabulations = len(description.wanted)
    if mechanism == "auto":
        mechanism = min(plans, key=lambda name: _noise_sd(plans[name], tabulations))
        reason = f"it needs less noise for {tabulations} tabulations"
    _noise_sd(plans[mechanism], tabulations)  # refuses a scale that cannot be drawn
    used, tabulator = tabulator_of(schema, description.wanted, where, description.by)
    check_unit_unused(budget.unit, used.columns)
    check_found(used, budget.unit)
    return PreparedDescription(plans[mechanism], used, tabulator, where, description, reason)


@overload
def describe(data: Any, *, dry_run: Literal[True], **options: Any) -> DryRun: ...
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
@checks_keywords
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
) -> Release | DryRun:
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
    source = Source(data, dialect or Dialect(), one_row_each, progress)
    purpose = "describe" if by is None else f"describe by {by}"
    return tasks.perform(prepared, source, purpose, ledger, insecure_seed, dry_run=dry_run)


def prepare_for_study(settings: Mapping[str, Any], schema: Schema, budget: Budget) -> PreparedDescription:
    """A study's description, whose noise is Gaussian by default so that it composes exactly with the models'."""
    if settings.get("mechanism", "auto") != "auto":
        return prepare(schema, budget, **settings)
    prepared = prepare(schema, budget, **{**settings, "mechanism": "gaussian"})
    return replace(prepared, reason="it composes exactly with the study's other parts")
