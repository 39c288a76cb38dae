"""Plant privacy bugs in a copy of the source, one at a time, and show that the tests catch each.

The bugs are in planted_bugs.toml. Arguments choose some, by the start of their area or of their name.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
AREAS = tomllib.loads(Path(__file__).with_name("planted_bugs.toml").read_text(encoding="utf-8"))
BUGS = {(area, name): bug for area, bugs in AREAS.items() for name, bug in bugs.items()}
WORKERS = 2


def catcher(bug):
    """The first test that fails with the bug in place, or None."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "src", folder, dirs_exist_ok=True)
        path = Path(folder, "hushbayes", bug["file"])
        text = path.read_text(encoding="utf-8")
        assert text.count(bug["right"]) == 1, f"{bug['file']} has changed: plant this bug anew"
        path.write_text(text.replace(bug["right"], bug["wrong"]), encoding="utf-8")
        options = ["--exitfirst", "--tb=no", "-p", "no:cacheprovider", "--basetemp", f"{folder}/tmp"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, f"tests/{bug['tests']}"],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": folder},
            capture_output=True,
            text=True,
        )
    return next((line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")), None)


def main():
    starts = tuple(sys.argv[1:]) or ""
    chosen = {key: bug for key, bug in BUGS.items() if any(part.startswith(starts) for part in key)}
    missed = 0
    with ThreadPoolExecutor(WORKERS) as pool:
        for (area, name), test in zip(chosen, pool.map(catcher, chosen.values()), strict=True):
            missed += test is None
            print(f"{area}, {name}: {f'caught by {test}' if test else 'MISSED'}", flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} caught")
    return missed


if __name__ == "__main__":
    sys.exit(bool(main()))
