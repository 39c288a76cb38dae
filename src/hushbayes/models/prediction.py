"""What a regression's draws say of new rows. It reads public values only, so it costs no budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.models.formula.bases import spelled
from hushbayes.models.formula.centring import Moments
from hushbayes.models.formula.design import Block
from hushbayes.models.formula.expressions import Read, columns_of
from hushbayes.models.formula.missing import columns_read
from hushbayes.models.formula.outcomes import FollowUp
from hushbayes.models.regression import PriorWeights, Regression
from hushbayes.schema.rules import ROW_NUMBER, missing_flag
from hushbayes.schema.schema import Schema

Draws = Mapping[str, Floats]  # each parameter's draws, along one axis
Rows = Mapping[str, Any]  # each column as the session holds it: clamped numbers, or the positions of levels


@dataclass(frozen=True)
class Predictor:
    """Results are by draw and row. Rows without a group's column are of a typical group, whose intercept is 0."""

    model: Regression

    @classmethod
    def of(
        cls,
        description: Mapping[str, Any],
        schema: Schema,
        prior_weights: PriorWeights | None = None,
        moments: Moments | None = None,
    ) -> "Predictor":
        """Compile a predictor from a receipt's description, and from how its run scaled the priors and the terms."""
        return cls(Regression.described(description, schema, prior_weights, moments))

    @property
    def _blocks(self) -> tuple[Block, ...]:
        design = self.model.likelihood.design
        return design.blocks[1:] if design.follow_up else design.blocks

    @property
    def columns(self) -> tuple[str, ...]:
        """What new rows are read for. No outcome, time or number of trials is among them."""
        return columns_of(*self._blocks, self.model.likelihood.design.offset)

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns that only name a group."""
        needed = columns_of(
            *(block for block in self._blocks if not block.varying), self.model.likelihood.design.offset
        )
        return tuple(name for name in self.columns if name not in needed)

    @property
    def horizon(self) -> float | None:
        """For survival, the time at which `mean` is taken: the last cut, or the end of follow-up if there is none."""
        follow_up = self.model.likelihood.design.follow_up
        return follow_up.edges[-2 if len(follow_up.edges) > 2 else -1] if follow_up else None

    @property
    def quantity(self) -> str:
        """What `mean` gives."""
        if self.horizon is not None:
            return f"probability of the event by time {spelled(self.horizon)}"
        return self.model.likelihood.family.quantity

    @property
    def is_positive(self) -> bool:
        """Whether `mean` is always above 0, so that a ratio of two means makes sense."""
        return self.model.likelihood.family.link.mean_range[0] >= 0

    def _check_missing(self, rows: Rows) -> None:
        """Refuse a missing cell in a column that the formula reads outside fill() and is_missing()."""
        for name in sorted(columns_read(self.model.likelihood.design.predictor_parts, Read.BARE)):
            if np.any(missing := rows.get(missing_flag(name), 0)):
                place = f"In new row {rows[ROW_NUMBER][np.argmax(missing)]}, column {name!r}"
                raise HushbayesError(f"{place}: the cell is empty, or is a code for a missing value.")

    def linear(self, draws: Draws, rows: Rows) -> Floats:
        """Compute the linear predictor. For survival it leaves out the baseline, and so is a log hazard ratio."""
        self._check_missing(rows)
        blocks = [block for block in self._blocks if not block.varying or rows.keys() >= set(block.columns)]
        count = max(map(len, rows.values()), default=1)

        def read(row: Rows) -> list[Any]:
            return [self.model.likelihood.design.offset(row), *(block(row) for block in blocks)]

        with jax.enable_x64(True):
            offset, *parts = map(np.asarray, jax.vmap(read, axis_size=count)(dict(rows)))
        total = offset + np.zeros((len(draws[self.model.names[0]]), 1))
        for block, part in zip(blocks, parts, strict=True):
            total += np.column_stack([draws[name] for name in block.names]) @ part.T
        return np.asarray(total)

    def mean(self, draws: Draws, rows: Rows) -> Floats:
        """Compute the expected outcome, which `quantity` names."""
        if self.horizon is not None:
            return 1 - self.survival(draws, rows, [self.horizon])[..., 0]
        return np.asarray(self.model.likelihood.family.link.inverse(self.linear(draws, rows)))

    def _baseline(self, draws: Draws, times: Any) -> tuple[FollowUp, Floats, Floats]:
        """The follow-up, each interval's baseline hazard by draw, and the times checked."""
        design = self.model.likelihood.design
        if design.follow_up is None:
            raise HushbayesError("Only a survival model takes times.")
        first, *_, last = design.follow_up.edges
        try:
            times = np.array(times, float, ndmin=1)
        except (TypeError, ValueError):
            times = np.array([np.nan])
        if times.ndim != 1 or not np.all((first <= times) & (times <= last)):
            raise HushbayesError(f"Times are numbers within the follow-up, {spelled(first)} to {spelled(last)}.")
        return design.follow_up, np.exp(np.column_stack([draws[name] for name in design.blocks[0].names])), times

    def hazard(self, draws: Draws, rows: Rows, times: Any) -> Floats:
        """Compute the hazard, by draw, row and time."""
        follow_up, baseline, times = self._baseline(draws, times)
        at_times = baseline[:, np.searchsorted(follow_up.edges[1:-1], times)]
        return np.asarray(np.exp(self.linear(draws, rows))[..., None] * at_times[:, None])

    def survival(self, draws: Draws, rows: Rows, times: Any) -> Floats:
        """Compute the probability of no event from the start of follow-up until each time, by draw, row and time."""
        follow_up, baseline, times = self._baseline(draws, times)
        cumulative = baseline @ follow_up.exposures(follow_up.edges[0], times, np).T
        return np.asarray(np.exp(-np.exp(self.linear(draws, rows))[..., None] * cumulative[:, None]))

    def prior_draws(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return self.model.prior_draws(count, rng)
