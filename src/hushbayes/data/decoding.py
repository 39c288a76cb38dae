"""A text file's bytes to blocks of whole lines.

Claim: a line's text depends on its own bytes, the options and the file's first line, wherever the blocks' borders fall.
Argument: the encoding and the line ending are settled by the first line. Bytes are cut only after a line ending, and a
    block that is not valid is decoded line by line. Where lines cannot be told apart in bytes, as in UTF-16, a fault
    stops the run.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import marked_encoding

LONGEST_ROW = 2**26

Block = tuple[str, float]  # text, and the share of the file that has been read


def _bytes(path: Path, size: int) -> Iterator[tuple[bytes, float]]:
    with path.open("rb") as file, suppress(EOFError, zlib.error, gzip.BadGzipFile):
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        total = max(path.stat().st_size, 1)
        while raw := stream.read(size):
            yield raw, file.tell() / total
        return
    raise HushbayesError(f"{path.name!r} is a damaged or incomplete gzip file.")


def _check_length(path: Path, unfinished: bytes | str) -> None:
    if len(unfinished) > LONGEST_ROW:
        raise HushbayesError(f"{path.name!r} has a line of over {LONGEST_ROW >> 20} MB, so it is not a table of text.")


def _decoded_line(line: bytes, encoding: str | None) -> str:
    """The ending is kept from the decoder, which could take it for part of a broken character."""
    body = line.rstrip(b"\r\n")
    ending = line[len(body) :].decode()
    if encoding is None:
        with suppress(UnicodeDecodeError):
            return body.decode() + ending
    return body.decode(encoding or "cp1252", errors="replace") + ending


def _decoded_lines(raw: bytes, encoding: str | None) -> str:
    with suppress(UnicodeDecodeError):
        return raw.decode(encoding or "utf-8")
    return "".join(_decoded_line(line, encoding) for line in raw.splitlines(keepends=True))


def _decoded(path: Path, encoding: str | None, size: int) -> Iterator[Block]:
    blocks = _bytes(path, size)
    start, done = next(blocks, (b"", 1.0))
    wide = "utf-16-le" if start[1:2] == b"\0" else "utf-16-be" if start[:1] == b"\0" else None
    encoding = marked_encoding(start) or encoding or wide
    if encoding == "utf-8-sig":  # that codec would drop a mark from every line that is decoded by itself
        start = start.removeprefix(codecs.BOM_UTF8)
        encoding = "utf-8"
    blocks = chain([(start, done)], blocks)
    if encoding and "\n".encode(encoding) != b"\n":
        unmarked = encoding in ("utf-16", "utf-32") and not marked_encoding(start)
        decoder = codecs.getincrementaldecoder(f"{encoding}-le" if unmarked else encoding)()
        with suppress(UnicodeError):
            yield from ((decoder.decode(raw), done) for raw, done in blocks)
            yield decoder.decode(b"", final=True), 1.0
            return
        raise HushbayesError(f"{path.name!r} is not valid {encoding.upper()} text. Save it again, as UTF-8.")
    rest = b""
    for raw, done in blocks:
        cut = max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1
        if cut:
            yield _decoded_lines(rest + raw[:cut], encoding), done
        rest = raw[cut:] if cut else rest + raw
        _check_length(path, rest)
    yield _decoded_lines(rest, encoding), 1.0


def line_blocks(path: Path, encoding: str | None, size: int) -> Iterator[Block]:
    """Blocks of about `size` bytes. Each holds one or more whole lines, with a newline between them and none after."""
    rest = ""
    ending = None
    for text, done in _decoded(path, encoding, size):
        rest += text
        if ending is None and (first := re.search("\r*\n|\r(?=\r*[^\r\n])", rest)):
            ending = first[0]
        if ending:
            lines, cut, rest = (rest.replace("\r", "\n") if ending == "\r" else rest).rpartition("\n")
            if cut:
                yield lines, done
        _check_length(path, rest)
    if rest:
        yield rest, 1.0
