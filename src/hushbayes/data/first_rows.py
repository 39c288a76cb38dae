"""A table's names, once its first rows have shown that they are a header. The rows decide nothing else."""

import os
from collections import Counter
from contextlib import suppress
from typing import Any

import polars as pl

from hushbayes.base.errors import HushbayesError
from hushbayes.data import frames, paths
from hushbayes.data.decoding import NAME_THE_ENCODING, UNDECODED
from hushbayes.data.header import ADD_A_HEADER
from hushbayes.data.headerless import is_row
from hushbayes.data.libraries import quietly
from hushbayes.data.read import column_names
from hushbayes.data.source import open_columns
from hushbayes.data.text import as_text
from hushbayes.schema.dialect import Dialect

_MOST_ROWS = 2_000
_MOST_COLUMNS = 200


def _start(data: Any) -> Any:
    """The part of the table that its names come from."""
    if isinstance(data, str | os.PathLike):
        return paths.files_of(data)[0]
    if frames.is_dask(data):
        return quietly(lambda: data.partitions[0].compute(), frames.UNREADABLE)
    return data.head(_MOST_ROWS) if hasattr(data, "head") else data.slice(0, _MOST_ROWS)


def _cells_below(data: Any, names: list[str], dialect: Dialect) -> dict[str, list[str]]:
    """The first cells that are not empty, as text. A name that stands twice has no one column, and so has none."""
    wanted = [name for name, count in Counter(names).items() if count == 1][:_MOST_COLUMNS]
    # An error here could quote the names. The run that reads the rows will meet it again.
    with suppress(HushbayesError):
        for raw in open_columns(_start(data), wanted, dialect).chunks(_MOST_ROWS) if wanted else ():
            texts = {name: as_text(cells).cast(pl.String).str.strip_chars() for name, cells in raw.columns.items()}
            return {name: list(filter(None, cells)) for name, cells in texts.items()}
    return {}


def checked_names(data: Any, dialect: Dialect) -> list[str]:
    """The names that are not blank, or a refusal if they look like a person's row."""
    names = [name for name in column_names(data, dialect) if name]
    if any(UNDECODED in name for name in names):
        raise HushbayesError(f"The table's header {NAME_THE_ENCODING}")
    numbered = frames.is_frame(data) and names == list(map(str, range(len(names))))  # as pandas does without a header
    if not numbered and is_row(names, _cells_below(data, names, dialect)):
        raise HushbayesError(
            f"The table's column names look like a person's row, so they are not shown. {ADD_A_HEADER} If they are "
            "true names, rename those that look like cells, or name the columns that you want (--columns)."
        )
    return names
