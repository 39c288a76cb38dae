"""`hushbayes accuracy`."""

from typing import Annotated

import typer

from hushbayes.cli import options


def command(
    mechanism: Annotated[
        str, typer.Argument(metavar="MECHANISM", help="laplace, gaussian, randomized-response or exponential.")
    ],
    epsilon: Annotated[float | None, typer.Option(help="Give the bound on the error at this budget.")] = None,
    alpha: Annotated[float | None, typer.Option(help="Give the epsilon at which the error is at most this.")] = None,
    beta: Annotated[float, typer.Option(help="The chance that the bound fails.")] = 0.05,
    sensitivity: Annotated[float, typer.Option(help="How far one person can move the values, or the score.")] = 1.0,
    count: Annotated[int, typer.Option(help="How many values the bound holds for at once.")] = 1,
    delta: options.Delta = 1e-6,
    rows: Annotated[int | None, typer.Option(help="For randomized response, how many rows answer.")] = None,
    levels: Annotated[int, typer.Option(help="For randomized response, how many answers there are.")] = 2,
    candidates: Annotated[int | None, typer.Option(help="For exponential, how many it chooses among.")] = None,
    as_json: options.Json = False,
) -> None:
    """Bound a mechanism's error, or find the epsilon that a wanted bound needs. It reads no data."""
    from hushbayes.api.accuracy import accuracy

    bound = accuracy(
        mechanism,
        epsilon=epsilon,
        alpha=alpha,
        beta=beta,
        sensitivity=sensitivity,
        count=count,
        delta=delta,
        rows=rows,
        levels=levels,
        candidates=candidates,
    ).to_dict()
    if as_json:
        options.print_json(bound)
    else:
        print(f"epsilon = {bound['epsilon']:.6g}, delta = {bound['delta']:g}\n{bound['statement']}")
