"""What `plan` found."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.keywords import checks_keywords
from hushbayes.evaluate.assumptions import Assumed, in_words
from hushbayes.evaluate.findings import Findings, Records, subject
from hushbayes.report import layout
from hushbayes.report.wording import percent

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_ALSO_ASSUMED = (
    "Also assumed: the model is right, each person has one row, no cell is missing and no two predictors are related, "
    "unless stated. Change any figure with --assume."
)


@dataclass(frozen=True)
class Answer:
    """The least epsilon at which the typical interval is no wider than `width`; None if there is none."""

    parameter: str
    width: float
    epsilon: float | None
    statement: str


@checks_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Findings):
    """The widths of intervals, upper end less lower, that fits gave on invented tables."""

    stem = "plan"

    setting: Mapping[str, Any]
    names: tuple[str, ...]
    without_privacy: Floats  # by parameter
    widths: Mapping[float, Floats]  # for each epsilon, by replicate and parameter
    answers: Mapping[str, Answer]
    assumed: tuple[Assumed, ...]
    warnings: tuple[str, ...]

    def quantiles(self, level: float) -> Floats:
        """A quantile of the widths over the invented tables, by parameter and epsilon."""
        return np.array([np.quantile(widths, level, axis=0) for widths in self.widths.values()]).T

    def _records(self) -> list[dict[str, Any]]:
        ends = np.stack([self.quantiles(level) for level in (0.5, 0.1, 0.9)], axis=-1).tolist()
        return [
            {"parameter": name, "epsilon": epsilon, "width": width, "low": low, "high": high}
            | {"without_privacy": plain, "ratio": width / plain, "tables": len(self.widths[epsilon])}
            for name, plain, by_epsilon in zip(self.names, self.without_privacy.tolist(), ends, strict=True)
            for epsilon, (width, low, high) in zip(self.widths, by_epsilon, strict=True)
        ]

    def summary(self) -> "pd.DataFrame":
        """By parameter and epsilon: the median `width`, and the `low` and `high` between which 80% of them fell."""
        import pandas as pd

        return pd.DataFrame(self._records()).set_index(["parameter", "epsilon"])

    def sheets(self) -> Mapping[str, Records]:
        return {self.stem: self._records()}

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            **self.setting,
            "widths": self._records(),
            "answers": [asdict(answer) for answer in self.answers.values()],
            "assumed": [one._asdict() for one in self.assumed],
            "warnings": list(self.warnings),
        }

    def parts(self) -> Iterator[str | layout.Table]:
        setting = self.setting
        yield f"Widths of {percent(setting['prob'])} intervals for {subject(setting)}, on {setting['rows']:,} rows\n"
        lines = (
            layout.Line(name, (f"{plain:#.3g}", *(f"{width:#.3g} ({width / plain:.1f}x)" for width in widths)))
            for name, plain, widths in zip(self.names, self.without_privacy, self.quantiles(0.5), strict=True)
        )
        counts = [len(widths) for widths in self.widths.values()]
        tables = " to ".join(map(str, dict.fromkeys((min(counts), max(counts)))))
        note = (
            f"Each is the median over {tables} invented tables, by {setting['method']} at delta = "
            f"{setting['delta']:g} with {setting['neighbours']} neighbours. Nothing was spent."
        )
        yield layout.Table(("", "no privacy", *(f"eps {epsilon:g}" for epsilon in self.widths)), tuple(lines), note)
        yield from (answer.statement for answer in self.answers.values())
        yield from (*in_words(self.assumed), _ALSO_ASSUMED, *(f"Warning: {text}" for text in self.warnings))

    def plot(self) -> "Figure":
        """Each parameter's width against epsilon."""
        from hushbayes.evaluate.charts import WidthCurves, widths

        low, middle, high = map(self.quantiles, (0.1, 0.5, 0.9))
        wanted = {name: (answer.width, answer.epsilon) for name, answer in self.answers.items()}
        curves = WidthCurves(self.names, list(self.widths), low, middle, high, self.without_privacy, wanted)
        return widths(curves, self.setting, subject(self.setting))
