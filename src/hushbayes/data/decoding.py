"""A text file's bytes to blocks of whole lines.

Claim: a line's text depends on its own bytes, the options and the file's first line, wherever the blocks' borders fall.
Argument: the encoding and the line ending are settled by the first line. The encodings that `Dialect` allows have no
    state, and a byte that is not valid in them is spelled out or replaced by itself.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator

from hushbayes.base.errors import HushbayesError
from hushbayes.data.containers import Container

LONGEST_ROW = 2**26
# A byte that is not valid stands in the text as this noncharacter and its code, unless the encoding was named.
UNDECODED = "\ufffe"
_SPELLED_OUT = "hushbayes"
codecs.register_error(_SPELLED_OUT, lambda error: (UNDECODED + error.object[error.start : error.end].hex(), error.end))  # type: ignore[union-attr]
NAME_THE_ENCODING = (
    "is not UTF-8 text, or is damaged. Name its encoding: --encoding cp1252 is usual for a file saved on Windows in "
    "western Europe or the Americas. Or save it as UTF-8."
)
_FIRST_ENDING = re.compile("\r*\n|\r(?=\r*[^\r\n])")


def line_blocks(
    file: Container, encoding: str | None, size: int, ending: str | None = None
) -> Iterator[tuple[str, float]]:
    """Blocks of about `size` characters, each with the share of the file that has been read.

    Each holds one or more whole lines, with a newline between them and none after. Only the given `ending` is one,
    or else the first line's, so a stray carriage return cannot make two rows of one person's.
    """
    marked = json.detect_encoding(file.start)
    errors = "replace" if encoding else _SPELLED_OUT
    rest = ""
    with file.open() as (stream, done):
        decoded = io.TextIOWrapper(stream, encoding if marked == "utf-8" and encoding else marked, errors, newline="")
        while text := file.read(decoded, size):
            rest += text
            if ending is None and (first := _FIRST_ENDING.search(rest)):
                ending = first[0]
            if ending:
                lines, cut, rest = (rest.replace("\r", "\n") if ending == "\r" else rest).rpartition("\n")
                if cut:
                    yield lines, done()
            if len(rest) > LONGEST_ROW:
                raise HushbayesError(
                    f"{file.name!r} has a line of over {LONGEST_ROW >> 20} MB, so it is not a table of text."
                )
    if rest:
        yield rest, 1.0
