"""Warnings and progress bars, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hushbayes.base.progress import Progress, silent
from hushbayes.base.text import printable


def warn(text: str) -> None:
    print(printable(f"warning: {text}"), file=sys.stderr)


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Progress]:
    """A bar on a terminal or in a notebook; elsewhere it would only litter a log."""
    if not wanted:
        yield silent
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn())
    shown = console.is_terminal or console.is_jupyter
    with progress.Progress(*columns, console=console, transient=True, disable=not shown, redirect_stdout=False) as bar:
        task = bar.add_task("Preparing", total=1.0)
        yield lambda doing, fraction: bar.update(task, description=doing, completed=fraction)
