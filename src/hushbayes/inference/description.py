"""A "Table 1": which tabulations it needs, and its entries given their noisy cells.

A cell's draws are its noisy value less fresh noise of the same law, which is its posterior under a flat prior. Entries
are worked out from those draws before any is clipped at 0, so that many empty cells do not add up to a bias.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator

from hushbayes.base.arguments import whole
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.privacy.receipt import MechanismRecord
from hushbayes.schema.schema import MISSING, Categorical, Date, Numeric, Schema, date_of, days
from hushbayes.schema.tabulation import Bins, Counts, Moments, Tabulation

DRAWS = 2_000
MOST_CELLS = 5_000  # in all the tabulations of one description
MOST_BINS = 200
USUAL_BINS = 10

BinsWanted = int | Mapping[str, int | Sequence[Any]]
Entry = tuple[str, str | None, Floats]  # a kind, a level, and draws by group
_YEARLY_FROM = 200  # days in a bin, from which dates are cut at the starts of years
_MISSING_SDS = 3  # of the noise, from which a count of missing cells is shown
_SMALL_GROUP_SDS = 5  # of the noise in a tabulation's total, under which a group gets a warning


def _round_edges(column: Numeric, most: int) -> list[float]:
    """Inner edges at round numbers, or at the starts of years, for about `most` bins at most."""
    least = (column.upper - column.lower) / most
    if isinstance(column, Date) and least > _YEARLY_FROM:
        step = math.ceil(least / 366)
        years = range(date_of(column.lower).year // step * step + step, date_of(column.upper).year + 1, step)
        return [days(f"{year:04}-01-01") for year in years]
    power = 10.0 ** math.floor(math.log10(least))
    width = next(size * power for size in (1, 2, 5, 10) if size * power >= least * (1 - 1e-9))
    width = max(width, 1) if isinstance(column, Date) else width
    first = math.floor(column.lower / width)
    last = math.ceil(column.upper / width)
    return [float(f"{place * width:.15g}") for place in range(first, last)]


def _edges(name: str, column: Numeric, wanted: Any) -> tuple[float, ...]:
    """A histogram's edges, from a number of bins or from cut points. There are none if no histogram is wanted."""
    if isinstance(wanted, str) or not np.iterable(wanted):
        if (count := whole("bins", wanted, least=0)) > MOST_BINS:
            raise HushbayesError(f"A histogram has at most {MOST_BINS} bins, but bins is {count:,}.")
        if not count and not isinstance(column, Date):
            return ()
        inner = _round_edges(column, count or USUAL_BINS)
    else:
        try:
            inner = [days(edge) if isinstance(column, Date) else edge for edge in wanted]
        except (TypeError, ValueError, AttributeError):
            inner = []
        numbers = all(isinstance(edge, Real) and column.lower <= edge <= column.upper for edge in inner)
        if not (numbers and 0 < len(inner) <= MOST_BINS and all(a < b for a, b in pairwise(inner))):
            raise HushbayesError(
                f"The bins of {name!r} are cut at up to {MOST_BINS} rising points within its bounds, {column.bounds}."
            )
    return column.lower, *sorted({float(edge) for edge in inner if column.lower < edge < column.upper}), column.upper


def _bin_labels(column: Numeric, edges: Sequence[float]) -> list[str]:
    ends = [date_of(edge).isoformat() if isinstance(column, Date) else f"{edge:.15g}" for edge in edges]
    return [f"[{low}, {high}{']' if high is ends[-1] else ')'}" for low, high in pairwise(ends)]


def _counts(cells: Floats) -> Floats:
    """Draws of counts, which are never negative.

    Noise that takes a count below 0 would leave an interval of almost no width, so such draws are first centred on 0.
    """
    return np.asarray(np.maximum(cells - np.minimum(cells.mean(-1, keepdims=True), 0), 0))


