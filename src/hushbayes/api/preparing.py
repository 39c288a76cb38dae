"""A fit in two steps: all that needs no rows, and then the run."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from hushbayes.api import custodian
from hushbayes.api.curating import curate
from hushbayes.api.foresight import Gate, check_sufficient, try_plan
from hushbayes.api.names import check_unit_unused
from hushbayes.api.request import Request
from hushbayes.contract.account import Account, Charge
from hushbayes.contract.budget import Budget, Neighbours
from hushbayes.contract.dialect import Dialect
from hushbayes.contract.errors import HushbayesError
from hushbayes.contract.queries import Floats, Row
from hushbayes.contract.schema import Schema
from hushbayes.core.accounting import plans
from hushbayes.core.curator import Curator
from hushbayes.core.entropy import Entropy
from hushbayes.core.isolation import vet
from hushbayes.core.pieces import Cutter
from hushbayes.core.record import check_found
from hushbayes.core.stores import Local
from hushbayes.methods.choice import choose
from hushbayes.methods.method import Method
from hushbayes.models.formula.expressions import condition
from hushbayes.models.formula.reach import check_reach
from hushbayes.models.invented import invented_rows
from hushbayes.models.model import Model
from hushbayes.models.regression import Regression
from hushbayes.release.convergence import diagnose
from hushbayes.release.release import Release
from hushbayes.release.wording import PRIOR_WEIGHTS, budget_warnings
from hushbayes.tables.read import open_table

_GAUSSIAN = ("score", "penalty", "hmc")  # the methods whose plan is Gaussian noise over all rows, and nothing else


@dataclass(frozen=True)
class PreparedModel:
    """A fit that has passed every check that needs no rows."""

    request: Request
    budget: Budget
    model: Model
    description: Mapping[str, Any]
    schema: Schema  # of the columns in use alone
    cohort: Callable[[Row], Any] | None

    def method(self, rows: int | None) -> tuple[Method, str]:
        """The method and the reason for it. One that cannot fit this model refuses here."""
        method, reason = choose(self.request.method, self.model, self.budget, rows)
        if self.request.composed and self.request.method == "auto":
            reason = f"it composes exactly with {self.request.composed}, and its intervals allow for the noise"
            reason += "" if method.name == "score" else f"; by itself, a model this large would get {method.name}"
            return choose("score", self.model, self.budget)[0], reason
        return method, reason

    @property
    def cost(self) -> Charge:
        """A method that samples rows has no ρ worth charging: sampling earns nothing at high orders."""
        if self.method(self.request.rows)[0].name in _GAUSSIAN:
            return plans.gaussian_charge(self.budget)
        return Charge(self.budget.epsilon, self.budget.delta, self.budget.neighbours, self.budget.unit)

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
                declared_rows=self.request.rows,
                check_rows=self.model.check_table,
                progress=progress,
            )

    def public(self) -> dict[str, Any]:
        """What the receipt will list as public, as far as that is known before the rows are counted."""
        method, reason = self.method(self.request.rows)
        with suppress(HushbayesError):
            if self.budget.neighbours is Neighbours.REPLACE and self.method(1) != self.method(sys.maxsize):
                reason += "; but for a model this large, the choice waits for the number of rows"
        return self._public(method, reason)

    def _public(self, method: Method, reason: str) -> dict[str, Any]:
        where, rows = self.request.where, self.request.rows
        return {
            "model": self.description,
            "schema": self.schema.to_dict(),
            "method": {"name": method.name, "reason": reason, "settings": asdict(method)},  # type: ignore[call-overload]
            **({} if where is None else {"where": where}),
            **({} if rows is None else {"declared rows": rows}),
        }

    def _try_plan(self, curator: Curator) -> None:
        """`score` takes any table. Others may refuse one as too large to hold, or too small for their steps."""
        if (method := self.method(curator.rows)[0]).name != "score":
            with jax.enable_x64(True):
                try_plan(method, self.model, curator)

    def check_sufficient(self, rows: int | None) -> None:
        """After a search for the schema has been paid for, wide intervals beat a refusal. `check_size` comes before."""
        if not self.request.unsure:
            check_sufficient(self.method(rows)[0], self.model, self.budget, rows)

    def check_size(self, data: Any, dialect: Dialect) -> None:
        if callable(self.request.model) or self.method(self.request.rows)[0].name != "score":
            source, entropy = open_table(data, self.schema, dialect, self.budget.unit), Entropy()
            store = Local(source.chunks, Cutter.drawn(entropy), source.in_memory)
            with jax.enable_x64(True):
                self.model.check_table(store.rows)
            curator = Curator(store, self.budget, entropy, declared_rows=self.request.rows, account=Gate())
            self._try_plan(curator)
            check_sufficient(self.method(curator.rows)[0], self.model, self.budget, curator.rows)

    def read(
        self, data: Any, dialect: Dialect, entropy: Entropy, account: Account, progress: bool
    ) -> Callable[[], Release]:
        gate = Gate()
        curator = self.curator(data, dialect, entropy, gate, progress)
        self._try_plan(curator)
        self.check_sufficient(curator.rows)
        gate.account = account
        return partial(self.release, curator, progress)

    def _named(self, thetas: Floats) -> dict[str, Floats]:
        """What the user named, by chain and draw."""
        chains, draws, size = thetas.shape
        values = self.model.values(thetas.reshape(-1, size))
        return {name: np.asarray(found).reshape(chains, draws, *found.shape[1:]) for name, found in values.items()}

    def release(self, curator: Curator, progress: bool) -> Release:
        """Run the method, whose first step charges the curator's account."""
        with jax.enable_x64(True):
            method, reason = self.method(curator.rows)
            with custodian.progress_bar(progress) as report:
                inference = method.run(self.model, curator, report)
            named = self._named(inference.thetas)
            chains = {} if inference.chains is None else self._named(inference.chains)
        convergence, doubts = diagnose(chains, widened=inference.widened) if chains else ({}, [])
        noisy_count = "noisy count of people" if self.budget.unit else "noisy count of usable rows"
        counted = curator.rows or inference.diagnostics.get(noisy_count, 1)
        diagnostics = {**inference.diagnostics, **convergence}
        if isinstance(scaled := inference.model or self.model, Regression):
            diagnostics[PRIOR_WEIGHTS] = scaled.prior_weights()
        return Release(
            named,
            curator.receipt(self._public(method, reason)),
            curator.transcript(),
            (*budget_warnings(self.budget.epsilon, self.budget.delta, counted), *inference.warnings, *doubts),
            diagnostics,
            counted=counted,
            chains=chains,
        )


def _model(request: Request, schema: Schema) -> Model:
    model, family, priors = request.model, request.family, request.priors
    if callable(model):
        if family is not None or priors:
            raise HushbayesError("A NumPyro model states its own likelihood and priors, so give no family or priors.")
        from hushbayes.models.numpyro.model import NumPyroModel  # NumPyro is slow to import

        return NumPyroModel.compile(model, schema)
    if not isinstance(model, str):
        raise HushbayesError(f"The model must be a formula or a NumPyro function, but it is a {type(model).__name__}.")
    if not isinstance(priors, Mapping | None):
        raise HushbayesError("priors maps names to priors, as in {'age': 'normal(0, 0.1)'}.")
    return Regression.compile(model, family, schema, priors or {})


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
        prepared.method(request.rows)
        prepared.check_sufficient(request.rows)
    return prepared
