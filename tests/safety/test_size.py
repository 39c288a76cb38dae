"""The exact number of rows stays out of a release, and no δ publishes one person's cell."""

import json
import math

import pandas as pd
import pytest
from safety_support import SPENDING, describe, fit, patients
from scipy.stats import norm

import hushbayes as hb

TABLE = patients(3_019)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fit", "fit after a search", "conjugate", "describe", "study", "train"])
def test_the_size_is_not_called_public_and_stands_nowhere(name):
    receipt = SPENDING[name](TABLE).receipt
    assert receipt.public["facts"] == ["the column names"]
    rates = [used.parameters["rate"] for used in receipt.mechanisms if "rate" in used.parameters]
    assert len(TABLE) not in [round(512 / rate) for rate in rates]
    assert "3019" not in json.dumps(receipt.public)


@pytest.mark.parametrize(
    "options",
    [{"method": "barker", "epsilon": 8}, {"model": "y", "family": "beta-bernoulli", "method": "input"}],
    ids=["barker", "input"],
)
def test_a_method_whose_proof_needs_the_size_says_that_it_is_public(options):
    assert "the number of rows" in fit(TABLE, **options).receipt.public["facts"]


@pytest.mark.parametrize("delta", [1 / len(TABLE), 1 / len(TABLE) ** 2, 0.1 / len(TABLE), len(TABLE) ** -1.1])
@pytest.mark.parametrize("name", ["fit", "train"])
def test_a_delta_that_gives_the_size_away_is_refused(name, delta):
    with pytest.raises(hb.HushbayesError, match="worked out from the number of rows"):
        SPENDING[name](TABLE, delta=delta)


def test_a_declared_size_is_rounded_and_another_long_delta_passes():
    assert fit(TABLE, rows=len(TABLE), delta=1e-5 / 3).receipt.public["declared rows"] == 3_000


def test_a_refusal_for_too_few_rows_is_the_same_for_neighbours():
    messages = set()
    for table in (TABLE, TABLE[1:]):
        with pytest.raises(hb.HushbayesError, match="would suffice") as stop:
            fit(table, method="hmc", epsilon=0.1)
        messages.add(str(stop.value))
    assert len(messages) == 1


@pytest.mark.parametrize(("holders", "named"), [(1, False), (9, False), (40, True)])
def test_a_cell_of_under_ten_people_is_never_named_at_any_budget(holders, named):
    cells = ["common"] * 500 + [f"rare {number}" for number in range(100) for _ in range(holders)]
    schema = hb.find_schema(pd.DataFrame({"cell": cells}), epsilon=1_000, delta=0.9, insecure_seed=0)
    assert ("rare" in schema.to_toml().partition("[[found]]")[0]) == named


@pytest.mark.parametrize("job", [fit, lambda table, **o: describe(table, mechanism="gaussian", **o)])
def test_gaussian_noise_states_mu_and_a_smaller_delta_in_place_of_a_warning(job):
    release = job(TABLE, delta=1e-3)
    mu, smaller = release.receipt.accountant["mu"], release.receipt.accountant["at a smaller delta"]

    def delta_at(epsilon):
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)

    assert delta_at(1) == pytest.approx(1e-3)
    assert delta_at(smaller["epsilon"]) <= smaller["delta"] == 1e-12 < delta_at(smaller["epsilon"] - 0.011)
    assert f"epsilon = {smaller['epsilon']} at delta = 1e-12" in repr(release)
    assert not any("delta" in warning for warning in release.warnings)
