"""Conjugate fits: one column's shares or mean, with the noise in one of four places."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hushbayes.api.accuracy import accuracy
from hushbayes.api.tabulating import Tabulated, tabulator_of
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.inference.conjugate.families import FAMILIES, Family, Mean, Shares, family_of
from hushbayes.inference.conjugate.inference import Released, candidates_after, infer
from hushbayes.inference.conjugate.settings import OPS, Counted, Hellinger, Input, Output, Settings, configured
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.budget import SMALLEST_EPSILON, Budget, Neighbours
from hushbayes.privacy.charge import Account, Charge, Unrecorded, as_written
from hushbayes.privacy.receipt import Mechanism
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import tempering
from hushbayes.privacy.samplers.exponential import MOST_CANDIDATES
from hushbayes.privacy.sums.tabulator import Totals
from hushbayes.privacy.teller import Teller, each_draw, renyi_charge
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

MOST_VALUES = 20_000_000  # in the draws
MOST_CHOICES = 100_000  # that `ops` makes exactly, at a fifth of a millisecond each
_BETTER = "Use the method output, which is more accurate too."


@dataclass(frozen=True)
class PreparedConjugate(Tabulated):
    """Read once with `read`. Each `release` then spends the budget again."""

    model: Family
    method: Settings
    reason: str

    def public(self) -> dict[str, Any]:
        method = {"name": self.method.name, "reason": self.reason, "settings": asdict(self.method)}
        return {"model": self.model.describe(), "method": method, **super().public()}

    def read(self, data: Any, dialect: Dialect, progress: bool = False, *, censored: Collection[str] = ()) -> Totals:
        totals = super().read(data, dialect, progress, censored=censored)
        self._check_size(totals)
        return totals

    def _check_size(self, totals: Totals) -> None:
        if isinstance(self.method, Hellinger):
            size = self.model.candidates(totals.tally.rows, False).size  # the number of rows is public here
            if size > MOST_CANDIDATES or size * self.model.tabulation.cells > 4 * MOST_CANDIDATES:
                raise HushbayesError(
                    f"The table could give too many posteriors for hellinger to choose among. {_BETTER}"
                )

    def exact(self, totals: Totals, rng: np.random.Generator, draws: int = 4_000) -> dict[str, Floats]:
        """Draws of the exact posterior. They are NOT private."""
        return self.model.named(self.model.plain(rng, totals.sums[0][0, :-1], draws))

    def _tell(self, totals: Totals, teller: Teller) -> Released:
        model = self.model
        method = self.method
        cells = totals.sums[0][0, :-1]
        rows = teller.public_rows(totals) if isinstance(method, Counted) else None

        def released() -> Released:
            return Released(teller.mechanisms, teller.transcript(), rows, self.where is not None)

        if isinstance(method, Output):
            teller.laplace(cells, "the sufficient statistics", 1 - self.cells_share)
        elif isinstance(method, OPS):
            teller.sample(cells, _tempered(model, method), "draws from the tempered posterior", method.draws)
        elif isinstance(method, Input) and isinstance(model, Mean):
            teller.gaussian(
                cells, "the sum of the rows, each with its own noise", each_of_rows=teller.public_rows(totals)
            )
        else:
            if share := as_written(method.count_share):
                teller.laplace(cells.sum(keepdims=True), "the number of usable rows", share)
            if isinstance(method, Input):
                teller.respond(
                    cells, teller.public_rows(totals), "the counts of the rows' randomized answers", 1 - share
                )
            else:
                among = candidates_after(model, method, released())
                teller.pick(cells, among, "a posterior near the table's", 1 - share)
        return released()

    def answers(self, totals: Totals, entropy: Entropy) -> tuple[Floats, ...]:
        """The transcript alone, charged to nothing: for audits, on invented tables."""
        self._tell(totals, teller := Teller(self.cost, entropy, Unrecorded()))
        self._cells(totals, teller)
        return teller.transcript()

    def _cells(self, totals: Totals, teller: Teller) -> tuple[dict[str, Any], list[str]]:
        """The other methods stand for published ones, and keep their whole budget."""
        return self.count_cells(totals, teller) if isinstance(self.method, Output) else ({}, [])

    def release(self, totals: Totals, entropy: Entropy, account: Account) -> Release:
        self._check_size(totals)
        teller = Teller(self.cost, entropy, account)
        released = self._tell(totals, teller)
        shares, on_cells = self._cells(totals, teller)
        receipt = teller.receipt(self.public())
        draws, warnings, diagnostics = infer(
            np.random.default_rng(entropy.below(2**128)), self.model, self.method, released
        )
        return Release(
            {name: values[None] for name, values in draws.items()},
            receipt,
            teller.transcript(),
            (*budget_warnings(receipt), *warnings, *on_cells),
            {**diagnostics, **shares, "accuracy bound": self._bound(released.mechanisms[-1], released.rows)},
        )

    def _bound(self, used: Mechanism, rows: int | None) -> dict[str, Any]:
        """The accuracy bound of the main mechanism, from the receipt's values."""
        model = self.model
        given = used.parameters
        cost = self.cost
        unit = 1.0
        cells = model.tabulation.cells
        epsilon = max(cost.epsilon * used.share, SMALLEST_EPSILON)
        if used.kind == "randomized response":
            found = accuracy(used.kind, epsilon=epsilon, rows=rows, levels=cells)
            error = "the error that the responses put in each level's share of the table's rows"
        elif used.kind == "exponential":
            found = accuracy(
                used.kind, epsilon=epsilon, sensitivity=given["sensitivity"], candidates=given["candidates"]
            )
            error = "the chosen posterior's distance from the table's, beyond the nearest candidate's,"
            found = replace(found, alpha=min(found.alpha, 1.0))
            error += " which never exceeds 1," * (found.alpha == 1)
        elif isinstance(self.method, OPS):
            epsilon = max(float(each_draw(cost, used.count)), SMALLEST_EPSILON)
            sizes = {"candidates": given["points"], "count": used.count * _tempered(model, self.method).choices}
            found = accuracy("exponential", epsilon=epsilon, sensitivity=epsilon / 2, **sizes)
            error = "the shortfall of each draw's tempered log posterior from the grid's highest, in each split,"
        else:
            sensitivity = given["sensitivity"] * (rows**0.5 if rows and cost.gaussian else 1)
            found = accuracy(used.kind, epsilon=epsilon, delta=cost.delta, sensitivity=sensitivity, count=cells)
            error = "the noise in each level's count"
            if isinstance(model, Mean):
                error = f"the noise in the sum of {model.column!r}, measured from either bound,"
                unit = model.width
        return {**found.to_dict(), "statement": found.sentence(error, unit), "alpha": found.alpha * unit}


