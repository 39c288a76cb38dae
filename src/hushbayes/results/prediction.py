"""Predictions and contrasts. They are functions of the draws, so they cost no budget."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError, quoted, suggest
from hushbayes.results.new_rows import Cells, cells_of, count_of, encode
from hushbayes.results.published import ReleaseData
from hushbayes.results.summary import describe_columns, exponentiated, scalars, valid_prob
from hushbayes.schema.schema import folded

_BLOCK = 2**22  # draws times rows, held at one time
_TINY = 1e-300  # keeps a logarithm finite


def _frame(blocks: Iterator[Floats], prob: float, quantity: str, index: Any = None) -> pd.DataFrame:
    """Summarise blocks of draws, with a row for each of their columns."""
    frames = [pd.DataFrame({**describe_columns(block, prob), "median": np.median(block, axis=0)}) for block in blocks]
    frame = pd.concat(frames, ignore_index=True)
    if index is not None and len(index) == len(frame):
        frame.index = index
    frame.attrs["quantity"] = quantity
    return frame


def _index_of(*given: Any) -> Any:
    """Take the row labels of the longest pandas frame, which carry over to the result."""
    return max((rows.index for rows in given if isinstance(rows, pd.DataFrame)), key=len, default=None)


def _count(release: ReleaseData, given: list[Any], tables: list[Cells]) -> int:
    """Count the new rows. A model that needs no column also takes rows that have none, and {} is one such row."""
    predictor = release.predictor
    if any(tables) or set(predictor.columns) - set(predictor.optional):
        return count_of(*tables)
    lengths = [len(rows) if isinstance(rows, pd.DataFrame | list | tuple) else 1 for rows in given]
    return count_of(*({"": [None] * length} for length in lengths))


@dataclass(frozen=True)
class _Estimand:
    """A quantity that the model gives for any row."""

    release: ReleaseData
    name: str
    compute: Callable[[Any, Any], Floats]  # from draws and rows, to values by draw and row

    @classmethod
    def of(cls, release: ReleaseData, linear: bool, time: float | None) -> "_Estimand":
        predictor = release.predictor
        if time is None:
            if linear:
                return cls(release, "linear predictor", predictor.linear)
            return cls(release, predictor.quantity, predictor.mean)
        if linear or not isinstance(time, Real):
            raise HushbayesError("time is one number, by which a survival model gives the probability of the event.")
        name = f"probability of the event by time {float(time):g}"
        return cls(release, name, lambda draws, rows: 1 - predictor.survival(draws, rows, [time])[..., 0])

    def blocks(self, cells: Cells, count: int, average: bool) -> Iterator[Floats]:
        """Yield values by draw and row, a block of rows at a time; or, with `average`, one block of one column."""
        release = self.release
        given = set(map(folded, cells))
        columns = release.predictor.columns
        optional = release.predictor.optional
        schema = release.schema.only(name for name in columns if name not in optional or folded(name) in given)
        draws = {name: values.ravel() for name, values in release.draws.items()}
        rows = encode(cells, schema, count)
        size = len(next(iter(draws.values())))
        step = max(1, _BLOCK // size)
        blocks = (
            # A model without predictors gives one column, whatever the number of rows.
            np.broadcast_to(
                self.compute(draws, {name: values[start : start + step] for name, values in rows.items()}),
                (size, min(step, count - start)),
            )
            for start in range(0, count, step)
        )
        if not average:
            return blocks
        total = np.sum([block.sum(axis=1) for block in blocks], axis=0)
        return iter([total[:, None] / count])


def predict(
    release: ReleaseData, new_rows: Any, scale: str, time: float | None, prob: float, average: bool
) -> pd.DataFrame:
    """Summarise the prediction for each new row; see `Release.predict`."""
    valid_prob(prob)
    if scale not in ("response", "link"):
        raise HushbayesError(f'scale is "response" or "link", but it is {quoted(scale)}.')
    target = _Estimand.of(release, scale == "link", time)
    cells = cells_of(new_rows)
    index = ["average"] if average else _index_of(new_rows)
    return _frame(target.blocks(cells, _count(release, [new_rows], [cells]), average), prob, target.name, index)


def _sides(release: ReleaseData, first: Any, second: Any, at: Any) -> list[Cells]:
    """Complete each side's cells with those that both share."""
    shared = {} if at is None else cells_of(at)
    sides = [cells_of(first), cells_of(second)]
    known = {folded(name): name for name in release.predictor.columns}
    # A misspelt name would leave `at`'s value on both sides, and so give a contrast of exactly nothing.
    if shared and (unknown := [name for side in sides for name in side if folded(name) not in known]):
        raise HushbayesError(f"The model does not use a column {unknown[0]!r}.{suggest(unknown[0], known.values())}")
    given = {folded(name) for name in (*shared, *sides[0], *sides[1])} | set(map(folded, release.predictor.optional))
    if missing := [repr(name) for key, name in known.items() if key not in given]:
        raise HushbayesError(
            f"The model also needs {', '.join(missing)}. Give the values that both sides share in at=."
        )
    return [{known.get(folded(n), n): cells for n, cells in [*shared.items(), *side.items()]} for side in sides]


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return exponentiated(np.log(np.maximum(numerator, _TINY)) - np.log(np.maximum(denominator, _TINY)))


