"""The guarantee and the analysis, in words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hushbayes.privacy.charge import rounded
from hushbayes.privacy.receipt import SMALLER_DELTA, Receipt
from hushbayes.results.published import PublishedData, ReleaseData

_CHANGE = {"replace": "had held entirely different values", "add-remove": "had been added or left out"}
# Among the assumptions of a study, and of each of its parts. Saved receipts hold this text.
ONE_BUDGET = "The epsilon and delta are those of the whole study. Its parts share them, and do not add up."

_LARGE_EPSILON = 10
_LARGE_DELTA = 1e-4
_LARGE_GAUSSIAN_DELTA = 1e-2


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def amount(cost: float) -> str:
    """An ε or a δ, rounded up so that the text never promises more than the receipt."""
    return f"{rounded(cost, up=True, digits=6):g}"


def power(cost: float) -> str:
    """An `amount` as print has it: 10⁻⁶ for 1e-06."""
    digits, _, exponent = amount(cost).partition("e")
    if not exponent:
        return digits
    raised = str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"10{raised}" if digits == "1" else f"{digits} × 10{raised}"


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def headline(receipt: Receipt) -> str:
    """One line, which never calls a seeded run private."""
    budget = f"epsilon = {amount(receipt.epsilon)}, delta = {amount(receipt.delta)}, {receipt.neighbours} neighbours"
    if unit := receipt.unit_column:
        budget += f", for each {unit} with all its rows"
    return f"differentially private at {budget}" if receipt.private else f"NOT PRIVATE, made with a seed ({budget})"


def training(parameter_count: int, receipt: Receipt, warnings: Sequence[str]) -> str:
    """Describe trained parameters in one line, followed by a line for each warning."""
    lines = [f"Trained: {parameter_count:,} parameters; {headline(receipt)}"]
    lines += [f"Warning: {text}" for text in warnings]
    return "\n".join(lines)


def is_part(shown: PublishedData) -> bool:
    """Whether it is one part of a study, shown without the others."""
    return "" in shown.parts and ONE_BUDGET in shown.receipt.assumptions


def verdict(shown: PublishedData) -> str:
    what = "release is part of a study that, as a whole," if is_part(shown) else "release"
    return f"This {what if '' in shown.parts else 'study, as a whole,'} is {headline(shown.receipt)}."


def title(shown: PublishedData) -> str:
    if "" not in shown.parts:
        return getattr(shown, "title", "") or "A study"
    release = shown.parts[""]
    if release.table1 or release.result:
        return "A description of the table" if release.table1 else "The result of a program"
    outcome = release.model.get("column") or release.model.get("formula", "").partition("~")[0].strip()
    label = release.schema.to_dict()["columns"].get(outcome, {}).get("label")
    return f"A model of {label or outcome}" if outcome else "A posterior"


def privacy_span(shown: PublishedData) -> str:
    """The least and the most of an interval's width that is due to privacy, or nothing if no method can tell."""
    shares = [share for part in shown.parts.values() for share in part.width_due_to_privacy.values()]
    if not shares or max(shares) < 0.01:
        return "under 1%" if shares else ""
    return " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares))))


def widths(shown: PublishedData) -> str:
    """The intervals that `privacy_span` speaks of."""
    titles = [title for title, part in shown.parts.items() if part.width_due_to_privacy]
    which = listed([f'"{title}"' for title in titles]) if len(titles) <= 3 else f"{len(titles)} of the parts"
    return "the intervals' widths" + (f" in {which}" if len(titles) < len(shown.parts) else "")


