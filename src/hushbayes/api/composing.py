"""One receipt, and one set of warnings, for releases that shared a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hushbayes.privacy.accounting.split import Plan
from hushbayes.privacy.receipt import Mechanism, Receipt
from hushbayes.release.release import Release
from hushbayes.report.wording import budget_warnings


def scaled(mechanisms: Sequence[Mechanism], share: float, prefix: str = "") -> tuple[Mechanism, ...]:
    """The mechanisms of a part that had `share` of the budget."""
    return tuple(replace(each, share=each.share * share, purpose=prefix + each.purpose) for each in mechanisms)


def accountant(plan: Plan, titles: Sequence[str], receipts: Mapping[str, Receipt]) -> dict[str, Any]:
    """The plan, in which each part whose cost was added shows how that cost was itself worked out."""
    stated = plan.accountant(titles)
    for part in stated["plan"]:
        if part["kind"] == "added" and part["part"] in receipts:
            part["accountant"] = dict(receipts[part["part"]].accountant)
    return stated


def own_warnings(release: Release) -> tuple[str, ...]:
    """A new release's warnings, less those about its budget."""
    on_budget = budget_warnings(release.receipt)
    return tuple(text for text in release.warnings if text not in on_budget)
