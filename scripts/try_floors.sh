#!/usr/bin/env bash
# Install each direct dependency at its floor in a new environment, and run tests that between them use every one.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export HUSHBAYES_CACHE="$scratch/cache" HUSHBAYES_LEDGER="$scratch/ledger.db"

tests=(
    cli/test_commands.py  # fit --out, with a formula and with a NumPyro model
    cli/test_newcomers.py::test_help_is_whole
    results/test_showing.py
    test_stored.py
    api/test_describe.py::test_the_command
    api/test_run.py::test_command
    hush/checker/test_check_command.py
    "hush/checker/test_programs.py::test_verdict[unproved/clipped_by_coordinate]"  # an older Z3 overruns its timeout
    training/test_train.py::test_a_table_trains_under_add_remove_with_a_charged_count  # optax and PLD
    data/test_formats.py
    data/test_as_people_write.py
    data/test_every_format.py::test_one_table_gives_one_seeded_release_from_every_format
    scale/test_same_everywhere.py::test_the_command_reads_through_a_scheduler
)

"${PYTHON:-python3}" -m venv env
env/bin/python -m pip install --quiet --constraint "$root/constraints.txt" uv packaging

# Each line is a name and its floor.
env/bin/python - "$root/pyproject.toml" > floors.txt <<'PYTHON'
import sys, tomllib
from packaging.requirements import Requirement

with open(sys.argv[1], "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
for needed in map(Requirement, project["dependencies"] + extras["dask"] + extras["formats"]):
    floors = [bound.version for bound in needed.specifier if bound.operator == ">="]
    print(needed.name, floors[0] if floors else sys.exit(f"{needed.name} declares no floor."))
PYTHON

# uv keeps the pins that it finds in its output file where it can, so indirect dependencies stay as they are locked.
awk -F '==| ' 'NR == FNR { direct[$1]; next } !($1 in direct)' floors.txt "$root/constraints.txt" > lowest.txt
env/bin/uv pip compile --quiet --python env "$root/pyproject.toml" --extra dask --extra formats \
    --resolution lowest-direct --output-file lowest.txt
env/bin/uv pip install --quiet --python env --requirement lowest.txt "$root"
env/bin/uv pip install --quiet --python env --constraint "$root/constraints.txt" hypothesis pytest xlsxwriter

# Where a floor cannot be installed, uv takes a later version without a word.
env/bin/python - <<'PYTHON'
import sys
from importlib.metadata import version
from packaging.version import Version

floors = dict(line.split() for line in open("floors.txt"))
false = [name for name, floor in floors.items() if Version(version(name)) != Version(floor)]
sys.exit("\n".join(f"{name} is installed at {version(name)}, not at its floor {floors[name]}." for name in false) or 0)
PYTHON

env/bin/pytest -p no:cacheprovider --basetemp tests --disable-warnings \
    -o faulthandler_timeout=180 -o faulthandler_exit_on_timeout=true "${tests[@]/#/$root/tests/}"
