"""`hushbayes show`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushbayes.base.errors import HushbayesError
from hushbayes.base.text import csv_text, printable
from hushbayes.cli import options

if TYPE_CHECKING:
    from hushbayes.release.published import Published
    from hushbayes.release.release import Release


def _resolve_folder(folder: str) -> str:
    """Take the folder itself if there is one, or else the one that the default ledger keeps under that number."""
    if Path(folder).exists() or not re.fullmatch("[0-9]{1,18}", folder):
        return folder
    from hushbayes.api.spending import kept_release

    return str(kept_release(int(folder)))


def _show_schema(file: Path, as_json: bool) -> None:
    from hushbayes.schema.schema import Schema

    schema = Schema.of(file)
    if as_json:
        options.print_json(schema.to_dict())
    else:
        print(schema.to_toml(), end="")


def _show_trained(folder: str, as_json: bool) -> None:
    from hushbayes.report import wording
    from hushbayes.results.trained import read_training_summary

    parameter_count, receipt, warnings = read_training_summary(folder)
    if as_json:
        options.print_json({"parameters": parameter_count, "receipt": receipt.to_dict(), "warnings": warnings})
    else:
        print(printable(wording.training(parameter_count, receipt, warnings)))


def _show_predictions(
    release: "Release", file: str, time: float | None, prob: float, as_json: bool, as_csv: bool
) -> None:
    from hushbayes.report import layout, terminal

    frame = release.predict(file, time=time, prob=prob)
    quantity = frame.attrs["quantity"]
    rows = frame.to_dict("records")
    if as_json:
        options.print_json(
            {"quantity": quantity, "prob": prob, "predictions": rows, "private": release.receipt.private}
        )
    elif as_csv:
        print(csv_text([["row", *frame], *([place + 1, *row.values()] for place, row in enumerate(rows))]), end="")
    else:
        terminal.print_table(
            terminal.console_out(), layout.predictions(rows, quantity, release.model.get("event"), prob)
        )


def _warn(shown: "Published") -> None:
    """Print the warnings on standard error, for output that has no room for them itself."""
    warnings = [f"{title}: {text}" for title, part in shown.parts.items() if title for text in part.warnings]
    warnings += shown.warnings
    if not shown.receipt.private:
        warnings.append("This release is NOT PRIVATE: it was made with a seed.")
    for text in warnings:
        print(printable(f"Warning: {text}"), file=sys.stderr)


def command(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="A saved release or study, or its number in the default ledger.")
    ],
    prob: options.Prob = 0.9,
    exponentiate: options.Exponentiate = False,
    part: Annotated[str | None, typer.Option(metavar="TITLE", help="Show one part of a study.")] = None,
    methods: Annotated[bool, typer.Option("--methods", help="Print a methods paragraph for a paper.")] = False,
    predict: Annotated[
        str | None, typer.Option(metavar="FILE", help="Predict for the rows of this CSV file, which are not protected.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="With --predict and a survival model, the time at which to give the risk.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV on standard output.")] = False,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Show a saved release again, or save a copy with a new report. It reads no table, and costs no budget."""
    from hushbayes.cli.publish import check, publish
    from hushbayes.release.loading import load
    from hushbayes.release.study import Study
    from hushbayes.results.storage import SCHEMA

    given = {"--methods": methods, "--predict": predict, "--csv": as_csv, "--out": out, "--json": as_json}
    flags = {flag for flag, value in given.items() if value}
    most_together = 2 if {"--predict", "--csv"} <= flags else 1
    if len(flags - {"--json"}) > most_together or {"--csv", "--json"} <= flags:
        raise HushbayesError(f"{' and '.join(sorted(flags))} do not go together. Run show once for each.")
    if time is not None and predict is None:
        raise HushbayesError("--time goes with --predict.")
    if exponentiate and predict is not None:
        raise HushbayesError("Predictions are on the outcome's own scale, so leave --exponentiate out.")
    check(out, prob)
    folder = _resolve_folder(folder)
    if [path.name for path in Path(folder).glob("*")] == [SCHEMA]:
        return _show_schema(Path(folder, SCHEMA), as_json)
    if Path(folder, "training.json").exists() and flags <= {"--json"}:
        return _show_trained(folder, as_json)
    shown = load(folder)
    if part is not None:
        if not isinstance(shown, Study):
            raise HushbayesError(f"--part is for studies, but {folder!r} holds a single release.")
        shown = shown[part]
    if predict is not None:
        if isinstance(shown, Study):
            models = ", ".join(
                repr(title) for title, release_part in shown.parts.items() if "formula" in release_part.model
            )
            raise HushbayesError(f"Name the model to predict from with --part: {models or 'this study has none'}.")
        _show_predictions(shown, predict, time, prob, as_json, as_csv)
    elif methods:
        text = shown.methods(prob, exponentiate)
        if as_json:
            options.print_json({"methods": text})
        else:
            print(text)
    elif as_csv:
        print(shown.to_csv(prob, exponentiate), end="")
    else:
        return publish(shown, out, as_json, prob, exponentiate)
    return _warn(shown)
