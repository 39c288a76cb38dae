"""A fit in two steps: all that needs no rows, and then the run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from hushbayes.api.admission import numbers_in
from hushbayes.api.curating import curate
from hushbayes.api.foresight import Gate, check_sufficient, try_plan
from hushbayes.api.names import check_unit_unused
from hushbayes.api.request import Request
from hushbayes.base import console
from hushbayes.base.arrays import Floats, Row
from hushbayes.base.errors import HushbayesError
from hushbayes.data.read import open_table
from hushbayes.inference.cell_shares import GAUSSIAN_SHARE, cell_shares, marks_of
from hushbayes.inference.choice import choose, waits_for_rows
from hushbayes.inference.method import Method
from hushbayes.inference.moments import noisy_moments
from hushbayes.models.formula.centring import Moments
from hushbayes.models.formula.expressions import condition
from hushbayes.models.formula.satisfiability import check_reach
from hushbayes.models.invented import invented_rows
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression
from hushbayes.privacy.accounting import compose
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Account, Charge
from hushbayes.privacy.curator import Curator
from hushbayes.privacy.record import check_found
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.sums.isolation import vet
from hushbayes.privacy.sums.partitions import Cutter
from hushbayes.privacy.sums.stores import Local
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings
from hushbayes.results.convergence import diagnose
from hushbayes.results.published import MOMENTS, PRIOR_WEIGHTS
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

_GAUSSIAN = ("score", "penalty", "hmc")  # the methods whose plan is Gaussian noise over all rows, and nothing else
_COUNT_SHARE = 0.001  # for the count of rows on which `auto` may wait


@dataclass(frozen=True)
class PreparedModel:
    """A fit that has passed every check that needs no rows."""

    request: Request
    budget: Budget
    model: Model
    description: Mapping[str, Any]
    schema: Schema  # of the columns in use alone
    cohort: Callable[[Row], Any] | None

    def method(self, rows: float | None) -> tuple[Method, str]:
        """The method and the reason for it. One that cannot fit this model refuses here."""
        method, reason = choose(self.request.method, self.model, self.budget, rows)
        if self.request.composed and self.request.method == "auto":
            reason = f"it composes exactly with {self.request.composed}, and its intervals allow for the noise"
            if method.name != "score":
                reason += f"; by itself, a model this large would get {method.name}"
            return choose("score", self.model, self.budget)[0], reason
        return method, reason

    @property
    def cost(self) -> Charge:
        """A method that samples rows has no ρ worth charging: sampling earns nothing at high orders."""
        if self.method(self.request.rows)[0].name in _GAUSSIAN:
            return compose.gaussian_charge(self.budget)
        return Charge(self.budget.epsilon, self.budget.delta, self.budget.neighbours, self.budget.unit)

    @property
    def censored(self) -> tuple[str, ...]:
        return self.model.censored

    @property
    def constants(self) -> Iterable[float]:
        request = self.request
        return [*self.model.constants, *numbers_in(self.description, request.priors, request.where, request.method)]

    def _check_size(self, rows: int) -> None:
        self.model.check_table(rows)
        self.check_sufficient(rows)

    def curator(self, data: Any, dialect: Dialect, entropy: Entropy, account: Account, progress: bool) -> Curator:
        """Read the table, with the checks that need its rows. Nothing is charged yet."""
        with jax.enable_x64(True):
            return curate(
                data,
                self.schema,
                dialect,
                self.budget,
                entropy,
                account,
                where=self.cohort,
                censored=self.censored,
                check_rows=self._check_size,
                progress=progress,
            )

    def public(self) -> dict[str, Any]:
        """What the receipt will list as public, as far as that is known before the run."""
        return self._public(*self.method(self.request.rows))

    def _public(self, method: Method, reason: str) -> dict[str, Any]:
        where = self.request.where
        rows = self.request.rows
        return {
            "model": self.description,
            "schema": self.schema.to_dict(),
            "method": {"name": method.name, "reason": reason, "settings": asdict(method)},  # type: ignore[call-overload]
            **({} if where is None else {"where": where}),
            **({} if rows is None else {"declared rows": rows}),
        }

    def check_sufficient(self, rows: int | None) -> None:
        """After a search for the schema has been paid for, wide intervals beat a refusal. `check_size` comes before."""
        if not self.request.unsure:
            check_sufficient(self.method(self.request.rows)[0], self.model, self.budget, rows)

    def check_size(self, data: Any, dialect: Dialect) -> None:
        if (method := self.method(self.request.rows)[0]).name != "score" or callable(self.request.model):
            source = open_table(data, self.schema, dialect, self.budget.unit)
            entropy = Entropy()
            store = Local(source.chunks, Cutter.drawn(entropy), source.in_memory)
            with jax.enable_x64(True):
                self.model.check_table(store.rows)
            try_plan(method, Curator(store, self.budget, entropy, account=Gate()))
            check_sufficient(method, self.model, self.budget, store.rows)

    def read(
        self, data: Any, dialect: Dialect, entropy: Entropy, account: Account, progress: bool
    ) -> Callable[[], Release]:
        gate = Gate()
        curator = self.curator(data, dialect, entropy, gate, progress)
        try_plan(self.method(self.request.rows)[0], curator)  # it may refuse a table as too large, or too small
        gate.account = account
        return partial(self.release, curator, progress)

    def _settled_method(self, curator: Curator) -> tuple[Method, str]:
        request = self.request
        undecided = request.method == "auto" and not request.composed and request.rows is None
        if undecided and waits_for_rows(self.model, self.budget):
            return self.method(float(curator.count(_COUNT_SHARE).value[0]))
        return self.method(request.rows)

    def release(self, curator: Curator, progress: bool) -> Release:
        """Charge the curator's account, and run the method."""
        with jax.enable_x64(True):
            self.method(self.request.rows)[0].plan(curator)
            # Only a Barker test with no pilot has no sums to share.
            count_cells = curator.count_cells(marks_of(self.schema), GAUSSIAN_SHARE) if curator.mu else None
            method, reason = self._settled_method(curator)
            moments = noisy_moments(self.model.centred, curator) if self.model.centred else {}
            model = _model(self.request, self.schema, moments) if moments else self.model
            with console.progress_bar(progress) as report:
                inference = method.run(model, curator, report)
            named = _named(model, inference.thetas)
            chains = {} if inference.chains is None else _named(model, inference.chains)
            described = replace(self, description=model.describe()) if moments else self
        shares, on_cells = (
            cell_shares(self.schema, count_cells(), self.budget.unit, self.censored) if count_cells else ({}, [])
        )
        convergence, doubts = diagnose(chains, widened=inference.widened) if chains else ({}, [])
        diagnostics = {**inference.diagnostics, **convergence, **shares}
        if isinstance(scaled := inference.model or model, Regression):
            diagnostics[PRIOR_WEIGHTS] = scaled.prior_weights()
        if moments:
            diagnostics[MOMENTS] = {name: {"mean": mean, "sd": sd} for name, (mean, sd) in moments.items()}
        receipt = curator.receipt(described._public(method, reason))
        warnings = (*budget_warnings(receipt), *inference.warnings, *doubts, *on_cells)
        return Release(named, receipt, curator.transcript(), warnings, diagnostics, chains=chains)


