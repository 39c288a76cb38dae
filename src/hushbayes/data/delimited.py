"""Delimited text to columns of text.

Claim: changing one data row changes at most that row of the result, or stops the run.
Argument: the encoding, line ending and separator follow from the options and the lines up to the header. Each line
    is decoded and split by itself. A record spans lines only while it has seen an odd number of quotes, and a file
    with an odd number in all is refused. So in two neighbours that are both read, the changed row has the same parity,
    and every other row falls in the same record. A record that is open at a block's end is carried to the next block.
Not covered: two stray quotes in one person's several rows, which make a valid cell of all that lies between. The run
    stops if that mostly looks like rows.
"""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.data.decoding import LONGEST_ROW, line_blocks
from hushbayes.data.header import LINES_ABOVE_HEADER, Header, candidates, choose, locate, refuse_json
from hushbayes.data.table import Raw
from hushbayes.schema.dialect import Dialect

BLOCK_BYTES = 2**23
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 2**20
_QUOTED = r' *"(?:[^"]|"")*" *'


def _first_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = (line.rstrip("\r") + "\n" for line in text[:_HEAD_BYTES].split("\n", 2 * LINES_ABOVE_HEADER)[:-1])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):
        yield from ((reader.line_num, cells) for cells in reader)


def _header(path: Path, text: str, separator: str | None, wanted: Sequence[str]) -> Header:
    headers = [header for mark in separator or _SEPARATORS for header in candidates(_first_records(text, mark), mark)]
    if not headers and len(text) > _HEAD_BYTES:
        refuse_json(path.name, text[:200].partition("\n")[0])
        raise HushbayesError(f"The header of {path.name!r} is not within its first {_HEAD_BYTES >> 20} MB.")
    hint = " If they are not divided by commas, semicolons, tabs or bars, give --separator."
    return choose(path.name, headers, wanted, if_title=None if separator else "give --separator", hint=hint)


def _unclosed(path: Path, line: int) -> HushbayesError:
    return HushbayesError(
        f"Line {line} of {path.name!r} has a quote that is not closed, "
        'so it is unclear where its row ends. Inside a quoted cell, write a quote twice: "".'
    )


def _holds_rows(mark: str, width: int) -> pl.Expr:
    """Whether a record of several lines is rows between two stray quotes. In prose, a space follows a comma."""
    lines = pl.col("text").str.split("\n")
    line = pl.element()
    cells = line.str.count_matches(mark) + 1
    rowlike = ((cells == width) & ~line.str.contains(f'"|{mark} ')).filter(line != "")
    ends = lines.list.eval((cells.first() >= width) & (cells.last() >= width)).list.first()
    return ends & (lines.list.slice(1, lines.list.len() - 2).list.eval(rowlike).list.mean() > 0.5) & (width > 1)


def _records(path: Path, lines: pl.Series, first: int, mark: str, width: int) -> tuple[pl.Series, pl.Series]:
    """The records, with the lines of a quoted cell joined; and the last lines, if their quote is still open."""
    odd = lines.str.count_matches('"', literal=True) % 2
    if not odd.sum():
        return lines, lines.clear()
    closed = 1 - odd.cum_sum() % 2
    frame = pl.DataFrame({"text": lines, "record": closed.cum_sum().shift(1, fill_value=0)})
    frame = frame.with_row_index("line", first).filter(pl.col("record") < closed.sum())
    records = frame.group_by("record", maintain_order=True).agg(
        pl.col("text").str.join("\n"), pl.col("line").first(), spans=pl.len() > 1
    )
    cell = f'(?:{_QUOTED}|[^"\n{mark}]*)'
    broken = records.filter(pl.col("spans") & ~pl.col("text").str.contains(rf"\A{cell}(?:{mark}{cell})*\z"))["line"]
    if len(broken):
        raise _unclosed(path, broken[0])
    if len(swallowing := records.filter("spans").filter(_holds_rows(mark, width))["line"]):
        raise HushbayesError(
            f"Line {swallowing[0]} of {path.name!r} opens a quoted cell that seems to hold whole rows. Remove its "
            "stray quote. If it is one cell, save the table as Parquet."
        )
    return records["text"], lines[len(frame) :]


