"""Finding a schema privately, by itself or as the first part of a release."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hushbayes.api import clusters
from hushbayes.api.admission import admit
from hushbayes.api.names import check_unit_unused, column_list
from hushbayes.api.spending import LedgerPath
from hushbayes.api.template import header_names
from hushbayes.base import console
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.data.votes import read_votes
from hushbayes.inference.discovery import search
from hushbayes.models.families import usual_name
from hushbayes.models.formula import hints as formula_hints
from hushbayes.privacy import pollster
from hushbayes.privacy.accounting import gdp
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.charge import Charge, as_written, rounded
from hushbayes.privacy.mechanisms.threshold import FEWEST_VOTES
from hushbayes.privacy.receipt import Mechanism, Receipt
from hushbayes.privacy.record import Record
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.hints import Hint, Use
from hushbayes.schema.schema import Column, Date, Found, Numeric, Schema, SchemaSource, days, folded

MAX_COLUMNS = 500
# A search takes the share of μ² at which a level of 1 person in 40 has an even chance to be named, within these limits.
_SMALL_LEVEL = 1 / 40
_LEAST_SHARE = 0.05
_MOST_SHARE = 1 / 3
_SHARE_WITHOUT_ROWS = 0.2

ASSUMPTIONS = (
    f"Levels that were found privately passed a threshold. A level of under {FEWEST_VOTES} people never does, and one "
    "of just that many does with a chance that is part of delta. The transcript holds only the counts that passed.",
)
# What a model of one column needs it to be.
_ONE_COLUMN = {"beta-bernoulli": Use.BINARY, "dirichlet-categorical": Use.LEVELS, "normal-mean": Use.NUMBER}


def _listed(name: str, use: Use) -> formula_hints.Mention:
    """A column in a list of columns, where C(name) asks for levels."""
    levels = re.fullmatch(r"C\((.+)\)", name)
    return (levels[1], Hint(Use.LEVELS)) if levels else (name, Hint(use))


def hints(
    model: Any, family: str | None, where: str | None, known: Schema, priors: Any = None, header: Sequence[str] = ()
) -> dict[str, Hint]:
    """What is to be found: the columns that the model or the cohort uses, and `known` lacks.

    `model` is a formula, a NumPyro function, or the name of a column or a list of them. A function's argument that
    defaults to None, as an outcome often does, is a column if the `header` has it.
    """
    family = usual_name(family)
    mentions: list[formula_hints.Mention] = []
    if callable(model):
        arguments = inspect.signature(model).parameters.values()
        optional = {one.name for one in arguments if one.default is None and folded(one.name) in map(folded, header)}
        plain = (one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
        mentions = [(one.name, Hint()) for one in plain if one.default is one.empty or one.name in optional]
    elif isinstance(model, str) and family not in _ONE_COLUMN:
        mentions = formula_hints.formula_mentions(model, family)
    elif isinstance(model, Sequence):
        names = [model.strip().strip("`")] if isinstance(model, str) else model
        mentions = [_listed(str(name), _ONE_COLUMN.get(family, Use.ANY)) for name in names]
    if isinstance(priors, Mapping):
        mentions += formula_hints.prior_mentions(priors, dict(mentions))
    mentions += [] if where is None else formula_hints.condition_mentions(where)
    wanted = {name: hint for name, hint in formula_hints.merged(mentions).items() if name not in known.columns}
    declared = {folded(name): name for name in known.columns}
    for name in wanted:
        if folded(name) in declared:
            raise HushbayesError(f"The schema has no column {name!r}. Did you mean {declared[folded(name)]!r}?")
    return wanted


def _widened(column: Column) -> Column:
    if isinstance(column, Date):
        return Date(min(column.lower, days("1800-01-01")), max(column.upper, days("2200-01-01")))
    return Numeric(column.lower, max(column.upper, 1e6)) if isinstance(column, Numeric) else column


def stand_in(wanted: Mapping[str, Hint], wide: bool = False) -> Schema:
    """Invented entries, against which a model can be checked before anything is spent."""
    columns = {name: search.stand_in(hint) for name, hint in wanted.items()}
    return Schema({name: _widened(column) if wide else column for name, column in columns.items()})


def threshold_delta(budget: Budget) -> float:
    return rounded(as_written(budget.delta) / 10, up=False)


def _other_delta(budget: Budget) -> float:
    return rounded(as_written(budget.delta) * 9 / 10, up=False)


def whole_mu(budget: Budget) -> float:
    return gdp.mu_of(budget.epsilon, _other_delta(budget))


def search_charge(budget: Budget, mu: float) -> Charge:
    """The cost of a search whose noise has `mu`, with its thresholds' δ."""
    rho = mu**2 / 2 * (1 + 1e-14)
    return Charge(
        budget.epsilon, budget.delta, budget.neighbours, budget.unit, rho, threshold_delta(budget), gaussian=True
    )


