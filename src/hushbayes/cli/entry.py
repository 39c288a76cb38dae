"""Where the command starts. A plain `check` is answered here, since importing typer takes longer than most proofs."""

import gc
import sys
from pathlib import Path

from hushbayes.cli.verdict import report_check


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
