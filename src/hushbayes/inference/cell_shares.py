"""The shares of each column's cells that were clamped or unusable, from noisy counts."""

from collections.abc import Collection
from typing import Any

from hushbayes.privacy.queries import Noisy
from hushbayes.schema.schema import Numeric, Schema
from hushbayes.schema.tabulation import CLAMPED, EVERYONE, UNUSABLE, Mark

# Of μ², and of ε.
GAUSSIAN_SHARE = 0.01
PURE_SHARE = 0.03
_CLEAR = 4.0  # deviations of the noise
_LEAST_TOLD = 0.001

_CONSEQUENCES = {
    CLAMPED: "outside the bounds, which was clamped to them",
    UNUSABLE: "that is missing or unreadable, so the row was left out where that column is needed",
}


def marks_of(schema: Schema) -> list[Mark]:
    clamped = [(name, CLAMPED) for name, column in schema.columns.items() if isinstance(column, Numeric)]
    return [EVERYONE, *((name, UNUSABLE) for name in schema.columns), *clamped]


def cell_shares(
    schema: Schema, counts: Noisy, unit: str | None, censored: Collection[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Diagnostics, and a warning for each share that stands clear of the noise. `counts` are of `marks_of(schema)`."""
    everyone, *marked = counts.value.tolist()
    everyone = max(everyone, counts.noise_sd, 1.0)
    shares: dict[str, dict[str, float]] = {name: {} for name in schema.columns}
    warnings = []
    for (name, kind), count in zip(marks_of(schema)[1:], marked, strict=True):
        share = shares[name][kind] = round(min(max(count / everyone, 0.0), 1.0), 4)
        meant = kind == CLAMPED and (name in censored or getattr(schema[name], "clamp", False))
        if count > _CLEAR * counts.noise_sd and share >= _LEAST_TOLD and not meant:
            warnings.append(
                f"By a noisy count, about {float(f'{100 * share:.2g}'):g}% of the {'people' if unit else 'rows'} have "
                f"a cell of {name!r} {_CONSEQUENCES[kind]}."
            )
    noise = float(f"{counts.noise_sd / everyone:.2g}")
    return {"noisy shares of cells": shares, "sd of the noise in those shares": noise}, warnings
