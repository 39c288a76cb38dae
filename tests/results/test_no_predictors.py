"""Predictions from a model that needs no column."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hushbayes as hb


def test_a_model_with_no_predictors_takes_rows_with_no_columns():
    table = pd.DataFrame({"y": np.random.default_rng(0).random(2_000) < 0.3})
    schema = {"columns": {"y": {"levels": [False, True]}}}
    release = hb.fit("y ~ 1", table, family="bernoulli", schema=schema, epsilon=1, insecure_seed=0, progress=False)
    (intercept,) = release.draws.values()
    np.testing.assert_allclose(release.predict({})["mean"], [expit(intercept).mean()])
    assert list(release.predict(pd.DataFrame(index=["a", "b"])).index) == ["a", "b"]
    assert list(release.contrast({}, {})["mean"]) == [0]
    with pytest.raises(hb.HushbayesError, match="no new rows"):
        release.predict([])
