"""Where the command starts. A plain `check` is answered here, since importing typer takes longer than most proofs."""

import gc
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


def _run() -> None:
    match sys.argv[1:]:
        case ["check", file] | ["check", file, "--json"] | ["check", "--json", file] if not file.startswith("-"):
            sys.exit(report_check(Path(file), as_json="--json" in sys.argv))
    from hushbayes.cli import app

    app.main()


def main() -> None:
    gc.set_threshold(200_000)  # nearly all that imports and tracing allocate stays alive, so looking is wasted
    try:
        _run()
    finally:
        gc.freeze()  # and so is the collection at exit
