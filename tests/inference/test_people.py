import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import FORMULA, fit, holds, simulate

import hushbayes as hb

pytestmark = pytest.mark.slow


def panel(seed, people=1_500):
    """Each person's row is repeated 1 to 7 times, with outcomes that correlate at 0.8."""
    rng = np.random.default_rng(seed)
    table, truth = simulate("gaussian", people, seed)
    table = table.assign(id=table.index + 7_654_321).loc[np.repeat(table.index, rng.integers(1, 8, people))]
    table["y"] += rng.normal(scale=0.75, size=len(table))
    truth["sigma"] = np.hypot(1.5, 0.75)
    return table.sample(frac=1, random_state=seed), truth


@pytest.mark.parametrize(("unit", "honest"), [("id", True), (None, False)])
def test_intervals_allow_for_the_correlation_within_a_person(unit, honest):
    held = pd.DataFrame(
        holds(fit(table, unit=unit, one_row_each=not unit, epsilon=8, insecure_seed=seed), truth)
        for seed in range(40)
        for table, truth in [panel(seed)]
    )
    assert (0.84 < held.mean(axis=None) < 0.97) == honest
    assert (held["sigma"].mean() > 0.78) == honest


def test_with_a_large_budget_the_deviations_are_the_cluster_robust_ones():
    table, _ = panel(0, 4_000)
    robust = smf.ols(FORMULA, table).fit(cov_type="cluster", cov_kwds={"groups": table["id"]})
    found = fit(table, unit="id", epsilon=200).summary().loc[["Intercept", "g[b]", "g[c]", "x"]]
    assert found["sd"].to_numpy() == pytest.approx(robust.bse.to_numpy(), rel=0.1)
    assert (abs(found["mean"].to_numpy() - robust.params) < 0.3 * robust.bse).all()


def test_people_with_many_rows_count_in_full():
    """Their outcomes are higher, so the mean over rows is well above the mean over people."""
    rng = np.random.default_rng(0)
    sizes = np.where(rng.random(8_000) < 0.1, 12, 1)
    ids = np.repeat(np.arange(8_000), sizes)
    table = pd.DataFrame({"id": ids, "y": rng.normal(sizes[ids] > 1, 1)})
    options = {"family": "gaussian", "schema": {"columns": {"y": {"bounds": [-9, 9]}}}, "unit": "id", "progress": False}
    found = hb.fit("y ~ 1", table, epsilon=1, insecure_seed=0, **options).summary().loc["Intercept"]
    assert found["mean"] == pytest.approx(table["y"].mean(), abs=3 * found["sd"])
    assert table["y"].mean() - table.groupby("id")["y"].mean().mean() > 10 * found["sd"]


def test_one_person_with_many_rows_is_cut_and_never_named(tmp_path):
    table, truth = panel(1)
    crowd = pd.DataFrame({"y": 20.0, "x": 100.0, "g": "c", "id": [1_234_567] * 5_000})
    release = fit(pd.concat([table, crowd]), unit="id", epsilon=4)
    assert release.diagnostics["noisy count of people"] == pytest.approx(1_501, rel=0.15)
    assert (abs(release.summary()["mean"] - truth) < 4 * release.summary()["sd"]).all()
    assert (release.receipt.unit, release.receipt.public["facts"]) == ("id", ["the column names"])
    release.save(tmp_path)
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + json.dumps(release.to_dict()).encode()
    assert b"1234567" not in saved.replace(b"0123456789", b"")


@pytest.mark.parametrize("method", ["penalty", "hmc", "barker", "vi", "sgld"])
def test_methods_for_independent_rows_refuse_before_reading(method):
    with pytest.raises(hb.HushbayesError, match="treats rows as independent"):
        fit("no such file", unit="id", method=method)
