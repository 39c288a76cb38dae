"""`study`: a description and several models, from one budget, under one charge and one receipt."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from hushbayes.api import composing, tasks
from hushbayes.api.admission import admit
from hushbayes.api.dry_run import Rehearsal, check_header, outline, rehearse
from hushbayes.api.fit import declared_rows
from hushbayes.api.request import Request, Task
from hushbayes.api.spending import LedgerPath
from hushbayes.api.study_file import Part, StudySource, about, read_study
from hushbayes.base import console
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy import custodian
from hushbayes.privacy.accounting.split import Plan, divide
from hushbayes.privacy.booking import Booking
from hushbayes.privacy.budget import Budget
from hushbayes.privacy.receipt import Mechanism, Receipt
from hushbayes.privacy.record import apart, citation
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.spent import saying_what_was_spent
from hushbayes.release.release import Release
from hushbayes.release.study import Study
from hushbayes.report.wording import ONE_BUDGET, budget_warnings
from hushbayes.schema.dialect import Dialect
from hushbayes.schema.schema import Schema

_STOPPED = "This study shows that a part stopped. That can depend on the table, and lies outside the guarantee."
_NEEDED = {
    "epsilon": "Add a line such as epsilon = 1 above its first part.",
    "schema": 'Add a line such as schema = "schema.toml". Its parts are checked against that before anything is spent; '
    "`hushbayes schema DATA --epsilon E` finds one privately.",
    "data": 'Add a line such as data = "table.csv", or name the table after the study.',
}


def _task(part: Part, schema: Schema, budget: Budget, rows: int | None) -> Task:
    settings = dict(part.settings)
    with about(f"the part {part.title!r}"):
        if part.kind == "describe":
            return tasks.describing(settings, schema, budget)
        tasks.check_pair(settings["formula"], settings.get("family"))
        method = tasks.method_with(settings.get("family"), settings.pop("method", "auto"), settings.pop("settings", {}))
        composed = "the study's other parts"
        request = Request(settings.pop("formula"), method=method, rows=rows, composed=composed, **settings)
        return tasks.fitting(request, schema, budget)


def _used(schema: Schema, ready: Iterable[Task]) -> Schema:
    return schema.only(dict.fromkeys(name for task in ready for name in task.schema.columns))


def _released(steps: Mapping[str, Callable[[], Release]]) -> dict[str, Release]:
    """The budget is spent by now, so one part's failure, of whatever kind, must not lose the others."""
    releases = {}
    for title, step in steps.items():
        try:
            releases[title] = step()
        except Exception as error:
            cause = str(error) if isinstance(error, HushbayesError) else type(error).__name__
            console.warn(f"The part {title!r} stopped, for a cause that is NOT FOR PUBLICATION: {cause}")
    if not releases:
        raise HushbayesError("Every part of the study stopped, as told above.")
    return releases


def _citations(found_schema: Mapping[str, Any] | None, plan: Plan) -> list[str]:
    return [citation(found, plan.cost.neighbours) for found in found_schema["found"]] if found_schema else []


def _receipt(title: str, used: Schema, plan: Plan, titles: Sequence[str], parts: Mapping[str, Release]) -> Receipt:
    """The study's, from its parts' own."""
    receipts = {name: part.receipt for name, part in parts.items()}
    mechanisms: list[Mechanism] = []
    for name, share in zip(titles, plan.shares, strict=True):
        own = (
            receipts[name].mechanisms
            if name in receipts
            else [Mechanism("stopped", "paid for, and not released", 1, {})]
        )
        mechanisms += composing.scaled(own, share, f"{name}: ")
    facts = dict.fromkeys(fact for receipt in receipts.values() for fact in receipt.public["facts"])
    each = {
        name: {k: v for k, v in receipt.public.items() if k not in ("facts", "schema")}
        for name, receipt in receipts.items()
    }
    public, found_schema = apart({"facts": list(facts), "study": title, "schema": used.to_dict(), "parts": each})
    # Each part cites a search for its own columns. Listed together, they would read as several costs.
    by_parts = {text for receipt in receipts.values() for text in _citations(receipt.found_schema, plan)}
    shared = (text for receipt in receipts.values() for text in receipt.assumptions if text not in by_parts)
    assumptions = dict.fromkeys([*shared, *_citations(found_schema, plan)])
    return replace(
        next(iter(receipts.values())),
        private=all(receipt.private for receipt in receipts.values()),
        epsilon=plan.cost.epsilon,
        delta=plan.cost.delta,
        public=public,
        mechanisms=tuple(mechanisms),
        accountant=composing.accountant(plan, titles, receipts),
        assumptions=(*assumptions, ONE_BUDGET, *[_STOPPED] * (len(parts) < len(titles))),
        found_schema=found_schema,
    )


