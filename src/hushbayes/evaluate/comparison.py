"""What `compare` found, with the Monte Carlo error of each figure.

A table is the unit of replication: each measure is first taken over one table's parameters, whose errors are not
independent, and its Monte Carlo error comes from how it varies between tables.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.keywords import checks_keywords
from hushbayes.evaluate.assumptions import Assumed, in_words
from hushbayes.evaluate.findings import Findings, Records, subject
from hushbayes.report import layout
from hushbayes.report.wording import percent
from hushbayes.results.summary import figures

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

PLAIN = "no privacy"
MEASURES = ("error", "width", "coverage", "distance", "seconds")
_BY_PARAMETER = ("truth", "mean", "lower", "upper", "plain_mean", "plain_sd", "plain_width", "distance")
_NOT_PRIVATE = {
    "invented": "This comparison is NOT PRIVATE: its noise is seeded. Its tables were invented, so it spent nothing.",
    "public": "This comparison is NOT PRIVATE: it gives away exact statistics of the table, which you declared public.",
}


@dataclass(frozen=True)
class Run:
    """One method on one table. The arrays are by parameter, and `plain` is the posterior without privacy."""

    names: tuple[str, ...]
    truth: Floats
    mean: Floats
    lower: Floats
    upper: Floats
    plain_mean: Floats
    plain_sd: Floats
    plain_width: Floats
    distance: Floats
    seconds: float = math.nan
    warned: bool = False


def _average(values: Any) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _measured(runs: list[Run]) -> dict[str, tuple[float, float]]:
    squared, squared_se = _average([np.mean(((run.mean - run.plain_mean) / run.plain_sd) ** 2) for run in runs])
    ratios = [np.median((run.upper - run.lower) / run.plain_width) for run in runs]
    log_width, log_width_se = _average(np.log(np.maximum(ratios, 1e-12)))
    held = np.array([(run.lower <= run.truth) & (run.truth <= run.upper) for run in runs])
    coverage, coverage_se = _average(held.mean(axis=1))
    # When every interval holds the tables do not vary, yet the coverage is not known to be 1.
    shrunk = (held.sum() + 1) / (held.size + 2)
    coverage_se = max(coverage_se, math.sqrt(shrunk * (1 - shrunk) / held.size))
    return {
        "error": (math.sqrt(squared), squared_se / (2 * math.sqrt(squared) or 1)),
        "width": (math.exp(log_width), math.exp(log_width) * log_width_se),
        "coverage": (math.nan, math.nan) if math.isnan(log_width) else (coverage, coverage_se),
        "distance": _average([run.distance.mean() for run in runs]),
        "seconds": _average([run.seconds for run in runs[1:]]),  # the first may have compiled
    }


@dataclass
class Cell:
    """One method at one size and epsilon."""

    method: str
    rows: int
    epsilon: float | None
    runs: list[Run] = field(default_factory=list)
    spent: float | None = None  # by its receipts
    chosen: str = ""
    refused: str = ""

    @property
    def place(self) -> dict[str, Any]:
        return {"method": self.method, "rows": self.rows, "epsilon": self.epsilon}

    def record(self) -> dict[str, Any]:
        measured = _measured(self.runs) if self.runs else dict.fromkeys(MEASURES, (math.nan, math.nan))
        values = {
            f"{name}{end}": _finite(value)
            for name in MEASURES
            for end, value in zip(("", "_se"), measured[name], strict=True)
        }
        warned = float(np.mean([run.warned for run in self.runs])) if self.runs and self.epsilon else None
        return (
            self.place
            | values
            | {"warned": warned, "spent": self.spent, "chosen": self.chosen, "refused": self.refused}
        )


def _shown(cell: Mapping[str, Any], measure: str) -> str:
    value = cell[measure]
    error = cell[f"{measure}_se"]
    if value is None or (cell["epsilon"] is None and measure != "coverage"):
        return ""
    if measure == "coverage":
        return "{}% ± {}".format(*figures((100 * value, 100 * error), 1_000 * error))
    return " ± ".join(figures((value, error), max(10 * error, value / 10)))


def _line(cell: Mapping[str, Any]) -> layout.Line:
    if cell["refused"]:
        return layout.Line(cell["method"], ("refused",), indented=True)
    warned = "" if cell["warned"] is None else f"{cell['warned']:.0%}"
    return layout.Line(cell["method"], (*(_shown(cell, measure) for measure in MEASURES), warned), indented=True)


@checks_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Findings):
    """The measures of each method at each size and epsilon. It is NOT private."""

    stem = "comparison"

    setting: Mapping[str, Any]
    measured: tuple[Cell, ...]
    assumed: tuple[Assumed, ...]
    warnings: tuple[str, ...]

    @cached_property
    def cells(self) -> list[dict[str, Any]]:
        return [cell.record() | {"private": False} for cell in self.measured]

    def _runs(self) -> list[dict[str, Any]]:
        return [
            cell.place
            | {"table": table, "parameter": name}
            | {key: float(getattr(run, key)[place]) for key in _BY_PARAMETER}
            | {"seconds": run.seconds, "warned": run.warned, "private": False}
            for cell in self.measured
            for table, run in enumerate(cell.runs)
            for place, name in enumerate(run.names)
        ]

    def summary(self) -> "pd.DataFrame":
        """A row for each method, size and epsilon: each measure, its Monte Carlo error, and any reason for refusing."""
        import pandas as pd

        return pd.DataFrame(self.cells)

    def runs(self) -> "pd.DataFrame":
        """A row for each parameter of each run."""
        import pandas as pd

        return pd.DataFrame(self._runs())

    def sheets(self) -> Mapping[str, Records]:
        return {self.stem: self.cells, "runs": self._runs()}

    def to_dict(self) -> dict[str, Any]:
        assumed = [one._asdict() for one in self.assumed]
        return {
            "private": False,
            **self.setting,
            "results": self.cells,
            "assumed": assumed,
            "warnings": list(self.warnings),
        }

    def _table(self) -> layout.Table:
        setting = self.setting
        lines = []
        last = None
        for cell in self.cells:
            if (group := (cell["rows"], cell["epsilon"])) != last:
                lines.append(layout.Line(f"{group[0]:,} rows" + (f", eps {group[1]:g}" if group[1] else "")))
            lines.append(_line(cell))
            last = group
        reference = (
            "the exact posterior"
            if setting["reference"] == "exact"
            else "the non-private fit (Laplace's approximation)"
        )
        truth = (
            "the truth" if setting["tables"] == "invented" else "the whole table's fit, from which rows were resampled"
        )
        note = (
            f"Against {reference}, in its deviations: error is the root-mean-square gap between means, and distance is "
            f"Wasserstein's. Width is over its width. Coverage is of {truth}, by {percent(setting['prob'])} intervals. "
            f"± is one Monte Carlo error, from {setting['replicates']:,} tables. delta = {setting['delta']:g}, "
            f"{setting['neighbours']} neighbours."
        )
        return layout.Table(("", "error", "width", "coverage", "distance", "CPU seconds", "warned"), tuple(lines), note)

    def parts(self) -> Iterator[str | layout.Table]:
        yield f"Methods compared on {self.setting['tables']} tables: {subject(self.setting)}\n"
        yield self._table()
        yield from dict.fromkeys(f"{cell.method} refused: {cell.refused}" for cell in self.measured if cell.refused)
        for cell in self.measured:
            if cell.spent is not None and cell.epsilon and cell.spent < 0.98 * cell.epsilon:
                yield f"{cell.method} spent only {cell.spent:.3g} of epsilon {cell.epsilon:g} on {cell.rows:,} rows."
        yield from (*in_words(self.assumed), *(f"Warning: {text}" for text in self.warnings))
        yield _NOT_PRIVATE[self.setting["tables"]]

    def plot(self) -> "Figure":
        """Each measure against epsilon, with a row of panels for each table size."""
        from hushbayes.evaluate.charts import measures

        return measures(self.cells, self.setting, subject(self.setting))
