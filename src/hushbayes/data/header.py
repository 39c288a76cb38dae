"""Finding a table's header, and the wanted columns in it."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from hushbayes.base.errors import HushbayesError, MissingColumnError, suggest
from hushbayes.data.headerless import clear_cells, is_letter_answer, may_be_cell
from hushbayes.schema.schema import MAX_COLUMNS, folded

LINES_ABOVE_HEADER = 50
ADD_A_HEADER = "If the file has no header line, add one that names the columns, or give names= when pandas reads it."

# How alike a name and a near miss must be. If it may be a cell, it must add next to nothing to what the user typed.
_NEAR = 0.65
_VERY_NEAR = 0.81

# An object or an array, up to any point. `[id]` and `[0,5)` are names.
_JSON_START = re.compile(r"""\s*(?:\{\s*(?:["'}]|$)|\[\s*(?:["'{\[]|$|(?:-?[\d.]+|true|false|null)$))""")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    separator: str
    line: int  # the last line that it takes up, from 1


def candidates(records: Iterable[tuple[int, Sequence[str | None]]], separator: str = "") -> Iterator[Header]:
    """Of a file's first records, each with its line, those that may be the header: a title above it has fewer cells."""
    widest = 0
    for line, cells in islice(records, LINES_ABOVE_HEADER + 1):
        names = tuple((cell or "").strip() for cell in cells)
        if (width := sum(map(bool, names))) > widest:
            widest = width
            yield Header(names, separator, line)


def json_refusal(file: str) -> HushbayesError:
    return HushbayesError(
        f"{file!r} is a JSON document. Save the table as JSON Lines, with one flat object on each line, or as CSV."
    )


def refuse_json(file: str, start: str) -> None:
    """JSON has no header line, so its first person would be taken for one."""
    if _JSON_START.match(start):
        raise json_refusal(file)


def _is_surely_header(names: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether more of its names are exactly wanted ones than may be cells. A `y` may be a cell that says yes."""
    matched = [name for name in names if name in wanted and not is_letter_answer(name) and not may_be_cell(name)]
    doubtful = [name for name in names if name not in wanted and may_be_cell(name)]
    return len(matched) > len(doubtful) and not clear_cells(names)


def _near_miss(name: str, names: Sequence[str], wanted: Sequence[str]) -> str:
    """A sentence, with a leading space, that quotes the nearest name, unless that may be a cell."""
    if clear_cells(names):
        return ""
    sure = _is_surely_header(names, wanted)
    shown = {folded(other): other for other in names if sure or not may_be_cell(other)}
    near = difflib.get_close_matches(folded(name), shown, n=1, cutoff=_NEAR if sure else _VERY_NEAR)
    return f" Did you mean {shown[near[0]]!r}?" if near else ""


def _absent(name: str, names: Sequence[str], wanted: Sequence[str]) -> HushbayesError:
    if _is_surely_header(names, wanted):
        advice = suggest(name, filter(None, names))
    else:
        advice = _near_miss(name, names, wanted) or f" Check its spelling. {ADD_A_HEADER}"
    return MissingColumnError(f"The table has no column {name!r}.{advice}", name)


def choose(
    file: str, headers: Iterable[Header], wanted: Sequence[str], *, if_title: str | None, hint: str = ""
) -> Header:
    """The first line that names every wanted column; with none wanted, the first with several cells.

    `if_title` tells the custodian how to confirm that a line of one cell is a title, unless they have.
    """
    headers = sorted(headers, key=lambda header: (header.line, -len(header.names)))
    if not headers:
        raise HushbayesError(f"{file!r} is empty: it has no header line.")
    for header in headers:
        if header.separator and header.line == headers[0].line:
            refuse_json(file, header.names[0])
    names = set(map(folded, wanted))
    if wanted:
        best = max(headers, key=lambda header: len(names.intersection(map(folded, header.names))))
    else:
        best = next((header for header in headers if sum(map(bool, header.names)) > 1), headers[0])
    present = set(map(folded, best.names))
    first = best.line == headers[0].line
    if not wanted and not first and if_title:
        raise HushbayesError(
            f"The first line of {file!r} has one cell, so it may be a title or the only column's name. If it is a "
            f"title, {if_title}."
        )
    if wanted and names.isdisjoint(present):
        # The first line may then be a person's row, so the message quotes none of it.
        raise HushbayesError(
            f"{file!r} has no header line that names {', '.join(map(repr, wanted))}. `hushbayes schema` lists its "
            f"columns.{hint}"
        )
    if missing := [name for name in wanted if folded(name) not in present]:
        # A row whose cell happens to be a column's name could pass for the header, so only a near miss is quoted.
        near = _near_miss(missing[0], best.names, wanted) if first else ""
        advice = near or " `hushbayes schema` lists its columns."
        raise MissingColumnError(f"The table has no column {missing[0]!r}.{advice}", missing[0])
    if len(best.names) > MAX_COLUMNS:
        raise HushbayesError(f"A table may have at most {MAX_COLUMNS:,} columns.")
    return best


def locate(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Each wanted column's position. An exact name wins; otherwise letter case and spacing do not count."""
    exact = defaultdict(list)
    loose = defaultdict(list)
    for position, name in enumerate(header):
        exact[name].append(position)
        loose[folded(name)].append(position)
    positions: dict[int, str] = {}
    for name in wanted:
        matches = exact[name] or loose[folded(name)]
        if not matches:
            raise _absent(name, header, wanted)
        if len(matches) > 1:
            raise HushbayesError(
                f"Columns {matches[0] + 1} and {matches[1] + 1} of the table are both named {name!r}. "
                "Rename one of them."
            )
        if matches[0] in positions:
            raise HushbayesError(
                f"The table has no column {name!r} apart from {header[matches[0]]!r}, which is in use."
            )
        positions[matches[0]] = name
    return list(positions)