def _named(model: Model, thetas: Floats) -> dict[str, Floats]:
    """What the user named, by chain and draw."""
    chains, draws, size = thetas.shape
    values = model.values(thetas.reshape(-1, size))
    return {name: np.asarray(found).reshape(chains, draws, *found.shape[1:]) for name, found in values.items()}


def _model(request: Request, schema: Schema, moments: Moments | None = None) -> Model:
    model = request.model
    family = request.family
    priors = request.priors
    if callable(model):
        if family is not None or priors:
            raise HushbayesError("A NumPyro model states its own likelihood and priors, so give no family or priors.")
        from hushbayes.models.numpyro.model import NumPyroModel  # NumPyro is slow to import

        return NumPyroModel.compile(model, schema, moments)
    if not isinstance(model, str):
        raise HushbayesError(f"The model must be a formula or a NumPyro function, but it is a {type(model).__name__}.")
    if not isinstance(priors, Mapping | None):
        raise HushbayesError("priors maps names to priors, as in {'age': 'normal(0, 0.1)'}.")
    return Regression.compile(model, family, schema, priors or {}, moments)


def prepare(request: Request, schema: Schema, budget: Budget) -> PreparedModel:
    """Refuse all that can be refused without the table, which this never sees."""
    # This turns on float64 for this call alone, and leaves the user's own setting as it was.
    with jax.enable_x64(True):
        model = _model(request, schema)
        cohort = None if request.where is None else condition(request.where, schema)
        used = schema.only([*model.columns, *(cohort.columns if cohort else ())])
        check_unit_unused(budget.unit, used.columns)
        check_found(used, budget.unit)
        design = model.likelihood.design if isinstance(model, Regression) else None
        check_reach(cohort, used, design, request.unsure)
        if callable(request.model):
            vet(jax.value_and_grad(model.log_likelihood), np.zeros(model.size), invented_rows(used, 1))
        prepared = PreparedModel(request, budget, model, model.describe(), used, cohort)
        method, _ = prepared.method(request.rows)
        if model.centred and not getattr(method, "pilot", True):
            raise HushbayesError("center() and scale() are paid for from the pilot's share, so pilot cannot be 0.")
        prepared.check_sufficient(request.rows)
    return prepared
