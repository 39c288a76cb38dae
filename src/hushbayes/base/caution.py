"""A warning that can be told from others without reading its sentence."""

from typing import Self


class Caution(str):
    """A warning's text, which opens with a `headline` that names the trouble.

    A release holds and stores it as plain text. A forecast counts warnings by their headlines.
    """

    headline: str

    def __new__(cls, headline: str, rest: str = "") -> Self:
        caution = super().__new__(cls, headline + rest)
        caution.headline = headline
        return caution

    def followed_by(self, sentence: str) -> "Caution":
        """The same warning with one more sentence."""
        return Caution(self.headline, f"{self[len(self.headline) :]} {sentence}")