def guarantee(receipt: Receipt) -> list[str]:
    """Paragraphs for a reader who has not met differential privacy."""
    if not receipt.private:
        return [
            "This run used a fixed seed so that it can be repeated. Anyone who guesses the seed can remove the noise, "
            "so it protects nobody. Do not publish it if the table is sensitive."
        ]
    # Rounded up, so that the words never promise more than the numbers.
    factor = (
        f"{math.ceil(100 * math.exp(receipt.epsilon)) / 100:,g}"
        if receipt.epsilon < 9
        else f"e^{amount(receipt.epsilon)}"
    )
    slack = f", plus {power(receipt.delta)}" if receipt.delta else ""
    # The best test between two equally likely tables is right this often (Kairouz, Oh and Viswanath 2015).
    right = math.ceil(1000 * (1 - (1 - receipt.delta) / (1 + math.exp(min(receipt.epsilon, 700))))) / 10
    size = "was declared, to two digits" if "declared rows" in receipt.public else "is protected too"
    size = "is treated as public" if receipt.size_is_public else size
    whose, counted = ("all of one person's rows", "people") if receipt.unit_column else ("one person's row", "rows")
    return [
        f"Suppose that {whose} {_CHANGE[receipt.neighbours]}. Whatever anyone concludes from this release, the "
        f"chance of that conclusion is at most {factor} times what it would then have been{slack}. This holds even "
        "for a reader who knows every other row.",
        f"Put another way: asked which of those two tables was used, with both equally likely, nobody can be right "
        f"more than {right:g}% of the time. Guessing is right 50% of the time.",
        f"The number of {counted} {size}. What holds for people in general is not hidden: showing it is the purpose.",
        *filter(None, [noise_strength(receipt)]),
    ]


def noise_strength(receipt: Receipt) -> str:
    """What the noise promises beyond the headline's one ε and δ; or nothing."""
    mu = receipt.accountant.get("mu")
    smaller = receipt.accountant.get(SMALLER_DELTA)
    noise = f"The noise is Gaussian, with mu = {rounded(mu, up=True, digits=3):g}." if mu else ""
    if not smaller:
        return noise and f"{noise} The threshold for naming levels takes a part of delta besides."
    also = f"also gives epsilon = {amount(smaller['epsilon'])} at delta = {amount(smaller['delta'])}."
    return f"{noise} That {also}" if mu else f"The same noise {also}"


def weak_promises(epsilon: float, delta: float, *, gaussian: bool) -> list[str]:
    """Gaussian noise never publishes a row outright, as the δ of another mechanism might allow."""
    warnings = []
    if delta > (_LARGE_GAUSSIAN_DELTA if gaussian else _LARGE_DELTA):
        warnings.append(f"delta = {delta:g} promises very little. Values near 1e-06 are usual, and cost little more.")
    if epsilon > _LARGE_EPSILON:
        warnings.append(f"epsilon = {epsilon:g} promises very little. Values near 1 are usual.")
    return warnings


def budget_warnings(receipt: Receipt) -> list[str]:
    return weak_promises(receipt.epsilon, receipt.delta, gaussian=SMALLER_DELTA in receipt.accountant)


def subject(release: ReleaseData) -> str:
    """One line on what was fitted, and to which rows."""
    model = release.model
    public = release.receipt.public
    if release.table1:
        text = "A description of the table" + (f", by {by}" if (by := release.table1.get("by")) else "")
    elif "formula" in model:
        text = f"{model['formula']} ({model['family']} family, {model['link']} link)"
    elif "numpyro" in model:
        text = f"The NumPyro model {model['numpyro']}"
    elif "column" in model:
        event = f" = {model['event']}" if "event" in model else ""
        text = f"{model['column']}{event} ({model['family']})"
    else:
        text = "The result of a Hush program"
    return f"{text}, where {public['where']}" if public.get("where") else text


def coding(*models: Mapping[str, Any]) -> list[str]:
    """Sentences without which a coefficient's sign cannot be read: what counts as the event, and against what."""
    formulas = [model for model in models if "formula" in model]
    events = dict.fromkeys(model["event"] for model in formulas if "event" in model)
    references = list(dict.fromkeys(name for model in formulas for name in model.get("references", ())))
    levels = f"The reference{'s are' if len(references) > 1 else ' is'} {listed(references)}."
    return [*(f"The event is {event}." for event in events), *[levels] * bool(references)]


