"""A release: a posterior that is safe to publish, with its receipt."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hushbayes.base.arguments import whole
from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.privacy.receipt import Receipt
from hushbayes.results import conjugate, storage
from hushbayes.results.published import Published
from hushbayes.results.summary import Summary, privacy_shares, summarise
from hushbayes.results.wording import MOMENTS, PRIOR_WEIGHTS

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from hushbayes.models.prediction import Predictor
    from hushbayes.results.study import Study


@dataclass(frozen=True, eq=False, repr=False)
class Release(Published):
    """It holds released values only, so anything computed from it is as private as it is."""

    draws: Mapping[str, Floats]  # each parameter's, by chain and draw
    receipt: Receipt
    transcript: tuple[Floats, ...]  # for each of the receipt's mechanisms, the flat vector that got the noise
    warnings: tuple[str, ...] = ()
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    result: Mapping[str, Any] | None = None  # a Hush program's: its `type`, its `value`, and that as short `text`
    # A description's layout: `by`, its `groups`, and `rows` with a `column`, a `kind`, a `level` and, for each group,
    # one of the draws' names in `cells`.
    table1: Mapping[str, Any] | None = None
    # A sampler's raw Markov chains after warm-up, laid out as `draws`, which allow also for what the chains miss.
    chains: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def parts(self) -> Mapping[str, "Release"]:
        return {"": self}

    @property
    def value(self) -> Any:
        """What a Hush program returned, as plain data; None for a release of another kind."""
        return self.result["value"] if self.result else None

    @cached_property
    def posterior(self) -> "xr.Dataset":
        """The draws, over (chain, draw)."""
        return storage.dataset(self.draws)

    @property
    def model(self) -> Mapping[str, Any]:
        """The model and its priors, as the receipt states them."""
        return self.receipt.public.get("model", {})

    @property
    def moments(self) -> dict[str, tuple[float, float]]:
        """The noisy mean and standard deviation of each number that `center` or `scale` took."""
        return {name: (one["mean"], one["sd"]) for name, one in self.diagnostics.get(MOMENTS, {}).items()}

    @cached_property
    def ratios(self) -> dict[str, str]:
        """For each coefficient that is the logarithm of a ratio, that ratio's name, such as "odds ratio"."""
        # A receipt from before they were listed has the formula, from which they follow.
        model = (
            self.predictor.model.describe() if "formula" in self.model and "ratios" not in self.model else self.model
        )
        return dict.fromkeys(model.get("ratios", ()), model.get("ratio", ""))

    @cached_property
    def width_due_to_privacy(self) -> dict[str, float]:
        """The estimated share of each interval's width that the noise adds, if the method can tell."""
        return privacy_shares(self.draws, self.diagnostics.get("sd without privacy", {}))

    def estimates(self, prob: float = 0.9, exponentiate: bool = False) -> Summary:
        """`summary` as plain data."""
        ratios = self.ratios if exponentiate else None
        rows = summarise(self.draws, prob, ratios)
        if ratios is None:
            return rows
        return {name: {**row, "scale": ratios.get(name, "")} for name, row in rows.items()}

    def to_dict(self, prob: float = 0.9, exponentiate: bool = False) -> dict[str, Any]:
        """What `--json` prints."""
        optional = {
            "width_due_to_privacy": self.width_due_to_privacy,
            "result": self.result,
            "table1": self.table1,
        }
        return {
            "summary": self.estimates(prob, exponentiate),
            "prob": prob,
            "receipt": self.receipt.to_dict(),
            "warnings": list(self.warnings),
            "diagnostics": dict(self.diagnostics),
            **{name: dict(value) for name, value in optional.items() if value},
        }

    @cached_property
    def predictor(self) -> "Predictor":
        """The formula, compiled again from the receipt."""
        if "formula" not in self.model:
            remedy = " Give release.draws to numpyro.infer.Predictive, with batch_ndims=2." * ("numpyro" in self.model)
            raise HushbayesError(f"This needs a release that was fitted from a formula, and this one was not.{remedy}")
        from hushbayes.models.prediction import Predictor  # imports JAX

        return Predictor.of(self.model, self.schema, self.diagnostics.get(PRIOR_WEIGHTS), self.moments)

    def prior_draws(self, count: int = 4_000) -> dict[str, Floats]:
        """Draws from the prior, under the parameters' names. They are the same at each call."""
        count = whole("count", count)
        rng = np.random.default_rng(0)
        if "prior parameters" in self.model:
            return conjugate.prior_draws(self.model["prior parameters"], list(self.draws), count, rng)
        return self.predictor.prior_draws(count, rng)

    def predict(
        self,
        new_rows: Any,
        *,
        scale: str = "response",
        time: float | None = None,
        prob: float = 0.9,
        average: bool = False,
    ) -> "pd.DataFrame":
        """The expected outcome for each new row: its mean, sd, interval and median. It costs no budget.

        The new rows are not protected. Use invented or public ones, and never rows of the sensitive table.

        Args:
            new_rows: A frame, a CSV file, or a dict such as {"age": [60, 80], "sex": "F"}.
            scale: "response" for the expected outcome, which the result's `attrs["quantity"]` names, or "link" for the
                linear predictor.
            time: For a survival model, the time by which the event's probability is given. By default, the last cut.
            prob: The probability that each interval holds.
            average: Whether to give one row, for the average over the new rows.
        """
        from hushbayes.results import prediction

        return prediction.predict(self, new_rows, scale, time, prob, average)

    def contrast(
        self,
        first: Any,
        second: Any,
        *,
        at: Any = None,
        kind: str = "difference",
        time: float | None = None,
        prob: float = 0.9,
        average: bool = False,
    ) -> "pd.DataFrame":
        """Compare the predictions for two sets of new rows, draw by draw. It costs no budget.

        Args:
            first: Rows as for `predict`, such as {"sex": "M"}.
            second: The rows to compare them with, such as {"sex": "F"}.
            at: The columns that both share, such as {"age": [60, 80]}.
            kind: The "difference" or the "ratio" of the expected outcomes, or the model's own "odds ratio", "rate
                ratio" or "hazard ratio".
            time: As for `predict`.
            prob: The probability that each interval holds.
            average: Whether to average each side over its rows first, which standardises to those rows.
        """
        from hushbayes.results import prediction

        return prediction.contrast(self, first, second, at, kind, time, prob, average)

    def combine(self, weights: Mapping[str, float], *, prob: float = 0.9, exponentiate: bool = False) -> "pd.DataFrame":
        """A weighted sum of parameters: {"age": 10} is the effect of ten years. It costs no budget."""
        from hushbayes.results import prediction

        return prediction.combine(self, weights, prob, exponentiate)

    def plot(self, kind: str = "forest", *, prob: float = 0.9, exponentiate: bool = False) -> "Figure":
        """A Matplotlib figure of the intervals ("forest"), prior against posterior ("priors") or chains ("traces")."""
        from hushbayes.results import plots

        return plots.plot(self, kind, prob, exponentiate)

    def _write(self, folder: Path) -> None:
        storage.write_posterior(folder, self)


def load(folder: str | os.PathLike[str]) -> "Release | Study":
    """Open a saved release or study. It costs no budget."""
    from hushbayes.results import study

    if not os.path.exists(folder):
        raise HushbayesError(f"The folder {os.fspath(folder)!r} does not exist. Name the one that --out or save made.")
    if Path(folder).is_file():
        raise HushbayesError(f"{os.fspath(folder)!r} is a file. Name the folder that holds the release.")
    if Path(folder, "training.json").exists():
        raise HushbayesError(f"{os.fspath(folder)!r} holds trained parameters. Open it with hb.Trained.load.")
    return study.read(folder) if Path(folder, study.INDEX).exists() else Release(**storage.read(folder))
