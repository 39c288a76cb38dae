"""Plant privacy bugs in a copy of the core, one at a time, and show that the tests catch each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]

# The bug, the file in `core`, the text that it replaces, its own text, and the tests to run.
BUGS = [
    ("a dropped factor of 2", "clipping", "radius * (2 if replace else 1)", "radius", "core/test_clipping"),
    ("no clip", "clipping", "SCALE / jnp.maximum(norms, bound)", "SCALE / bound + 0 * norms", "core/test_clipping"),
    ("a NaN row is summed", "clipping", "keep &= jnp.isfinite(norms)", "pass", "core/test_clipping"),
    ("a skipped charge", "curator", "self._unspent -= cost", "pass", "core/test_curator"),
    ("shares of μ, not μ²", "curator", "mu * math.sqrt(share) * (1 - 1e-14)", "mu * share**0.4", "core/test_curator"),
    ("a public exact count", "curator", "require_replace(self._budget.neighbours)", "pass", "core/test_curator"),
    (
        "a skipped ledger",
        "curator",
        "self._account.charge(plans.charge(plan, self._budget))",
        "pass",
        "core/test_curator",
    ),
    (
        "a noiseless count",
        "curator",
        '"count of usable rows", 1.0, share',
        '"count of usable rows", 1e-9, share',
        "core/test_curator",
    ),
    (
        "halved noise",
        "gaussian",
        "total + noise_sd * standard_normal",
        "total + noise_sd / 2 * standard_normal",
        "core/test_curator",
    ),
    ("a fixed key", "entropy", "secrets.token_bytes(16)", "bytes(16)", "core/test_randomness"),
    (
        "a loop reuses its noise",
        "loops",
        "self._entropy.normal((self._length, repeats, length))",
        "self._entropy.normal((1, repeats, length)).repeat(self._length, 0)",
        "core/test_loops",
    ),
    (
        "a person clipped in each block",
        "people",
        "np.arange(length) < ending",
        "np.arange(length) <= ending",
        "core/test_people",
    ),
    ("a curvature with too much room", "scores", "2 * (1 - clipped**2)", "2.3 * (1 - clipped**2)", "core/test_scores"),
    (
        "a signed curvature's room not halved",
        "scores",
        "else squared_room / 2",
        "else squared_room",
        "core/test_scores",
    ),
    ("a heavier square", "scores", "_SQUARE_WEIGHT = 0.5", "_SQUARE_WEIGHT = 0.9", "core/test_scores"),
    (
        "a person in two buckets",
        "pieces",
        "self.lottery % np.uint64(buckets)",
        "self.words % np.uint64(buckets)",
        "scale/test_same_everywhere",
    ),
    (
        "Laplace for add-remove under replace",
        "teller",
        "moved = 2 if cost.neighbours is Neighbours.REPLACE and cells > 1 else 1",
        "moved = 1",
        "conjugate/test_privacy_loss",
    ),
    ("no threshold on names", "pollster", "noisy > least", "noisy > 0", "discovery/test_pollster"),
    ("a name with few votes", "pollster", "counts >= FEWEST_VOTES", "counts >= 1", "discovery/test_pollster"),
    ("an overspent ledger", "ledger", "_balance(database, terms).require(cost)", "pass", "core/test_ledger"),
]


def caught(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "src", folder, dirs_exist_ok=True)
        path = Path(folder, "hushbayes", "core", f"{file}.py")
        text = path.read_text(encoding="utf-8")
        assert text.count(right) == 1, f"{file}.py has changed: plant this bug anew"
        path.write_text(text.replace(right, wrong), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "--exitfirst", "--tb=no", f"tests/{tests}.py"]
        done = subprocess.run(
            command, cwd=ROOT, env={**os.environ, "PYTHONPATH": folder}, capture_output=True, text=True
        )
    failures = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    return failures[0] if failures else None


if __name__ == "__main__":
    missed = 0
    for name, *bug in BUGS:
        if name.startswith(tuple(sys.argv[1:]) or ""):
            test = caught(*bug)
            missed += test is None
            print(f"{name}: {f'caught by {test}' if test else 'MISSED'}", flush=True)
    sys.exit(bool(missed))
