"""What a release and a study have in common: tables, files and displays, all free of charge."""

import os
from collections.abc import Mapping
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hushbayes.base.text import csv_text
from hushbayes.privacy.receipt import Receipt
from hushbayes.results import storage
from hushbayes.results.summary import valid_prob
from hushbayes.schema.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

    from hushbayes.results.release import Release


def _columns(exponentiate: bool) -> list[str]:
    return ["mean", "sd", "lower", "upper", *["median", "scale"] * exponentiate]


class Published:
    """One receipt over one or more parts. A plain release is its own only part, and that has no title."""

    receipt: Receipt
    warnings: tuple[str, ...]

    if TYPE_CHECKING:

        @property
        def parts(self) -> Mapping[str, "Release"]: ...

    def _write(self, folder: Path) -> None:
        """Write what `load` reads."""
        raise NotImplementedError

    def _receipts(self) -> list[Receipt]:
        return [self.receipt, *(part.receipt for part in self.parts.values())]

    @cached_property
    def schema(self) -> Schema:
        """The columns in use, both declared and found privately. Later fits can use it for free."""
        given = (
            schema for receipt in self._receipts() for schema in (receipt.found_schema, receipt.public.get("schema"))
        )
        return reduce(Schema.merged, map(Schema.of, filter(None, given)), Schema({}))

    def columns(self, origin: str) -> dict[str, Any]:
        """The schema's entries that were "declared", "found" in this release, or "found earlier" in another."""
        entries = [entry for receipt in self._receipts() for entry in (receipt.found_schema or {}).get("found", ())]
        # Where a study and a part both have an entry, the study's comes last, and so decides.
        origins = {
            name: "found" if one.get("here") else "found earlier" for one in entries[::-1] for name in one["columns"]
        }
        plain = self.schema.to_dict()["columns"]
        return {name: column for name, column in plain.items() if origins.get(name, "declared") == origin}

    def summary(self, prob: float = 0.9, exponentiate: bool = False) -> "pd.DataFrame":
        """Each parameter's mean, sd, and the lower and upper ends of its central interval.

        With `exponentiate`, a coefficient that is the logarithm of an odds, rate or hazard ratio is summarised as that
        ratio. Two more columns then give each row's `median`, which is the figure to report, and its `scale`.
        A study's rows are indexed by part, then by parameter.
        """
        import pandas as pd

        frames = {
            title: pd.DataFrame.from_dict(part.estimates(prob, exponentiate), "index", columns=_columns(exponentiate))
            for title, part in self.parts.items()
        }
        return frames[""] if "" in frames else pd.concat(frames, names=["part", "parameter"])

    def to_csv(self, prob: float = 0.9, exponentiate: bool = False) -> str:
        """The text of summary.csv."""
        titled = "" not in self.parts
        header = [*["part"] * titled, "parameter", *_columns(exponentiate), "prob", "width_due_to_privacy", "private"]
        rows = [
            [*[title] * titled, name, *row.values(), prob, part.width_due_to_privacy.get(name), self.receipt.private]
            for title, part in self.parts.items()
            for name, row in part.estimates(prob, exponentiate).items()
        ]
        return csv_text([header, *rows])

    def methods(self, prob: float = 0.9, exponentiate: bool = False) -> str:
        """A methods paragraph for a paper."""
        from hushbayes.results.paragraph import methods

        return methods(self, valid_prob(prob), exponentiate)

    def save(self, folder: str | os.PathLike[str], prob: float = 0.9, exponentiate: bool = False) -> None:
        """Write the draws, the receipt, summary.csv and report.html to a new or empty folder: all of them, or none."""
        valid_prob(prob)
        with storage.staged(folder) as stage:
            self._write(stage)
            storage.write_for_readers(stage, self, prob, exponentiate)

    def __repr__(self) -> str:
        from hushbayes.results.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from hushbayes.results.report import notebook

        return notebook(self)
