"""Unseeded runs pay for the default ledger as a user's do, but stay out of the user's own."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def scratch_ledger() -> Iterator[None]:
    """It holds for child processes too."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, HUSHBAYES_LEDGER=folder):
        yield
