"""Results laid out as tables of text, which the terminal, the notebook and the report all show."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hushbayes.privacy.receipt import Receipt
from hushbayes.report.wording import coding, extent, held, percent
from hushbayes.results.published import PublishedData, ReleaseData
from hushbayes.results.summary import figures, ratio_figures


@dataclass(frozen=True)
class Line:
    name: str
    cells: tuple[str, ...] = ()  # none, in a line that only heads the indented ones below it
    label: str = ""  # the schema's words for `name`
    indented: bool = False
    share: float | None = None  # what the last cell states, for a page to draw as a bar


@dataclass(frozen=True)
class Table:
    headings: tuple[str, ...]  # the first is over the names
    lines: tuple[Line, ...]
    note: str = ""
    wordy: bool = False  # whether the cells hold words, and not numbers


def labels(release: ReleaseData) -> dict[str, str]:
    """From a column's name to its label, where the schema gives one."""
    return {name: column.label for name, column in release.schema.columns.items() if column.label}


def labelled(name: str, labels: Mapping[str, str]) -> str:
    """A coefficient such as `age` or `sex[M]` in the schema's words, or else nothing."""
    if (level := re.fullmatch(r"([^\[]+)\[([^\]]*)\]", name)) and level[1] in labels:
        return f"{labels[level[1]]}: {level[2]}"
    return labels.get(name, "")


def _numbers(row: Mapping[str, Any]) -> list[str]:
    if row.get("scale"):
        return ratio_figures(row["median"], row["lower"], row["upper"])
    return figures((row[key] for key in ("mean", "sd", "lower", "upper")), row["sd"])


def _ends(prob: float) -> tuple[str, str]:
    return percent((1 - prob) / 2), percent((1 + prob) / 2)


def _with_interval(centre: str, lower: str, upper: str) -> str:
    return f"{centre} ({lower} to {upper})"


def _estimates(release: ReleaseData, prob: float, exponentiate: bool, labels: Mapping[str, str]) -> list[Table]:
    """Ratios get a table of their own, so that nothing else can be taken for one."""
    shares = release.width_due_to_privacy
    by_scale: dict[str, list[Line]] = {}
    for name, row in release.estimates(prob, exponentiate).items():
        share = [f"{shares[name]:.0%}" if name in shares else ""] * bool(shares)
        by_scale.setdefault(row.get("scale", ""), []).append(
            Line(name, (*_numbers(row), *share), labelled(name, labels), share=shares.get(name))
        )
    last = ["privacy"] * bool(shares)
    notes = coding(release.model)
    notes += ["The column privacy is the share of each interval's width that is due to the noise."] * bool(shares)
    if exponentiate:
        ratios = f"Each {ratio} is a posterior median." if (ratio := max(by_scale)) else "This model has no ratios."
        others = " The other parameters are not exponentiated." * (len(by_scale) > 1)
        notes.insert(0, ratios + others)
    tables = sorted(by_scale.items(), reverse=True)
    return [
        Table(
            ("", *([scale] if scale else ["mean", "sd"]), *_ends(prob), *last),
            tuple(lines),
            " ".join(notes) if scale == tables[-1][0] else "",
        )
        for scale, lines in tables
    ]


def _cell(kind: str, row: Mapping[str, Any]) -> str:
    values = [row[key] for key in ("mean", "lower", "upper")]
    if kind == "count":
        return _with_interval(*(f"{value:z,.0f}" for value in values))
    if kind == "share":
        centre, *ends = figures((100 * value for value in values), min(100 * (row["upper"] - row["lower"]), 5))
        return _with_interval(f"{centre}%", *ends)
    return _with_interval(*figures(values, row["upper"] - row["lower"]))


def _description(release: ReleaseData, table1: Mapping[str, Any], prob: float, labels: Mapping[str, str]) -> Table:
    summary = release.estimates(prob)
    lines = []
    last = ""
    for row in table1["rows"]:
        column = row["column"]
        kind = row["kind"]
        level = row.get("level")
        cells = tuple("" if name is None else _cell(kind, summary[name]) for name in row["cells"])
        if column and column != last:
            lines.append(Line(labels.get(column, column)))
        last = column
        name = (kind if column else {"count": "n"}.get(kind, kind)) if level is None else str(level)
        lines.append(
            Line(f"{name}, n" if kind == "count" and level is not None else name, cells, indented=bool(column))
        )
    by = table1.get("by")
    note = f"Posterior means. The {percent(prob)} {held(release)}"
    if unit := release.receipt.unit_column:
        note += f" Counts are not of rows: each {unit} counts once, spread evenly over its rows."
    return Table((f"by {labels.get(by, by)}" if by else "", *map(str, table1["groups"])), tuple(lines), note)


