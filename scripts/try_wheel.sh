#!/usr/bin/env bash
# Build the wheel, install it in a new environment outside the checkout, and run the main job from it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export HUSHBAYES_CACHE="$scratch/cache" HUSHBAYES_LEDGER="$scratch/ledger.db"

"${PYTHON:-python3}" -m venv env
env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
env/bin/python -m pip install --quiet --constraint "$root/constraints.txt" dist/hushbayes-*.whl
cp -r "$root/examples" .

env/bin/hushbayes budget init budget.db --epsilon 1
env/bin/hushbayes fit examples/smoking/data.csv "smoker ~ ban + age + education + afam + hispanic + gender" \
    --family bernoulli --epsilon 1 --schema examples/smoking/schema.toml --ledger budget.db --out release
env/bin/hushbayes show release --exponentiate
env/bin/hushbayes check examples/hush/talk_output_noise.hush
test -s release/report.html
