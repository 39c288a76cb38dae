"""Where the default ledger lies."""

import os
from pathlib import Path

from platformdirs import user_data_path

VARIABLE = "HUSHBAYES_LEDGER"
_FILE = "ledger.db"


def default_ledger() -> Path | None:
    """The environment may name a file or a folder, or nothing for no ledger at all."""
    if (chosen := os.environ.get(VARIABLE)) is None:
        return user_data_path("hushbayes", appauthor=False) / _FILE
    if not chosen:
        return None
    path = Path(chosen).expanduser().absolute()
    return path / _FILE if path.is_dir() else path
