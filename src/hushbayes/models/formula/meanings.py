"""Which levels of two columns mean the same."""

from contextlib import suppress

from hushbayes.schema.schema import MISSING, OTHER, Level, folded

_TRUTH = {**dict.fromkeys(["no", "n", "false", "f"], 0.0), **dict.fromkeys(["yes", "y", "true", "t"], 1.0)}


def _loose(level: Level) -> str | float:
    with suppress(ValueError):
        if (number := float(level)) == number:  # a level may be spelled "nan"
            return number
    return folded(str(level))


def _as_truth(levels: list[str | float]) -> list[str | float] | None:
    """The levels with no as 0 and yes as 1, if they mean just those."""
    truths = [_TRUTH.get(level, level) if isinstance(level, str) else level for level in levels]
    return truths if set(truths) - {MISSING, OTHER} == {0.0, 1.0} else None


def meanings(first: tuple[Level, ...], second: tuple[Level, ...]) -> list[list[str | float]]:
    """Spell both columns' levels so that equal ones mean the same: 1 is "1.0", "North" is "north", and yes is true."""
    loose = [list(map(_loose, levels)) for levels in (first, second)]
    truths = [truth for levels in loose if (truth := _as_truth(levels))]
    spelled = truths if len(truths) == len(loose) else loose
    if any(len(set(levels)) < len(levels) for levels in spelled):  # the schema itself tells "a" from "A"
        return [list(map(str, levels)) for levels in (first, second)]
    return spelled
