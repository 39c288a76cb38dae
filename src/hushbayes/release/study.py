"""A study: several releases that one budget paid for, under one receipt."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hushbayes.base.errors import HushbayesError, suggest
from hushbayes.base.keywords import checks_keywords
from hushbayes.release.published import Published
from hushbayes.release.release import Release
from hushbayes.results import saving
from hushbayes.results.published import StudyData


@checks_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Study(Published, StudyData):
    """Several releases by title, as in `study["crude"]`. Each part's receipt states the whole study's budget."""

    parts: Mapping[str, Release]

    def __getitem__(self, title: str) -> Release:
        if title not in self.parts:
            raise HushbayesError(f"The study has no part {title!r}.{suggest(str(title), self.parts)}")
        return self.parts[title]

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def _write(self, folder: Path) -> None:
        saving.write_study(folder, self)
