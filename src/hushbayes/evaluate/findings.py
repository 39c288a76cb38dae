"""What a forecast and a comparison have in common: text, files and a plot."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from rich.console import Console
from rich.text import Text

from hushbayes.base.text import csv_text, printable
from hushbayes.report import layout, terminal
from hushbayes.results import storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Records = Sequence[Mapping[str, Any]]


def subject(setting: Mapping[str, Any]) -> str:
    family = f" ({setting['family']})" if setting["family"] else ""
    return f"{setting['model']}{family}" + (f", where {setting['where']}" if setting["where"] else "")


class Findings:
    stem: ClassVar[str]  # of its files' names

    def parts(self) -> Iterator[str | layout.Table]:
        """Paragraphs and tables, in the order in which they are shown."""
        raise NotImplementedError

    def sheets(self) -> Mapping[str, Records]:
        """The rows of each CSV file, by its stem."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        raise NotImplementedError

    def plot(self) -> "Figure":
        raise NotImplementedError

    def show(self, console: Console) -> None:
        for part in self.parts():
            if isinstance(part, str):
                console.print(Text(printable(part)), soft_wrap=True)
            else:
                terminal.print_table(console, part)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the text, the CSV and the plot to a new or empty folder: all of them, or none."""
        from hushbayes.evaluate.charts import save

        with storage.staged(folder) as stage:
            (stage / f"{self.stem}.txt").write_text(f"{self!r}\n", encoding="utf-8")
            for stem, records in self.sheets().items():
                if records:
                    text = csv_text([list(records[0]), *(record.values() for record in records)])
                    # Excel reads a file without a byte-order mark in the system's own encoding.
                    (stage / f"{stem}.csv").write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig")
            save(self.plot(), stage / self.stem)

    def __repr__(self) -> str:
        self.show(Console(file=(out := io.StringIO()), width=10_000, color_system=None, force_jupyter=False))
        return "\n".join(line.rstrip() for line in out.getvalue().splitlines())