def _assembled(title: str, used: Schema, plan: Plan, titles: Sequence[str], releases: Mapping[str, Release]) -> Study:
    receipt = _receipt(title, used, plan, titles, releases)
    shares = dict(zip(titles, plan.shares, strict=True))
    parts: dict[str, Release] = {}
    for name, release in releases.items():
        own = replace(
            release.receipt,
            private=receipt.private,
            epsilon=receipt.epsilon,
            delta=receipt.delta,
            mechanisms=composing.scaled(release.receipt.mechanisms, shares[name], f"{name}: "),
            accountant=receipt.accountant,
            assumptions=(*release.receipt.assumptions, ONE_BUDGET),
        )
        parts[name] = replace(release, receipt=own, warnings=composing.own_warnings(release))
    stopped = [f"The part {name!r} stopped. Its share of the budget is spent." for name in titles if name not in parts]
    return Study(parts, receipt, (*budget_warnings(receipt), *stopped), title)


@overload
def study(source: StudySource, data: Any = None, *, dry_run: Literal[True], **options: Any) -> Rehearsal: ...
@overload
def study(
    source: StudySource,
    data: Any = None,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    dry_run: Literal[False] = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Study: ...
@saying_what_was_spent()  # type: ignore[misc]
def study(
    source: StudySource,
    data: Any = None,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    one_row_each: bool = False,
    ledger: LedgerPath | None = None,
    dialect: Dialect | None = None,
    dry_run: bool = False,
    insecure_seed: int | None = None,
    progress: bool = True,
) -> Study | Rehearsal:
    """Check every part of a study, charge their one budget, and release them. `result["crude"]` is one part.

    A part that stops after the charge is left out, with a warning. Its share stays spent, and the others are released.

    Args:
        source: A study's TOML file, or a dict shaped like one.
        data: The table, in place of the study's own `data`.
        epsilon: The budget of all the parts together, in place of the study's own.
        delta: Likewise. It is 1e-6 if neither gives it.
        one_row_each: Says that every row is a different person, although an identifier repeats. So can the study.
        ledger: A ledger's file, which is charged once, before anything is computed, and refuses an overspend.
        dialect: How a text file is written, where that is ambiguous.
        dry_run: Return what would be done and charged. No row is read, and nothing is spent.
        insecure_seed: Makes the run repeatable, and so NOT private. For tests only.
        progress: Whether to show a progress bar.

    Raises:
        HushbayesError: For bad input in any part, before any budget is spent; or if every part stops.
    """
    written, parts = read_study(source)
    given = {"data": data, "epsilon": epsilon, "delta": delta}
    written |= {key: value for key, value in given.items() if value is not None}
    for key, remedy in _NEEDED.items():
        if key not in written and not (dry_run and key == "data"):
            raise HushbayesError(f"The study does not give its {key}. {remedy}")
    budget = Budget(**{key: written[key] for key in ("epsilon", "delta", "neighbours", "unit") if key in written})
    schema = Schema.of(written["schema"])
    rows = declared_rows(written.get("rows"))
    data = written.get("data")
    dialect = dialect or Dialect()
    entropy = Entropy(insecure_seed)

    kinds = [_task(part, schema, budget, rows).cost for part in parts]
    budgets = divide(budget, kinds, [part.weight for part in parts])
    ready = {part.title: _task(part, schema, own, rows) for part, own in zip(parts, budgets, strict=True)}
    plan = Plan(budget, [task.cost for task in ready.values()])
    check_header(data, _used(schema, ready.values()).columns, budget.unit, dialect)
    if dry_run:
        outlines = {
            title: outline(task, share) for (title, task), share in zip(ready.items(), plan.shares, strict=True)
        }
        return rehearse(outlines, plan.cost, ledger)

    title = written.get("title", "")
    booking = Booking(ledger, f"study {title or ', '.join(ready)}", plan.cost, entropy)
    constants = [constant for task in ready.values() for constant in task.constants]
    one_row_each = one_row_each or written.get("one_row_each", False)
    booking.table = admit(data, dialect, _used(schema, ready.values()), plan.cost, one_row_each, constants)
    steps = {}
    with custodian.once():
        for (name, task), share in zip(ready.items(), plan.accounts, strict=True):
            with about(f"the part {name!r}"):
                steps[name] = task.read(data, dialect, entropy, share, progress)
    plan.pay(booking)
    releases = _released(steps)
    # A found column's cost and seed reach the receipt through its parts, so a stopped part's columns stay out.
    result = _assembled(title, _used(schema, (ready[name] for name in releases)), plan, list(ready), releases)
    booking.file(result.receipt)
    return booking.kept(result)
