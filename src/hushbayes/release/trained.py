"""Trained parameters that are safe to publish, with their receipt."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushbayes.base.keywords import checks_keywords
from hushbayes.report import wording
from hushbayes.results import storage
from hushbayes.results.trained import TrainedData, read_trained, write_trained


@checks_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Trained(TrainedData):
    """Parameters and their receipt. It holds released values only, so whatever is computed from it is as private."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write params.npz, training.json, receipt.json and SHA256SUMS to a new or empty folder: all, or none."""
        with storage.staged(folder) as stage:
            self._write(stage)

    def _write(self, folder: Path) -> None:
        write_trained(folder, self)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], like: Any = None) -> "Trained":
        """Open saved parameters, as NumPy arrays. `like` is needed if they were not in dicts, lists and tuples."""
        return cls(**read_trained(folder, like))

    def __repr__(self) -> str:
        return wording.training(self._parameter_count, self.receipt, self.warnings)