def _threshold(columns: int, budget: Budget, share: float) -> float:
    """About how many people it takes to name a level."""
    mu = whole_mu(budget) * math.sqrt(share * (1 - search.FIRST_SHARE))
    return pollster.threshold(pollster.sensitivity(columns, budget.neighbours) / mu, columns, threshold_delta(budget))


def share_for(columns: int, budget: Budget, rows: int | None) -> float:
    """The share of a release's μ² that its search takes. `rows` is the number of people, if that was declared."""
    if rows is None:
        return _SHARE_WITHOUT_ROWS
    needed = (_threshold(columns, budget, 1.0) / (_SMALL_LEVEL * rows)) ** 2
    return min(max(round(needed, 2), _LEAST_SHARE), _MOST_SHARE)


@dataclass(frozen=True)
class Discovered:
    """What a search released. `receipt` is of the search alone; the shares in `mechanisms` are of the whole budget."""

    schema: Schema
    receipt: Receipt
    mechanisms: tuple[Mechanism, ...]
    transcript: tuple[Floats, ...]
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...] = ASSUMPTIONS

    def explain(self, error: HushbayesError | str) -> "NotFound":
        """A failure that came after the charge, with what the charge bought."""
        message = f"{error}\nThis came after the private search for the schema."
        if self.schema.columns:
            cost = {key: getattr(self.receipt, key) for key in ("private", "epsilon", "delta", "neighbours", "unit")}
            short = Schema(self.schema.columns, (Found(tuple(self.schema.columns), cost),))
            message += f" To use what it found for free, save this as a schema:\n\n{short.to_toml()}"
        return NotFound(message.rstrip(), self)


class NotFound(HushbayesError):
    """The schema that was found does not serve.

    What it says of the search is released. If a later check on the rows is its cause, that part is not for publication.
    """

    def __init__(self, message: str, found: Discovered | None = None) -> None:
        super().__init__(message)
        self.found = found