def results(release: ReleaseData, prob: float, exponentiate: bool) -> list[Table]:
    if release.table1:
        return [_description(release, release.table1, prob, labels(release))]
    return _estimates(release, prob, exponentiate, labels(release)) if release.draws else []


def side_by_side(parts: Mapping[str, ReleaseData], prob: float, exponentiate: bool) -> list[Table]:
    """Regressions of one outcome in one table, as crude and adjusted estimates are printed."""
    alike: dict[tuple[str, str], dict[str, ReleaseData]] = {}
    for title, part in parts.items():
        if "formula" in part.model:
            outcome = part.model["formula"].partition("~")[0].strip()
            alike.setdefault((outcome, part.model["family"]), {})[title] = part
    return [_compared(key[0], models, prob, exponentiate) for key, models in alike.items() if len(models) > 1]


def _compared(outcome: str, models: Mapping[str, ReleaseData], prob: float, exponentiate: bool) -> Table:
    columns = []
    words = dict[str, str]()
    scale = next((ratio for part in models.values() for ratio in part.ratios.values() if exponentiate), "")
    for part in models.values():
        words |= labels(part)
        rows = {name: row for name, row in part.estimates(prob, exponentiate).items() if row.get("scale", "") == scale}
        columns.append({name: _with_interval((text := _numbers(row))[0], *text[-2:]) for name, row in rows.items()})
    lines = tuple(
        Line(name, tuple(column.get(name, "") for column in columns), labelled(name, words))
        for name in dict.fromkeys(name for column in columns for name in column)
    )
    what = f"Posterior median {scale}s" if scale else "Posterior means"
    notes = [f"{what} for {words.get(outcome, outcome)}, with {percent(prob)} intervals."]
    notes += coding(*(part.model for part in models.values()))
    cohorts = {title: part.receipt.public.get("where") for title, part in models.items()}
    if len(set(cohorts.values())) > 1:
        notes += [f'"{title}" is among rows where {where}.' for title, where in cohorts.items() if where]
    return Table(("", *models), lines, " ".join(notes))


def predictions(rows: list[dict[str, float]], quantity: str, event: str | None, prob: float) -> Table:
    lines = tuple(Line(str(place + 1), tuple(_numbers(row))) for place, row in enumerate(rows))
    note = f"Each row's {quantity}." + (f" The event is {event}." if event else "")
    return Table(("row", "mean", "sd", *_ends(prob)), lines, note)


def columns(entries: Mapping[str, Any]) -> Table:
    """Schema entries in full: whatever they hold is published."""
    lines = []
    for name, column in entries.items():
        facts = [extent(column, most=None)]
        facts += [f"{level} stands for {_joined(cells)}" for level, cells in column.get("groups", {}).items()]
        facts += [
            f"{key}: {_joined(column[key])}" for key in column if key not in ("bounds", "levels", "groups", "label")
        ]
        lines.append(Line(name, ("; ".join(facts),), column.get("label", "")))
    return Table(("Column", "Bounds or levels"), tuple(lines), wordy=True)


def _joined(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _spent(name: str, cells: tuple[str, ...], share: float) -> Line:
    return Line(name, (*cells, "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"), share=min(share, 1))


def spending_by_part(shown: PublishedData) -> Table:
    shares = {title: sum(used.share for used in part.receipt.mechanisms) for title, part in shown.parts.items()}
    if (rest := sum(used.share for used in shown.receipt.mechanisms) - sum(shares.values())) > 1e-9:
        shares["(not in any part)"] = rest
    return Table(("Part", "Share"), tuple(_spent(title, (), share) for title, share in shares.items()))


def spending(receipt: Receipt) -> Table:
    """The mechanisms, with those of one purpose and kind added up."""
    totals: dict[tuple[str, str], tuple[int, float]] = {}
    for mechanism in receipt.mechanisms:
        count, share = totals.get(key := (mechanism.purpose, mechanism.kind), (0, 0.0))
        totals[key] = count + mechanism.count, share + mechanism.share
    lines = tuple(_spent(purpose, (kind, f"{count:,}"), share) for (purpose, kind), (count, share) in totals.items())
    note = f"Accountant: {receipt.accountant.get('name')}. receipt.json has each mechanism's noise and sensitivity."
    return Table(("Purpose", "Mechanism", "Uses", "Share"), lines, note)