def _tempered(model: Family, method: OPS) -> tempering.Shares | tempering.Mean:
    if isinstance(model, Shares):
        return tempering.Shares(model.prior, method.edge, method.points)
    return tempering.Mean(model.centre, model.spread, model.sigma, method.points)


def _check(model: Family, method: Settings, budget: Budget, where: str | None) -> None:
    cells = model.tabulation.cells
    if budget.unit is not None:
        raise HushbayesError(
            "A conjugate family treats rows as independent, so with several rows a person its intervals would be too "
            f"narrow. With a unit, use describe, or a formula such as '{model.column} ~ 1'."
        )
    if isinstance(method, Counted) and budget.neighbours is not Neighbours.REPLACE:
        raise HushbayesError(
            f"{method.name} cannot run under add-remove: it uses the exact number of rows, which is secret there. "
            + _BETTER
        )
    if isinstance(method, Counted) and where is not None and not method.count_share:
        raise HushbayesError("count_share = 0 takes every row for usable, which a cohort is not. Leave it at 0.1.")
    if isinstance(method, Hellinger) and method.distance == "tv" and cells > 2:
        raise HushbayesError("Total variation between Dirichlets has no exact form. Use the distance hellinger.")
    most = MOST_CHOICES // (cells - 1) if isinstance(method, OPS) else MOST_VALUES // cells
    if method.draws > most:
        raise HushbayesError(f"With {cells:,} levels, {method.name} gives at most {most:,} draws. Set draws lower.")


def _cost(model: Family, method: Settings, budget: Budget) -> Charge:
    if isinstance(method, Input) and isinstance(model, Mean):
        return compose.gaussian_charge(budget)
    if isinstance(method, OPS) and method.form == "renyi":
        return renyi_charge(budget)
    return compose.pure_charge(budget.epsilon, budget.neighbours)


def prepare(
    column: Any,
    family: str,
    schema: Schema,
    budget: Budget,
    *,
    priors: Mapping[str, Any] | None = None,
    method: Any = "auto",
    settings: Mapping[str, Any] | None = None,
    where: str | None = None,
    unsure: tuple[str, ...] = (),
) -> PreparedConjugate:
    """Refuse all that can be refused without the table, which this never sees."""
    if family not in FAMILIES:
        raise HushbayesError(f"{family!r} is not a conjugate family. They are {', '.join(FAMILIES)}.")
    model = family_of(column, family, schema, priors)
    reason = "noise on the sufficient statistics is the most accurate" if method == "auto" else "it was asked for"
    if not isinstance(method, Settings):
        method = configured(str(getattr(method, "name", method)), settings or {})
    _check(model, method, budget, where)
    used, tabulator = tabulator_of(schema, [model.tabulation], where, unsure=unsure)
    return PreparedConjugate(_cost(model, method, budget), used, tabulator, where, model, method, reason)