class Finder:
    """A search for the columns in `wanted`. Making one reads the rows, and makes every stop that is free.

    Its cost is that of `core.pollster.Pollster` at `mu` and `delta`, which follow from public facts alone.
    """

    def __init__(
        self,
        data: Any,
        wanted: Mapping[str, Hint],
        dialect: Dialect,
        budget: Budget,
        entropy: Entropy,
        declared_rows: int | None = None,
        *,
        share: float | None = None,
        all_needed: bool = True,
    ) -> None:
        unit = budget.unit
        if clusters.is_spread(data):
            raise HushbayesError(
                "A schema cannot be found on a cluster. Declare these columns, or find them from the table's files."
            )
        if len(wanted) > MAX_COLUMNS:
            raise HushbayesError(f"At most {MAX_COLUMNS} columns can be found at once. Name fewer (--columns).")
        check_unit_unused(unit, wanted)
        self._wanted = wanted
        self._budget = budget
        self._entropy = entropy
        uses = {name: hint.use for name, hint in wanted.items()}
        self._votes, people = read_votes(data, uses, dialect, unit, entropy.words, all_needed=all_needed)
        self.share = share or share_for(len(wanted), budget, declared_rows)
        self.mu = whole_mu(budget) * math.sqrt(self.share)
        self.delta = threshold_delta(budget)
        least = _threshold(len(wanted), budget, self.share)
        if people < 3 * least:  # the exact count may stop the run, but sets nothing
            raise HushbayesError(
                f"At epsilon = {budget.epsilon:g} it takes about {3 * least:,.0f} people to find the schema of "
                f"{', '.join(map(repr, list(wanted)[:12]))}{', ...' * (len(wanted) > 12)} privately, and there are "
                "fewer. Declare bounds or levels from public knowledge (--schema), which is free: "
                "`hushbayes schema DATA` prints a template."
            )
        for name, hint in wanted.items() if all_needed else ():
            has_levels = None if hint.use is Use.ANY else hint.use in search.WITH_LEVELS
            if self._votes[name].largest_group(has_levels) < least / 5:
                raise HushbayesError(
                    f"Column {name!r} cannot be found privately at this budget: it holds identifiers or free text, or "
                    "too few of its cells are filled. Declare it in a schema, or leave it out."
                )

    def _receipt(self, record: Record) -> Receipt:
        budget = self._budget
        alone = self.share == 1
        own = budget.epsilon if alone else rounded(gdp.epsilon_of(self.mu, _other_delta(budget)), up=True, digits=3)
        plan = [{"kind": "gaussians", "mu": self.mu}]
        part = {} if alone else {"part of a release at epsilon": budget.epsilon}
        return record.receipt(
            private=self._entropy.private,
            epsilon=own,
            delta=budget.delta,
            neighbours=budget.neighbours,
            accountant={"name": "exact Gaussian", "plan": plan, "mu": self.mu, "threshold delta": self.delta, **part},
            public={},
            assumptions=ASSUMPTIONS,
            unit=budget.unit,
        )

    def search(self) -> tuple[Discovered, list[str]]:
        """What was found, and why the other columns were not. Call it once, after the charge."""
        votes = self._votes
        self._votes = {}
        poll = pollster.Pollster(votes, self.mu, self.delta, self._budget.neighbours, self._entropy)
        findings = search.search(poll, self._wanted)
        receipt = self._receipt(poll.record)
        schema = Schema(findings.columns, (Found(tuple(findings.columns), receipt.to_dict()),))
        mechanisms = tuple(replace(one, share=one.share * self.share) for one in receipt.mechanisms)
        return Discovered(
            schema, receipt, mechanisms, poll.record.transcript(), tuple(findings.warnings)
        ), findings.failures

    def run(self) -> Discovered:
        """Every column, or else `NotFound`. Call it once, after the charge."""
        found, failures = self.search()
        if failures:
            raise found.explain(f"{' '.join(failures)} Declare it in a schema, leave it out, or raise epsilon.")
        return found


@saying_what_was_spent()
def find_schema(
    data: Any,
    *,
    epsilon: float,
    delta: float = 1e-6,
    columns: str | Sequence[str] | None = None,
    schema: SchemaSource | None = None,
    neighbours: str = "replace",
    unit: str | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    insecure_seed: int | None = None,
) -> Schema:
    """Find columns' types, bounds and levels under (epsilon, delta)-differential privacy.

    Later releases use the result for free, and their receipts cite this cost. A column that cannot be found, such as
    one of identifiers, is left out with a warning on standard error.

    Args:
        columns: The columns to find; by default, all. "C(ward)" asks for the levels of a column of numeric codes.
        schema: What is known already. Its columns are kept as they are, and cost nothing.

    The other arguments are `fit`'s.
    """
    budget = Budget(epsilon, delta, Neighbours.named(neighbours), unit)
    entropy = Entropy(insecure_seed)
    known = Schema({}) if schema is None else Schema.of(schema)
    dialect = dialect or Dialect()
    if columns is None:
        taken = {folded(name) for name in (*known.columns, unit or "")}
        wanted = {name: Hint() for name in header_names(data, dialect) if folded(name) not in taken}
    else:
        wanted = hints(list(column_list(columns)), None, None, known)
    if not wanted:
        raise HushbayesError("No column is left to find: the schema has them all.")
    check_unit_unused(unit, wanted)

    cost = search_charge(budget, whole_mu(budget))
    booking = Booking(ledger, f"schema {', '.join(wanted)}", cost, entropy)
    booking.table = admit(data, dialect, Schema({}), cost, one_row_each, to_find=wanted)
    finder = Finder(data, wanted, dialect, budget, entropy, share=1.0, all_needed=columns is not None)
    booking.charge(cost)
    found, failures = finder.search()
    booking.file(found.receipt)
    if not found.schema.columns:
        raise found.explain(" ".join(failures))
    for warning in (*found.warnings, *(f"{failure} It is left out." for failure in failures)):
        console.warn(warning)
    booking.keep_schema(schema := known.merged(found.schema))
    return schema
