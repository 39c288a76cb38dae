"""From a request to the task that will answer it. JAX is imported only for a model that needs it."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from glob import glob
from typing import Any

from hushbayes.api.admission import numbers_in
from hushbayes.api.request import Request, Task
from hushbayes.base.errors import HushbayesError
from hushbayes.data.paths import TABLE_SUFFIXES
from hushbayes.inference.conjugate.families import FAMILIES
from hushbayes.models.families import usual_name
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.charge import Account, Charge
from hushbayes.privacy.rng import Entropy
from hushbayes.release.release import Release
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema


@dataclass(frozen=True)
class _Tabulating:
    """A conjugate fit or a description, which keeps the table's totals between reading and releasing."""

    prepared: Any
    censored = ()

    @property
    def cost(self) -> Charge:
        cost: Charge = self.prepared.cost
        return cost

    @property
    def schema(self) -> Schema:
        schema: Schema = self.prepared.schema
        return schema

    @property
    def constants(self) -> Iterable[float]:
        return numbers_in([value for key, value in self.public().items() if key != "schema"])

    def public(self) -> dict[str, Any]:
        return dict(self.prepared.public())

    def check_size(self, data: Any, dialect: Dialect) -> None:
        """Only `hellinger` has a largest table, and that depends on the number of levels."""

    def read(
        self, data: Any, dialect: Dialect, entropy: Entropy, account: Account, progress: bool
    ) -> Callable[[], Release]:
        return partial(self.prepared.release, self.prepared.read(data, dialect, progress), entropy, account)


def conjugate_family(family: object) -> str | None:
    """The family's usual spelling, if it is a conjugate one."""
    name = usual_name(family)
    return name if name in FAMILIES else None


def is_table(given: object) -> bool:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given).lower().endswith((*TABLE_SUFFIXES, ".gz"))
    return hasattr(type(given), "columns")


def check_order(model: object, data: object) -> None:
    """The command takes the table first and Python the model, so the two are easily swapped."""
    if is_table(model) and (callable(data) or (isinstance(data, str) and not is_table(data) and not glob(data))):
        raise HushbayesError(
            "The table and the model seem to be swapped. The command is `hushbayes fit DATA MODEL`, and in Python it "
            "is hb.fit(model, data)."
        )


def check_pair(model: object, family: object, columns: Container[str] = ()) -> None:
    """A conjugate family takes a column, and any other a formula. A slip in either would be blamed on the other."""
    if isinstance(model, str) and (model.isidentifier() or model in columns) and not conjugate_family(family):
        written = model if model.isidentifier() else f"`{model}`"
        raise HushbayesError(
            f"{model!r} is a column, not a formula. Write '{written} ~ 1' with its predictors in place of the 1, or "
            f"give a family for one column: {', '.join(FAMILIES)}."
        )
    if conjugate_family(family) and (not isinstance(model, str) or " ~ " in model):
        raise HushbayesError(f"The family {family} models one column, so give just that column's name.")


def method_with(family: str | None, method: Any, settings: Mapping[str, Any]) -> Any:
    """A method's name and its settings, as `fit` takes them."""
    if not settings:
        return method
    if conjugate_family(family):
        from hushbayes.inference.conjugate import settings as conjugate

        return conjugate.configured(str(method), settings)
    if method == "auto":
        raise HushbayesError("A setting belongs to one method, so name that method: --method score.")
    from hushbayes.inference import choice

    return choice.configured(str(method), settings)


def fitting(request: Request, schema: Schema, budget: Budget) -> Task:
    if family := conjugate_family(request.family):
        from hushbayes.api import conjugate

        given: dict[str, Any] = {"priors": request.priors, "method": request.method, "where": request.where}
        return _Tabulating(conjugate.prepare(request.model, family, schema, budget, unsure=request.unsure, **given))
    from hushbayes.api import preparing

    return preparing.prepare(request, schema, budget)


def describing(settings: Mapping[str, Any], schema: Schema, budget: Budget) -> Task:
    """A study's description, whose noise is Gaussian by default so that it composes exactly with the models'."""
    from hushbayes.api import describe

    if settings.get("mechanism", "auto") != "auto":
        return _Tabulating(describe.prepare(schema, budget, **settings))
    prepared = describe.prepare(schema, budget, **{**settings, "mechanism": "gaussian"})
    return _Tabulating(replace(prepared, reason="it composes exactly with the study's other parts"))