@dataclass(frozen=True)
class Description:
    """The tabulations of a Table 1, and the entries that follow from their noisy cells.

    `wanted` starts with the groups' sizes. With `sampling`, shares and means are those of the population.
    """

    schema: Schema
    by: Counts
    wanted: tuple[Tabulation, ...]
    sampling: bool

    @classmethod
    def of(cls, schema: Schema, columns: Any, by: Any, bins: BinsWanted, sampling: bool) -> "Description":
        if not isinstance(sampling, bool):
            raise HushbayesError(f"sampling is true or false, but it is {quoted(sampling)}.")
        groups = Counts()
        if by is not None:
            if not isinstance(by, str) or not isinstance(grouping := schema[by], Categorical):
                raise HushbayesError(
                    f"by names one column that has levels, which {quoted(by)} is not. Use where for a band."
                )
            groups = Counts(by, len(grouping.levels))
        listed = columns if np.iterable(columns) else [columns]
        names = [name for name in dict.fromkeys(map(str, listed)) if name != by]
        binned = [name for name in names if isinstance(schema[name], Numeric)]
        for name in bins if isinstance(bins, Mapping) else ():
            if name not in binned:
                raise HushbayesError(f"bins names {name!r}, which is no described number.{suggest(str(name), binned)}")
        wanted: list[Tabulation] = [Counts()]
        for name in names:
            if isinstance(column := schema[name], Categorical):
                wanted.append(Counts(name, len(column.levels)))
                continue
            if not isinstance(column, Date):
                wanted.append(Moments(name, column.lower, column.upper, cells=3))
            if edges := _edges(name, column, bins.get(name, 0) if isinstance(bins, Mapping) else bins):
                wanted.append(Bins(name, edges))
        if len(wanted) == 1 and by is None:
            raise HushbayesError("There is no column to describe. Name some, or list them in the schema.")
        if (cells := groups.cells * sum(each.cells for each in wanted)) > MOST_CELLS:
            raise HushbayesError(
                f"This description has {cells:,} cells, and the limit is {MOST_CELLS:,}. Name fewer columns, use "
                "fewer bins, or group levels in the schema."
            )
        return cls(schema, groups, tuple(wanted), sampling)

    @property
    def groups(self) -> list[str]:
        column = None if self.by.column is None else self.schema[self.by.column]
        return list(column.labels) if isinstance(column, Categorical) else []

    def purpose(self, wanted: Tabulation) -> str:
        what = {Counts: "the counts of", Bins: "the histogram of", Moments: "the mean and deviation of"}[type(wanted)]
        return "the number of rows" if wanted.column is None else f"{what} {wanted.column}"

    def _shares(self, rng: Generator, cells: Floats) -> Floats:
        """Draw each cell's share. With sampling, each alone has the posterior that Jeffreys' prior gives it."""
        parts = _counts(cells)
        total = cells.sum(1, keepdims=True)
        if self.sampling:
            gammas = rng.gamma(parts + 0.5)
            total = total + (gammas - parts - 0.5).sum(1, keepdims=True) + 1
            parts = gammas
        return np.divide(parts, total, out=rng.random(parts.shape), where=total > 0).clip(0, 1)

    def _moments(self, rng: Generator, wanted: Moments, cells: Floats) -> Iterator[Entry]:
        rows = cells.sum(1)
        width = wanted.upper - wanted.lower
        mean, square = (
            np.divide(total, rows, out=rng.random(rows.shape), where=rows > 0)
            for total in (cells[:, 1] / 2 + cells[:, 2], cells[:, 2])
        )
        variance = (square - mean**2).clip(0, 0.25)
        if self.sampling:
            freedom = np.maximum(rows - 1, 1)
            mean = mean + rng.standard_t(freedom) * np.sqrt(variance / freedom)
        yield "mean", None, wanted.lower + width * mean.clip(0, 1)
        yield "sd", None, width * np.sqrt(variance)

    def _entries(self, rng: Generator, wanted: Tabulation, cells: Floats) -> Iterator[Entry]:
        """Yield a tabulation's entries, from draws by group, cell and draw."""
        if wanted.column is None:
            yield "count", None, _counts(cells[:, 0])
            return
        column = self.schema[wanted.column]
        labels: Sequence[str] = ()
        if isinstance(wanted, Moments):
            yield from self._moments(rng, wanted, cells[:, :-1])
        else:
            labels = column.labels if isinstance(column, Categorical) else _bin_labels(column, wanted.edges)  # type: ignore[union-attr]
            shares = self._shares(rng, cells[:, :-1])
            for place, label in enumerate(labels):
                yield "share", label, shares[:, place]
                yield "count", label, _counts(cells[:, place])
        last = [each for each in self.wanted if each.column == wanted.column][-1]
        if wanted is last and MISSING not in labels:
            yield "count", MISSING, _counts(cells[:, -1])

    def draws(
        self, rng: Generator, mechanisms: Sequence[MechanismRecord], answers: Sequence[Floats]
    ) -> tuple[dict[str, Floats], dict[str, Any]]:
        """Each entry's draws, and the table that lays them out."""
        suffixes = ["", *(f" | {self.by.column}={label}" for label in self.groups)]
        draws: dict[str, Floats] = {}
        rows = []
        for wanted, mechanism, answer in zip(self.wanted, mechanisms, answers, strict=True):
            noisy = answer.reshape(self.by.cells, -1, 1)
            given = mechanism.parameters
            law, size = (
                (rng.laplace, given["scale"]) if mechanism.kind == "laplace" else (rng.normal, given["noise_sd"])
            )
            cells = law(noisy, size, (*noisy.shape[:2], DRAWS))
            cells = np.concatenate([cells.sum(0, keepdims=True), cells]) if self.groups else cells
            for kind, level, values in self._entries(rng, wanted, cells):
                subject = wanted.column if level is None else f"{wanted.column}[{level}]"
                names = [(f"{kind}({subject})" if subject else kind) + suffix for suffix in suffixes]
                draws |= dict(zip(names, values[:, None], strict=True))
                if kind == "count" and level == MISSING:
                    shown = values[0].mean() > _MISSING_SDS * values[0].std()
                else:
                    shown = not (kind == "count" and isinstance(wanted, Bins))
                if shown:
                    rows.append({"column": wanted.column or "", "kind": kind, "level": level, "cells": names})
        return draws, {"by": self.by.column, "groups": ["All", *self.groups], "rows": rows}

    def warnings(self, sizes: Floats, noise_sd: float) -> list[str]:
        """Warn of groups whose noisy sizes are small beside the standard deviation of the noise in one cell."""
        widest = max(wanted.cells for wanted in self.wanted)
        named = [f"the group {label!r}" for label in self.groups] or ["the table"]
        small = [
            name
            for name, size in zip(named, sizes, strict=True)
            if size < _SMALL_GROUP_SDS * noise_sd * math.sqrt(widest)
        ]
        if not small:
            return []
        which = ", ".join(small) if len(small) <= 3 else f"{len(small):,} of the groups"
        return [
            f"The noise is large beside the size of {which}, so those entries say little, and their intervals are "
            "rough. Describe fewer columns, or leave out the histograms (bins=0)."
        ]
