import json

import numpy as np
from release_support import regression
from support import ROOT

from hushbayes.models.regression import Regression
from hushbayes.results.migrations import with_prior_distributions


def test_priors_are_rebuilt_from_their_field_whatever_their_wording():
    release = regression()
    reworded = {**release.model, "priors": dict.fromkeys(release.model["priors"], "any words")}
    model = Regression.described(with_prior_distributions(reworded), release.schema)
    assert model.priors == release.predictor.model.priors


def test_a_receipt_without_the_field_gets_the_same_priors_from_their_wording():
    release = regression()
    older = {key: value for key, value in release.model.items() if key != "prior distributions"}
    migrated = with_prior_distributions(older)
    assert migrated["prior distributions"] == release.model["prior distributions"]
    assert np.array_equal(Regression.described(migrated, release.schema).prior_map, np.eye(len(release.draws)))


def test_a_stored_baseline_prior_stays_at_the_midpoints_of_the_bounds():
    receipt = json.loads((ROOT / "tests/stored/1/regression/receipt.json").read_text(encoding="utf-8"))
    assert with_prior_distributions(receipt["public"]["model"])["baseline prior at midpoints"]
