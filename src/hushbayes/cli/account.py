"""`hushbayes account`."""

from decimal import ROUND_CEILING, Context
from typing import Annotated, Any

import typer

from hushbayes.cli import options

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work out a privacy cost. No table is read.")

Epsilon = Annotated[float | None, typer.Option(help="A budget, to work backward from.")]


def _print(accounting: dict[str, Any], as_json: bool) -> None:
    if as_json:
        options.print_json(accounting)
        return
    # Rounded up: a smaller epsilon or noise would overstate the privacy.
    rounded_up: dict[str, Any] = {
        key: Context(6, ROUND_CEILING).create_decimal(repr(accounting[key]))
        for key in ("epsilon", "noise")
        if key in accounting
    }
    print("\n".join(f"{key:<11}{value}" for key, value in {**accounting, **rounded_up}.items()))


@app.command()
def gaussian(
    noise: Annotated[float | None, typer.Option(help="The noise's deviation, over the clip bound.")] = None,
    epsilon: Epsilon = None,
    rate: Annotated[float, typer.Option(help="The chance that a row joins each step's lot.")] = 1.0,
    steps: Annotated[int, typer.Option(help="The number of noisy sums.")] = 1,
    delta: options.Delta = 1e-6,
    neighbours: options.Neighbours = "replace",
    as_json: options.Json = False,
) -> None:
    """Clipped sums with Gaussian noise: from --noise to epsilon, or from --epsilon to the noise."""
    from hushbayes.api.account import account_gaussian

    accounting = account_gaussian(
        noise=noise, epsilon=epsilon, rate=rate, steps=steps, delta=delta, neighbours=neighbours
    )
    _print(accounting, as_json)


@app.command()
def barker(
    rows: Annotated[int, typer.Option(help="The number of rows.")],
    batch: Annotated[int, typer.Option(help="The rows drawn for each test.")],
    steps: Annotated[int | None, typer.Option(help="The number of tests, over all chains.")] = None,
    epsilon: Epsilon = None,
    delta: options.Delta = 1e-6,
    neighbours: options.Neighbours = "replace",
    as_json: options.Json = False,
) -> None:
    """Subsampled Barker tests: from --steps to epsilon, or from --epsilon to the steps."""
    from hushbayes.api.account import account_barker

    accounting = account_barker(
        rows=rows, batch=batch, steps=steps, epsilon=epsilon, delta=delta, neighbours=neighbours
    )
    _print(accounting, as_json)
