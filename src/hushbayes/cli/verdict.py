"""Printing the verdict on a Hush program. This must not import typer, which `entry` skips for a plain `check`."""

import json
import sys
from pathlib import Path

from hushbayes.base.errors import HushbayesError
from hushbayes.base.text import printable

_EXIT_CODES = {"proved": 0, "unproved": 1, "refuted": 1, "invalid": 2}


def report_check(file: Path, *, as_json: bool) -> int:
    """Check a program, print the outcome, and give the exit code."""
    from hushbayes.api.check import check

    try:
        result = check(file)
    except HushbayesError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print(result, file=sys.stdout if result else sys.stderr)
    return _EXIT_CODES[result.verdict]
