"""What the custodian may say about how a text file is written."""

import codecs
from dataclasses import dataclass

from hushbayes.base.errors import HushbayesError, quoted
from hushbayes.base.keywords import checks_keywords


@checks_keywords
@dataclass(frozen=True)
class Dialect:
    """A setting left at None follows from the byte-order mark, the header, the schema and each cell by itself."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n'):
            raise HushbayesError(
                f"The separator must be one punctuation mark, a space or 'tab', but it is {quoted(mark)}."
            )
        if self.decimal not in (None, ".", ","):
            raise HushbayesError(f"The decimal mark must be '.' or ',', but it is {quoted(self.decimal)}.")
        if self.encoding is not None:
            name = _codec(self.encoding)
            # An encoding with shift states would let one row change how the next ones are read.
            if not name.startswith(("utf-8", "utf-16", "utf-32", "cp", "iso8859", "mac", "ascii", "koi", "gb", "big5")):
                raise HushbayesError(f"The encoding {self.encoding!r} is not supported. Save the file as UTF-8.")
            object.__setattr__(self, "encoding", name)


def _codec(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise HushbayesError(f"{name!r} is not an encoding. Common ones are utf-8, utf-16 and cp1252.") from None
