"""A fit that first finds the columns that its schema lacks: one charge, made before the search, and one receipt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hushbayes.api import composing, discovery, tasks
from hushbayes.api.admission import admit
from hushbayes.api.dry_run import Rehearsal, check_header, outline, rehearse
from hushbayes.api.request import Request, Task
from hushbayes.api.spending import LedgerPath
from hushbayes.api.study_file import about
from hushbayes.api.tabulating import Tabulated, tabulator_of
from hushbayes.base.errors import BoundsError, HushbayesError
from hushbayes.data.read import open_table
from hushbayes.data.tally import Tally
from hushbayes.privacy import custodian
from hushbayes.privacy.accounting.split import Plan, remainder
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Charge
from hushbayes.privacy.record import citation
from hushbayes.privacy.rng import Entropy
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.hints import Hint
from hushbayes.schema.schema import Schema
from hushbayes.schema.tabulation import Counts

_TITLES = ("finding the schema", "the fit")


@dataclass(frozen=True)
class Finding:
    """A fit with the columns in `wanted` still to be found."""

    request: Request
    known: Schema
    wanted: Mapping[str, Hint]
    budget: Budget

    def _task(self, found: Schema, budget: Budget, *, paid: bool = False) -> Task:
        """The plan is fixed before the search, so what is found must not change the method that `auto` picks."""
        # A found column's kind can change how a declared one is coded. Once paid for, a weak fit beats a refusal.
        unsure = (*self.wanted, *(self.known.columns if paid else ()))
        request = replace(self.request, composed="the search for the schema", unsure=unsure)
        return tasks.fitting(request, self.known.merged(found), budget)

    @cached_property
    def _invented(self) -> Schema:
        """Bounds that the model suits. No one choice serves both exp(x) and cut(days / 365, [50]), so two are tried."""
        narrow = discovery.stand_in(self.wanted)
        if isinstance(self.request.model, str):
            try:
                self._task(narrow, self.budget)
            except HushbayesError:
                return self._checked(discovery.stand_in(self.wanted, wide=True))
        return narrow

    def _checked(self, invented: Schema) -> Schema:
        """A refusal must not quote the invented bounds, which the user never gave."""
        try:
            self._task(invented, self.budget)
        except BoundsError as error:
            if not (undeclared := [name for name in error.columns if name in self.wanted]):
                raise
            raise HushbayesError(
                f"{error.need}, and bounds that are found privately cannot be relied on for that. "
                f"Declare the bounds of {', '.join(map(repr, undeclared))} from public knowledge (--schema)."
            ) from None
        return invented

    def _planned(self) -> tuple[Plan, Charge, Budget, Task]:
        """The plan; the search's cost; and the fit's budget, with the fit on invented bounds and levels."""
        budget = self.budget
        invented = self._invented
        share = discovery.share_for(len(self.wanted), budget, self.request.rows)
        search = discovery.search_charge(budget, discovery.whole_mu(budget) * math.sqrt(share))
        rest = remainder(budget, search, self._task(invented, budget).cost)
        trial = self._task(invented, rest)
        return Plan(budget, [search, trial.cost]), search, rest, trial

    def rehearse(self, data: Any, dialect: Dialect, ledger: LedgerPath | None) -> Rehearsal:
        plan, _, _, trial = self._planned()
        check_header(data, trial.schema.columns, self.budget.unit, dialect)
        return rehearse({"": outline(trial, plan.shares[1], self.wanted)}, plan.cost, ledger)

    def release(
        self,
        data: Any,
        dialect: Dialect,
        entropy: Entropy,
        ledger: LedgerPath | None,
        one_row_each: bool,
        progress: bool,
    ) -> Release:
        plan, search, rest, trial = self._planned()
        booking = Booking(ledger, f"fit {self.request.subject}, finding {', '.join(self.wanted)}", plan.cost, entropy)
        declared = self.known.only(name for name in trial.schema.columns if name not in self.wanted)
        booking.table = admit(
            data, dialect, declared, plan.cost, one_row_each, trial.constants, self.wanted, together=True
        )
        finder = discovery.Finder(data, self.wanted, dialect, self.budget, entropy, declared_rows=self.request.rows)
        with custodian.once():
            self._review(trial, declared, data, dialect)
            plan.pay(booking)
            plan.accounts[0].charge(search)
            try:
                found = finder.run()
                try:
                    with custodian.paid():
                        task = self._task(found.schema, rest, paid=True)
                        fitted = task.read(data, dialect, entropy, plan.accounts[1], progress)()
                except HushbayesError as error:
                    raise found.explain(error) from None
            except discovery.NotFound as failure:
                if failure.found:
                    booking.file(failure.found.receipt)
                    booking.keep_schema(self.known.merged(failure.found.schema))
                raise
        release = _joined(plan, found, fitted)
        booking.file(release.receipt)
        return booking.kept(release)

    def _review(self, trial: Task, declared: Schema, data: Any, dialect: Dialect) -> None:
        """The fit reads the table only after the charge, so the stops that need nothing found are made here first."""
        if declared.columns:
            chunks = open_table(data, declared, dialect, self.budget.unit).chunks()
            total = sum((chunk.tally for chunk in chunks), Tally())
            custodian.review(total, declared, total.usable, censored=trial.censored)
        where = self.request.where
        if where is not None and not discovery.hints((), None, where, declared):
            cohort = Tabulated(trial.cost, *tabulator_of(declared, [Counts()], where), where)
            cohort.read(data, dialect, censored=trial.censored)
        with about("the fit that would follow the search for the schema"):
            trial.check_size(data, dialect)


def _joined(plan: Plan, found: discovery.Discovered, fitted: Release) -> Release:
    """The fit's own receipt takes the search for an earlier release. This one has it as its first part."""
    inner = fitted.receipt
    searched, rest = plan.shares
    cited = inner.found_schema or {"columns": {}, "found": []}
    new = found.schema.to_dict()
    (own,) = new["found"]
    earlier = [entry for entry in cited["found"] if entry["receipt"] != own["receipt"]]
    outdated = [citation(entry, plan.cost.neighbours) for entry in cited["found"] if entry not in earlier]
    receipt = replace(
        inner,
        epsilon=plan.cost.epsilon,
        delta=plan.cost.delta,
        mechanisms=(*composing.scaled(found.receipt.mechanisms, searched), *composing.scaled(inner.mechanisms, rest)),
        accountant=composing.accountant(plan, _TITLES, {_TITLES[1]: inner}),
        assumptions=(*(text for text in inner.assumptions if text not in outdated), *found.assumptions),
        found_schema={"columns": cited["columns"] | new["columns"], "found": [*earlier, {**own, "here": True}]},
    )
    warnings = (*budget_warnings(receipt), *found.warnings, *composing.own_warnings(fitted))
    transcript = (*found.transcript, *fitted.transcript)
    return replace(fitted, receipt=receipt, transcript=transcript, warnings=warnings)
