"""`hushbayes audit`."""

from typing import Annotated

import typer

from hushbayes.cli import options

_SUBJECTS = "Mechanisms, methods, schema, or proved Hush programs' files. By default, every mechanism."


def command(
    subjects: Annotated[list[str] | None, typer.Argument(metavar="SUBJECT", help=_SUBJECTS)] = None,
    epsilon: Annotated[float, typer.Option(help="The budget at which to run each subject.")] = 1.0,
    delta: options.Delta = 1e-6,
    neighbours: options.Neighbours = "replace",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A method's setting or a program's argument. Repeatable."),
    ] = None,
    family: Annotated[
        str | None, typer.Option("--family", metavar="FAMILY", help="A conjugate method's family.")
    ] = None,
    rows: Annotated[int | None, typer.Option(help="The size of the invented tables.")] = None,
    row_length: Annotated[
        int | None, typer.Option(help="The number of columns in a program's row, if its type has none.")
    ] = None,
    runs: Annotated[int | None, typer.Option(help="Runs on each table. More find smaller violations.")] = None,
    confidence: Annotated[float, typer.Option(help="The chance, at the least, that a true claim passes.")] = 0.99,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same audit.")] = None,
    as_json: options.Json = False,
) -> None:
    """Try to refute a privacy claim, by many runs on invented tables. Exits with 1 if it finds a violation."""
    from hushbayes.base.text import printable
    from hushbayes.evaluate.audit import MECHANISMS, audit, is_program

    given = options.assignments("--set", settings)
    results = []
    for subject in subjects or MECHANISMS:
        result = audit(
            subject,
            epsilon=epsilon,
            delta=delta,
            neighbours=neighbours,
            settings=given if is_program(subject) else options.method_settings(given),
            family=family,
            rows=rows,
            row_length=row_length,
            runs=runs,
            confidence=confidence,
            seed=seed,
        )
        results.append(result)
        if not as_json:
            print(printable(str(result)), flush=True)
    violated = any(result.violated for result in results)
    if as_json:
        options.print_json({"violated": violated, "audits": [result.to_dict() for result in results]})
    raise typer.Exit(int(violated))
