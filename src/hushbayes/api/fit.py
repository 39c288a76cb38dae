"""`fit`: a table and a model in, a release out."""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, overload

from hushbayes.api import discovery, tasks
from hushbayes.api.admission import admit
from hushbayes.api.dry_run import Rehearsal, check_header, outline, rehearse
from hushbayes.api.finding import Finding
from hushbayes.api.request import Request
from hushbayes.api.spending import LedgerPath, keeps_zcdp
from hushbayes.base.arguments import whole
from hushbayes.base.errors import HushbayesError
from hushbayes.data.read import column_names
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.release.release import Release
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema, SchemaSource

if TYPE_CHECKING:
    from hushbayes.inference.conjugate.settings import Settings
    from hushbayes.inference.method import Method

MOST_DECLARED = 10**15


def declared_rows(rows: int | None) -> int | None:
    """Two digits serve every use, and `len(data)` then does not publish the exact size."""
    return None if rows is None else int(float(f"{whole('rows', rows, most=MOST_DECLARED):.2g}"))


def _header(data: Any, dialect: Dialect) -> tuple[str, ...]:
    """It tells which of a function's optional arguments are columns. A table that cannot be opened is refused later."""
    try:
        return column_names(data, dialect)
    except HushbayesError:
        return ()


@contextmanager
def _unquoted_levels(wanted: Container[str], written: str) -> Iterator[None]:
    """In `sex == female`, the level is taken for a column, which the table then lacks."""
    try:
        yield
    except HushbayesError as error:
        for compared in re.findall(r"[=!]=\s*\w+|\bin\s*\[[^\]]*", written):
            for word in re.findall(r"\w+", compared):
                if word in wanted and f"no column {word!r}" in str(error):
                    raise HushbayesError(f"{error} If it is a level, put it in quotes: {word!r}.") from None
        raise


@overload
def fit(model: Any, data: Any, *, dry_run: Literal[True], **options: Any) -> Rehearsal: ...
@overload
def fit(
    model: Any,
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-6,
    family: str | None = None,
    schema: SchemaSource | None = None,
    priors: Mapping[str, Any] | None = None,
    method: "str | Method | Settings" = "auto",
    neighbours: str = "replace",
    where: str | None = None,
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    rows: int | None = None,
    dialect: Dialect | None = None,
    dry_run: Literal[False] = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Release: ...
@saying_what_was_spent()  # type: ignore[misc]
def fit(
    model: Any,
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-6,
    family: str | None = None,
    schema: SchemaSource | None = None,
    priors: Mapping[str, Any] | None = None,
    method: "str | Method | Settings" = "auto",
    neighbours: str = "replace",
    where: str | None = None,
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    rows: int | None = None,
    dialect: Dialect | None = None,
    dry_run: bool = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Release | Rehearsal:
    """Fit `model` to `data` under (epsilon, delta)-differential privacy. Each call spends its budget again.

    Args:
        model: A formula, such as "smoker ~ age + education", a NumPyro function whose arguments are named after
            columns, or for a conjugate family one column's name.
        data: The path of a CSV, Parquet, Excel, Stata or SPSS file, a folder or glob of them, or a frame.
        epsilon: The privacy budget. Smaller is more private, and gives wider intervals.
        delta: The chance allowed for the privacy promise to fail. 1e-6 is usual.
        family: For a formula, "gaussian", "bernoulli", "binomial", "poisson", "negativebinomial" or "survival". For a
            column, "beta-bernoulli", "dirichlet-categorical" or "normal-mean".
        schema: Each column's public bounds or levels: a TOML file, a dict shaped like one, or a `Schema`. Columns
            that it leaves out are found privately, from a share of the budget; `release.schema` then serves later fits.
        priors: From a coefficient's or a term's name to a prior, such as {"age": "normal(0, 0.1)"}.
        method: "auto", a method's name, or its settings, such as `Score(draws=500)`.
        neighbours: "replace" hides any change in one person's values. "add-remove" hides whether they are there, which
            at the same epsilon promises less, and needs less noise.
        where: A condition that picks a cohort, such as "age >= 65".
        unit: The column that names each person, where a person may have many rows.
        one_row_each: Says that every row is a different person, although an identifier repeats.
        ledger: A ledger's file, which is charged before anything is computed, and refuses an overspend. The default
            ledger keeps every release in any case.
        rows: A number of rows that is public knowledge, and so may guide the method. It is rounded to two digits.
        dialect: How a text file is written, where that is ambiguous.
        dry_run: Return what would be done and charged. No row is read, nothing is spent, and `data` may be None.
        insecure_seed: Makes the run repeatable, and so NOT private. For tests only.
        progress: Whether to show a progress bar.

    Raises:
        HushbayesError: For bad input. Its message ends by saying whether budget was spent.
    """
    budget = Budget(epsilon, delta, Neighbours.named(neighbours), unit)
    entropy = Entropy(insecure_seed)
    declared = declared_rows(rows)
    known = Schema({}) if schema is None else Schema.of(schema)
    dialect = dialect or Dialect()
    tasks.check_order(model, data)
    tasks.check_pair(model, family, known.columns)
    composed = "a zCDP ledger's other charges" if keeps_zcdp(ledger) else ""
    request = Request(model, family, priors, method, where, declared, composed)
    header = _header(data, dialect) if callable(model) else ()
    if wanted := discovery.hints(model, family, where, known, priors, header):
        # First, since a misspelt name is the likeliest cause. The declared columns show which line is the header.
        with _unquoted_levels(wanted, f"{model} {where}"):
            check_header(data, discovery.hints(model, family, where, Schema({}), priors, header), unit, dialect)
        finding = Finding(request, known, wanted, budget)
        if dry_run:
            return finding.rehearse(data, dialect, ledger)
        return finding.release(data, dialect, entropy, ledger, one_row_each, progress)
    task = tasks.fitting(request, known, budget)
    if dry_run:
        check_header(data, task.schema.columns, unit, dialect)
        return rehearse({"": outline(task, 1.0)}, task.cost, ledger)
    booking = Booking(ledger, f"fit {request.subject}", task.cost, entropy)
    booking.table = admit(data, dialect, task.schema, task.cost, one_row_each, task.constants)
    return booking.kept(task.read(data, dialect, entropy, booking, progress)())
