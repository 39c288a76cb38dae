"""Signs that a table's names are really its first person's cells, which no message or release may show.

They are only signs: a row of words that never come again cannot be told from a header.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from hushbayes.schema.schema import folded

_CURRENCY = r"(?:[$¢-¥₠-₿]|(?:r|us|ca?|au?|nz|hk)\$|usd|eur|gbp|chf|jpy|inr|cad|aud|kr\.?|rs\.?|zł)"
_DIGITS = r"[.,]?\d[\d.,'’ ]*(?:e[+-]?\d+)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NUMBER = re.compile(rf"[(<>=+\u2212-]*(?:{_CURRENCY} ?-?{_DIGITS}[km]?|{_DIGITS}(?:%|{_CURRENCY})?)[)-]?")
_DATE = re.compile(
    r"\d{1,4}[-/.] ?\d\d?[-/.] ?\d{1,4}(?:[t ].*)?"
    rf"|(?:\w+, )?\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*{_MONTH}[-/., ]*\d{{2,4}}(?:[t :].*)?"
    rf"|(?:\w+,? )?{_MONTH}[-/. ]+\d\d?(?:st|nd|rd|th)?[-/., ]+\d{{2,4}}(?:,? .*)?"
    r"|\d{4}年\d\d?月\d\d?日.*"
    r"|\d\d?:\d\d[\d:.]* ?(?:[ap]m)?"
)
_OTHER_CELL = re.compile(
    r".*[^@\s]@[\w-]+\.[a-z]{2}.*"  # an e-mail address
    r"|https?://.*"
    r"|\{ ?[\"'].*|\[ ?[\"'{\[].*|.*\" ?: ?[\"\d].*"  # a piece of JSON
    r"|\+?(?:[-(). ]*\d){9,}"  # a telephone or identity number
    r"|(?=.*\d)[0-9a-f-]{16,}"  # a hash or a UUID
)
# These are cells more often than names, but `No` may number the rows, and `NA` may be North America.
_YES_OR_NO = re.compile("yes|no|true|false|ja|nein|oui|non")
_ANSWER = re.compile(rf"{_YES_OR_NO.pattern}|#?n/?a|nan|null|none|<na>|\\n|-?inf|[-.?]+|unknown|missing|refused")
_LETTER_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_IDENTIFIER = re.compile(r"[A-Z]{1,4}[-_]?\d{3,}")
_PROPER_NAME = re.compile(r"[A-Z][a-z]*\.?(?:,? [A-Z][a-z]*\.?)+")
_ENDS_AS_A_NAME = re.compile(
    r"(?:.*[ _.])?(?:(?:first|last|sur)?name|id|age|sex|gender|date|code|title|type|status|group|category|outcome"
    r"|diagnosis|address|city|town|region|country)"
)
_REPEAT_MARK = re.compile(r"_duplicated_\d+$|(?<=\D)\.\d$")  # what Polars and pandas add to a repeated name

_YEARS = range(1800, 2101)
_YEAR_STEPS = (1, 5, 10)
_SHORTEST_COUNT = 3  # 0, 1 may be two answers; 0, 1, 2 is taken for a numbering
_SHORTEST_RUN = 4  # of other evenly spaced numbers
_FEWEST_CODE_DIGITS = 2
_SHARE_ALIKE = 0.4  # codes, such as postcodes, come in a few patterns
_CLEAR = 2  # what a clear sign counts for, where a faint one counts for 1


def _plain(name: str) -> str:
    return folded(_REPEAT_MARK.sub("", name))


def _is_quantity(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or _DATE.fullmatch(text))


def _is_year(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}(?:\.0)?", text)) and int(text[:4]) in _YEARS


def _run(names: Sequence[str]) -> set[str]:
    """The names that are numbers, if together they count years or number the columns."""
    texts = [text for text in map(_plain, names) if _NUMBER.fullmatch(text)]
    if not all(re.fullmatch(r"\d{1,6}", text) for text in texts):
        return set()
    numbers = list(map(int, texts))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    if not steps:
        return set()
    if all(map(_is_year, texts)):
        is_run = len(steps) == 1 and (abs(min(steps)) in _YEAR_STEPS or (len(numbers) > 2 and 0 not in steps))
        is_run |= len(numbers) >= _SHORTEST_RUN and min(steps) > 0
    elif numbers[0] in (0, 1) and steps == {1}:
        is_run = len(numbers) >= _SHORTEST_COUNT
    else:
        is_run = len(numbers) >= _SHORTEST_RUN and len(steps) == 1 and min(steps) > 0
    return set(texts) if is_run else set()


def clear_cells(names: Sequence[str]) -> set[str]:
    """The names that look like cells by themselves: numbers, dates, money, e-mail addresses and the like."""
    run = _run(names)
    texts = {name: _plain(name) for name in names}
    return {
        name for name, text in texts.items() if text not in run and (_is_quantity(text) or _OTHER_CELL.fullmatch(text))
    }


def may_be_cell(name: str) -> bool:
    """Whether only the rows could settle it, as for `yes`, `P0001` or `Ann Example`."""
    text = _plain(name)
    if _ENDS_AS_A_NAME.fullmatch(text):
        return False
    return bool(_ANSWER.fullmatch(text) or _IDENTIFIER.fullmatch(name) or _PROPER_NAME.fullmatch(_shape(name)))


def is_letter_answer(name: str) -> bool:
    """Whether it is a letter such as `y`, which is as often a cell as a name."""
    return any(_plain(name) in pair for pair in _LETTER_ANSWERS)


def _shape(text: str) -> str:
    """Its pattern of letters and digits: `Aa Aa` for `Ann O'Neil`, and `AA-9` for `XY-123`."""
    marks = ("9" if mark.isdigit() else "A" if mark.isupper() else "a" if mark.isalpha() else mark for mark in text)
    shape = re.sub(r"([9a])\1+", r"\1", "".join(marks))
    return re.sub(r"(?<=[Aa])['-]?Aa", "a", shape)


def _is_code_like_the_cells(name: str, cells: Sequence[str]) -> bool:
    """As `P0001` is above `P0002`. With one digit, as in `Q1`, the letters must be the same too."""
    digits = sum(map(str.isdigit, name))
    if not digits:
        return False
    pattern = _shape if digits >= _FEWEST_CODE_DIGITS else lambda text: re.sub(r"\d+", "9", text)
    return list(map(pattern, cells)).count(pattern(name)) > _SHARE_ALIKE * len(cells)


def _weight(name: str, cells: Sequence[str], is_clear: bool) -> int:
    """Above 0 if the name looks like one of the cells below it, and below 0 if it looks like their heading."""
    text = _plain(name)
    distinct = set(map(folded, set(cells)))
    values = {cell for cell in distinct if not _ANSWER.fullmatch(cell)}
    if is_clear:
        return _CLEAR
    if _NUMBER.fullmatch(text):  # one of a run, which is chance if it is a year above years
        return _CLEAR if values and all(map(_is_year, {text, *values})) else 0
    above_numbers = bool(values) and all(map(_is_quantity, values))
    if _ANSWER.fullmatch(text):
        # Any column may have a missing cell, but `yes` above numbers heads a count, and `Na` is sodium.
        return 0 if above_numbers and (_YES_OR_NO.fullmatch(text) or name == "Na") else 1
    if above_numbers:
        return -_CLEAR
    if _is_code_like_the_cells(name, cells):
        return _CLEAR
    if text in distinct or (distinct and any({text, *distinct} <= pair for pair in _LETTER_ANSWERS)):
        return 1
    if _ENDS_AS_A_NAME.fullmatch(text):
        return -1
    proper_names = sum(bool(_PROPER_NAME.fullmatch(_shape(cell))) for cell in cells)
    return int(may_be_cell(name) and proper_names >= _SHARE_ALIKE * len(cells))


def _has_repeat(names: Sequence[str]) -> bool:
    """Two cells of a row are often the same, and two names seldom are."""
    distinct = set(names)
    renamed = (_REPEAT_MARK.sub("", name) for name in names if _REPEAT_MARK.search(name))
    return len(distinct) < len(names) or not distinct.isdisjoint(renamed)


def is_row(names: Sequence[str], below: Mapping[str, Sequence[str]]) -> bool:
    """Whether the signs of a row weigh as much as those of a header. `below` has the first cells under some names."""
    clear = clear_cells(names)
    if all(name in cells for name, cells in below.items()):
        # Files that were joined end to end repeat their header. Any column of numbers then shows that it is one.
        others = {name: [cell for cell in cells if cell != name] for name, cells in below.items()}
        if any(_weight(name, cells, name in clear) == -_CLEAR for name, cells in others.items()):
            below = others
    weights = [_weight(name, below.get(name, ()), name in clear) for name in names]
    for_row = sum(weight for weight in weights if weight > 0) + _has_repeat(names)
    for_header = -sum(weight for weight in weights if weight < 0)
    return for_row > 0 and for_row >= for_header
