"""How far a run has come. It may depend on released values only."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Told what is being done, and the fraction of it that is complete."""


def silent(doing: str, fraction: float) -> None:
    """Show no progress."""
