"""Saving and displaying, which a release and a study have in common. None of it costs any budget."""

import os
from pathlib import Path

from hushbayes.results import storage
from hushbayes.results.published import PublishedData
from hushbayes.results.summary import valid_prob


class Published(PublishedData):
    """A release or a study that can be saved and shown. Each display is imported on use, as some load slowly."""

    def _write(self, folder: Path) -> None:
        """Write what `load` reads."""
        raise NotImplementedError

    def methods(self, prob: float = 0.9, exponentiate: bool = False) -> str:
        """Write a methods paragraph for a paper."""
        from hushbayes.report.paragraph import methods

        return methods(self, valid_prob(prob), exponentiate)

    def save(self, folder: str | os.PathLike[str], prob: float = 0.9, exponentiate: bool = False) -> None:
        """Write the draws, the receipt, summary.csv and report.html to a new or empty folder: all of them, or none."""
        valid_prob(prob)
        with storage.staged(folder) as stage:
            self._write(stage)
            self._write_for_readers(stage, prob, exponentiate)

    def _write_for_readers(self, folder: Path, prob: float, exponentiate: bool) -> None:
        """Write the files that people open, which `load` does not need."""
        from hushbayes.report.html import render

        (folder / "report.html").write_text(render(self, prob, exponentiate), encoding="utf-8")
        summary = self.to_csv(prob, exponentiate)
        if summary.count("\n") > 1:
            # Excel reads a file without a byte-order mark in the system's own encoding.
            encoding = "utf-8" if summary.isascii() else "utf-8-sig"
            (folder / "summary.csv").write_text(summary, encoding=encoding)
        if self.schema.found:
            storage.write_schema(folder, self.schema)

    def __repr__(self) -> str:
        from hushbayes.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from hushbayes.report.html import notebook

        return notebook(self)
