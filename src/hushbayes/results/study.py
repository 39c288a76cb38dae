"""A study: several releases that one budget paid for, under one receipt."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.base.files import check_format
from hushbayes.privacy.receipt import Receipt
from hushbayes.results import storage
from hushbayes.results.published import Published
from hushbayes.results.release import Release

FORMAT_VERSION = storage.STUDY_FORMAT_VERSION
INDEX = "study.json"


def _part_folder(place: int, title: str) -> str:
    """A name that any file system takes, whatever the title is."""
    return "-".join([str(place + 1), *re.findall("[a-z0-9]+", title.lower()[:40])])


@dataclass(frozen=True, eq=False, repr=False)
class Study(Published):
    """`study["crude"]` is one part, a `Release`. Each part's receipt states the whole study's budget."""

    parts: Mapping[str, Release]
    receipt: Receipt
    warnings: tuple[str, ...] = ()
    title: str = ""

    def __getitem__(self, title: str) -> Release:
        if title not in self.parts:
            raise HushbayesError(f"The study has no part {title!r}.{suggest(str(title), self.parts)}")
        return self.parts[title]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def to_dict(self, prob: float = 0.9, exponentiate: bool = False) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "title": self.title,
            "parts": {title: part.to_dict(prob, exponentiate) for title, part in self.parts.items()},
            "prob": prob,
            "receipt": self.receipt.to_dict(),
            "warnings": list(self.warnings),
        }

    def _write(self, folder: Path) -> None:
        about = {"parts": list(self.parts), "title": self.title, "warnings": self.warnings}
        storage.write_json(folder / INDEX, {"format_version": FORMAT_VERSION, **about})
        storage.write_json(folder / "receipt.json", self.receipt.to_dict())
        for place, (title, part) in enumerate(self.parts.items()):
            (own := folder / _part_folder(place, title)).mkdir()
            storage.write_posterior(own, part)


def read(folder: str | os.PathLike[str]) -> Study:
    with storage.opening(folder):
        check_format(about := storage.read_json(folder, INDEX), "study", FORMAT_VERSION)
        receipt = Receipt.from_dict(storage.read_json(folder, "receipt.json"))
        parts = {
            title: Release(**storage.read(Path(folder, _part_folder(place, title))))
            for place, title in enumerate(about["parts"])
        }
        return Study(parts, receipt, tuple(about["warnings"]), about["title"])