def held(release: ReleaseData) -> str:
    """What a description's intervals hold."""
    if release.receipt.public.get("method", {}).get("settings", {}).get("sampling", True):
        return "intervals include the noise, and for shares and means the sampling error too."
    return "intervals are for this table's own values, and include the noise alone."


def priors(model: Mapping[str, Any]) -> list[str]:
    """A line for each distinct prior, with the parameters that have it."""
    by_prior: dict[str, list[str]] = {}
    for name, prior in model.get("priors", {}).items():
        by_prior.setdefault(prior, []).append(name)
    lines = [f"{', '.join(names)} ~ {prior}" for prior, names in by_prior.items()]
    return [model["prior"]] if "prior" in model else lines


def rows_used(release: ReleaseData) -> str:
    """The number of rows that a model rests on, from the noisy counts that its method released; or nothing."""
    counts = [used for used in release.receipt.mechanisms if used.purpose.endswith("count of usable rows")]
    weight = sum(used.count * used.parameters.get("noise_sd", math.inf) ** -2 for used in counts)
    rows = release.diagnostics.get("noisy count of usable rows")
    if release.receipt.unit_column or not weight or rows is None:  # with a unit, it is people that are counted
        return ""
    margin = 2 * weight**-0.5
    places = min(1 - math.floor(math.log10(margin)), 0)
    low, middle, high = (f"{round(rows + step, places):,.0f}" for step in (-margin, 0, margin))
    return f"about {middle} ({low} to {high})" if rows > 2 * margin else f"at most about {high}"


def earlier_costs(receipt: Receipt, symbols: bool = False) -> str:
    """What the searches cost whose findings this release used for free; or nothing."""
    paid = [one["receipt"] for one in (receipt.found_schema or {}).get("found", ()) if not one.get("here")]
    form, spell = ("ε = {}, δ = {}", power) if symbols else ("epsilon = {}, delta = {}", amount)
    return "; ".join(form.format(spell(one["epsilon"]), spell(one["delta"])) for one in paid)


def chains(release: ReleaseData) -> str:
    """How well the chains mixed; or nothing, if the method has none."""
    diagnostics = release.diagnostics
    if not (r_hats := diagnostics.get("R-hat")):
        return ""
    accepted = diagnostics.get("acceptance rate")
    draws = min(diagnostics["effective draws"].values())
    rate = "" if accepted is None else f", {accepted:.0%} of proposals accepted"
    return f"R-hat up to {max(r_hats.values()):.2f}, at least {draws:.0f} effective draws{rate}"


def centring(release: ReleaseData) -> str:
    """The constants behind center() and scale(); or nothing."""
    each = [f"{name} has mean {mean:.12g} and sd {sd:.12g}" for name, (mean, sd) in release.moments.items()]
    return f"Centring and scaling used noisy moments: {'; '.join(each)}." if each else ""


def notes(release: ReleaseData) -> list[str]:
    """Sentences on the method, and on how far to trust it."""
    found = []
    diagnostics = release.diagnostics
    if rows := rows_used(release):
        found.append(f"Rows used: {rows}, by a noisy count.")
    if release.moments:
        found.append(centring(release))
    if method := release.receipt.public.get("method"):
        found.append(f"Method: {method['name']}" + (f", since {method['reason']}." if "reason" in method else "."))
    if mixing := chains(release):
        found.append(f"Chains: {mixing}.")
    if bound := diagnostics.get("accuracy bound"):
        found.append(f"Accuracy: {bound['statement']}")
    return found


def extent(column: Mapping[str, Any], most: int | None = 8) -> str:
    """A column's bounds or levels, from a schema's plain form."""
    if "bounds" in column:
        return " to ".join(f"{end:.12g}" if isinstance(end, float) else str(end) for end in column["bounds"])
    levels = [str(level) for level in column.get("levels", ())]
    most = most or len(levels)
    return ", ".join(levels[:most]) + (f" and {len(levels) - most:,} more" if len(levels) > most else "")


def columns(entries: Mapping[str, Any]) -> str:
    return listed([f"{name} ({extent(column)})" for name, column in entries.items()])