def _cells(records: pl.Series, separator: str, mark: str) -> pl.Series:
    # Where no separator stands between quotes or pads them, a plain split gives each record the same cells.
    plain = r'\A[^"]*\z' if separator == " " else rf'\A[^"]*(?:"[^"{mark}]*"[^"]*)*\z'
    if records.str.contains(plain).all():
        return records.str.split(separator)
    cells = (records + separator).str.extract_all(f"(?:{_QUOTED}|[^{mark}]*){mark}")
    return cells.list.eval(pl.element().str.strip_suffix(separator))


def _unquoted(cells: pl.Series) -> pl.Series:
    inside = cells.str.strip_chars(" ").str.strip_prefix('"').str.strip_suffix('"')
    return inside.str.replace_all('""', '"', literal=True).zip_with(cells.str.contains(rf"\A{_QUOTED}\z"), cells)


class Delimited:
    """A text file. Its wanted columns come as text."""

    def __init__(self, path: Path, wanted: Sequence[str], dialect: Dialect) -> None:
        head = ""
        for lines, _ in line_blocks(path, dialect.encoding, 2**16):
            head += lines + "\n"
            if len(head) > _HEAD_BYTES or head.count("\n") > 2 * LINES_ABOVE_HEADER:
                break
        self._path = path
        self._encoding = dialect.encoding
        self._header = _header(path, head, dialect.separator, wanted)
        self._mark = f"\\x{ord(self._header.separator):02x}"
        self.names = self._header.names
        self._positions = dict(zip(wanted, locate(self.names, wanted), strict=True))

    def readable(self, numbers: bool) -> Sequence[str]:
        return self.names

    def _raw(self, records: pl.Series, filled: pl.Series, done: float) -> Raw:
        separator = self._header.separator
        width = len(self.names)
        named = max(i for i, name in enumerate(self.names) if name) + 1
        cells = pl.col("cells")
        surplus = cells.list.slice(width).list.join("").str.strip_chars(' "')
        frame = _cells(records, separator, self._mark).to_frame("cells")
        frame = frame.with_columns(whole=(cells.list.len() >= named) & (surplus == "") & filled)
        picked = frame.select(
            pl.when("whole").then(cells.list.get(i, null_on_oob=True)).alias(str(i)) for i in self._positions.values()
        )
        quoted = records.str.contains('"', literal=True).any()
        cells_read = (
            _unquoted(cells) if quoted and cells.str.contains('"', literal=True).any() else cells for cells in picked
        )
        columns = dict(zip(self._positions, cells_read, strict=True))
        return Raw(columns, separator == ",", ~frame["whole"].to_numpy(), done)

    def chunks(self, rows: int) -> Iterator[Raw]:
        read = 0
        unfinished = pl.Series("text", [], pl.String)
        for text, done in line_blocks(self._path, self._encoding, BLOCK_BYTES):
            lines = pl.Series("text", text.split("\n")).str.strip_chars_end("\r")
            above = max(self._header.line - read, 0)
            read += len(lines)
            lines = pl.concat([unfinished, lines[above:]])
            records, unfinished = _records(self._path, lines, read - len(lines) + 1, self._mark, len(self.names))
            if unfinished.str.len_bytes().sum() + len(unfinished) > LONGEST_ROW:
                break
            if len(self.names) > 1:  # in a single column, a blank line is a person whose cell is missing
                records = records.filter(records.str.strip_chars(" \x1a".replace(self._header.separator, "")) != "")
            # Spreadsheets save empty rows as separators alone. One may be a person, so it stays, but with no cells.
            filled = (records.str.strip_chars(f' "{self._header.separator}') != "") | (len(self.names) == 1)
            for start in range(0, len(records), rows):
                yield self._raw(records[start : start + rows], filled[start : start + rows], done)
        if len(unfinished):
            raise _unclosed(self._path, read - len(unfinished) + 1)
