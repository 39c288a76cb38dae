"""A schema to fill in, from a table's header."""

from typing import Any

from hushbayes.base.toml import toml_key
from hushbayes.privacy.source import Source
from hushbayes.schema.dialect import Dialect

_INTRODUCTION = """\
# For each column that you will use, keep one of its two lines, remove the #, and fill it in.
# Take the values from the codebook or from common knowledge, NEVER from the table: they are published.
# Numbers outside their bounds are clamped. The first level is the reference; a bernoulli outcome models the second.
# An entry may add missing = [999] and label = "Age in years". Dates have bounds such as [2000-01-01, 2020-12-31].

[columns]
"""


def schema_template(data: Any, dialect: Dialect | None = None) -> str:
    """TOML with a commented-out entry for each column."""
    keys = map(toml_key, Source(data, dialect or Dialect()).names())
    entries = (
        f'# {key} = {{ bounds = [LOWEST, HIGHEST] }}\n# {key} = {{ levels = ["FIRST", "SECOND"] }}\n' for key in keys
    )
    return _INTRODUCTION + "\n".join(entries)