def contrast(
    release: ReleaseData, first: Any, second: Any, at: Any, kind: str, time: float | None, prob: float, average: bool
) -> pd.DataFrame:
    """Compare two sets of predictions, draw by draw; see `Release.contrast`."""
    valid_prob(prob)
    model_ratios = set(release.ratios.values())
    target = _Estimand.of(release, kind in model_ratios, time)
    contrasts: dict[str, tuple[str, Callable[..., Floats]]] = {
        "difference": (f"difference in {target.name}", np.subtract)
    }
    if release.predictor.is_positive:
        contrasts["ratio"] = f"ratio of {target.name}", _ratio
    contrasts |= {ratio: (ratio, lambda a, b: exponentiated(a - b)) for ratio in model_ratios}
    if kind not in contrasts:
        raise HushbayesError(f"This model's contrasts are {', '.join(map(repr, contrasts))}, but kind is {kind!r}.")
    if average and kind in model_ratios:
        raise HushbayesError(f'{kind.capitalize()}s do not average over rows. Use kind="difference" or "ratio".')
    name, compare = contrasts[kind]
    sides = _sides(release, first, second, at)
    count = _count(release, [first, second, at], sides)
    pairs = zip(*(target.blocks(side, count, average) for side in sides), strict=True)
    index = ["average"] if average else _index_of(first, second, at)
    return _frame((compare(*pair) for pair in pairs), prob, name, index)


def combine(release: ReleaseData, weights: Mapping[str, float], prob: float, exponentiate: bool) -> pd.DataFrame:
    """Summarise a weighted sum of parameters; see `Release.combine`."""
    draws = dict(scalars(release.draws))
    if not isinstance(weights, Mapping) or not weights:
        raise HushbayesError("weights maps parameters to numbers, as in {'age': 10} or {'g[b]': 1, 'g[c]': -1}.")
    for name, weight in weights.items():
        if name not in draws:
            raise HushbayesError(f"The release has no parameter {name!r}.{suggest(str(name), draws)}")
        if not isinstance(weight, Real) or not math.isfinite(weight):
            raise HushbayesError(f"The weight of {name!r} must be a finite number, but it is {quoted(weight)}.")
        if exponentiate and name not in release.ratios:
            raise HushbayesError(f"{name!r} is not the logarithm of a ratio, so leave exponentiate out.")
    total = np.sum([weight * draws[name].astype(float) for name, weight in weights.items()], axis=0).reshape(-1, 1)
    text = " + ".join(f"{weight:g} * {name}" for name, weight in weights.items()).replace("+ -", "- ")
    quantity = release.ratios[next(iter(weights))] if exponentiate else "weighted sum"
    return _frame(iter([exponentiated(total) if exponentiate else total]), prob, quantity, [text])
