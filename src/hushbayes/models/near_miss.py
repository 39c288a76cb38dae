"""Suggestions for a mistyped name. Names that merely look alike, as age2 and age do, often mean different models."""

import re
from collections.abc import Iterable
from itertools import takewhile

from hushbayes.base.errors import suggest


def _is_slip(typed: str, known: str) -> bool:
    """Whether one letter was added, lost, changed or swapped with the next, apart from case and separators."""
    if re.findall(r"\d+|[-+<>]", typed) != re.findall(r"\d+|[-+<>]", known):
        return False
    typed, known = (re.sub(r"[\s_.]", "", name.casefold()) for name in (typed, known))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(typed, known, strict=False))))
    if not shared:  # a letter in front often names a transform, as in lwage
        return False
    ours = typed[shared:]
    theirs = known[shared:]
    swapped = ours[1::-1] + ours[2:]
    return theirs in (ours[1:], swapped) or theirs[1:] in (ours, ours[1:])


def near_miss(typed: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the one name that `typed` is a slip for, or else lists them."""
    names = list(known)
    slips = [name for name in names if name.casefold() == typed.casefold()]
    slips = slips or [name for name in names if _is_slip(typed, name)]
    return f" Did you mean {slips[0]!r}?" if len(slips) == 1 else suggest("", names)
