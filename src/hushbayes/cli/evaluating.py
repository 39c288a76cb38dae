"""What `simulate`, `plan` and `compare` share: their options, and how their findings are shown."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushbayes.base.errors import HushbayesError
from hushbayes.base.text import printable
from hushbayes.cli import options

if TYPE_CHECKING:
    from hushbayes.evaluate.findings import Findings

Assume = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE",
        help='What you expect of the table: rate=3%, "mean(age)=64", "sd(age)=11", "share(sex[m])=0.45", '
        '"ratio(sex[m])=1.5", "effect(age)=0.04", "cor(age,bmi)=0.3" or "missing(bmi)=0.1". Repeatable.',
    ),
]
Epsilons = Annotated[list[str] | None, typer.Option("--epsilon", metavar="E,E", help="The budgets to try.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same tables and noise.")]
Out = Annotated[str | None, typer.Option(metavar="FOLDER", help="Save the table, CSV and plot in this new folder.")]


def numbers(option: str, given: list[str] | None) -> dict[str, list[Any]]:
    """Parse a repeatable option, whose values may also be joined by commas, to a keyword argument if it was given."""
    values = []
    for text in ",".join(given or []).split(",") if given else []:
        try:
            value = float(text)
        except ValueError:
            raise HushbayesError(f"--{option} takes numbers, joined by commas, but it got {text!r}.") from None
        if option == "rows" and text.strip().startswith("0") and len(text.strip()) == 3:
            raise HushbayesError("In --rows a comma separates table sizes. Write each in full: 1000,40000.")
        values.append(int(value) if value.is_integer() else value)
    return {option: values} if values else {}


def report(find: Callable[[], "Findings"], out: str | None, as_json: bool) -> None:
    """Run an evaluation, print it and save it. The folder is checked first, and a failed save loses no findings."""
    from hushbayes.report.terminal import console_out
    from hushbayes.results.storage import check_destination

    if out is not None:
        check_destination(out)
    findings = find()
    if as_json:
        options.print_json(findings.to_dict())
    else:
        findings.show(console_out())
    if out is not None:
        findings.save(out)
        print(printable(f"Saved the table, CSV and plot in {out}"), file=sys.stderr)
