import dataclasses
import errno
import json
import re
from pathlib import Path

import arviz
import numpy as np
import pytest
from support import fit, simulate

import hushbayes as hb
from hushbayes.report import wording
from hushbayes.results.convergence import diagnose

NAMES = ["<script>alert(1)</script>", "speed[1-9km/h]", "speed[1-9km%2Fh]", "$a_$", "größe", "[red]"]


@pytest.fixture(scope="module")
def release():
    real, rng = fit(simulate("gaussian", 500, 0)[0]), np.random.default_rng(0)
    extra = {name: rng.normal(size=(4, 1_000)) for name in NAMES} | {"w": rng.normal(size=(4, 1_000, 2))}
    return dataclasses.replace(real, draws={**real.draws, **extra})


@pytest.fixture(scope="module")
def folder(release, tmp_path_factory):
    release.save(folder := tmp_path_factory.mktemp("saved") / "deep" / "release")
    return folder


def test_the_summary_has_central_intervals(release):
    found = release.summary(prob=0.5)
    assert found.loc["w[1]"].tolist() == pytest.approx([0, 1, -0.674, 0.674], abs=0.06)
    with pytest.raises(hb.HushbayesError, match="prob"):
        release.summary(90)


def test_saving_and_loading_keep_every_field_of_a_release(release, folder):
    loaded = hb.load(folder)
    assert sorted(path.name for path in folder.iterdir()) == [
        "SHA256SUMS",
        "posterior.nc",
        "receipt.json",
        "report.html",
        "summary.csv",
    ]
    assert loaded.to_dict() == release.to_dict()
    assert loaded.posterior.identical(release.posterior)
    assert [answer.tolist() for answer in loaded.transcript] == [answer.tolist() for answer in release.transcript]


def test_arviz_opens_the_posterior(release, folder):
    opened = arviz.from_netcdf(folder / "posterior.nc")
    assert opened.posterior.attrs["private"] == "false"
    assert float(arviz.summary(opened).loc["x", "mean"]) == pytest.approx(release.summary().loc["x", "mean"], abs=0.1)


def test_the_report_stands_alone_and_keeps_names_as_text(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;alert(1)") >= 2  # in the table and in the plot
    assert "NOT PRIVATE" in page
    assert not re.search(r'(src|href)="(?!#|data:)', page)


def test_the_guarantee_in_words_never_rounds_to_a_stronger_promise(release):
    words = " ".join(wording.guarantee(dataclasses.replace(release.receipt, private=True)))
    assert "2.72 times" in words
    assert "73.2%" in words
    assert "epsilon = 1.00001, " in wording.headline(dataclasses.replace(release.receipt, epsilon=1.0000001))


def test_a_release_is_never_overwritten(release, folder):
    before = (folder / "receipt.json").stat().st_mtime_ns
    for taken in (folder, folder / "receipt.json"):
        with pytest.raises(hb.HushbayesError, match="never overwritten"):
            release.save(taken)
    assert (folder / "receipt.json").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, ""), hb.HushbayesError)]
)
def test_ctrl_c_or_a_full_disk_leaves_nothing_behind(release, tmp_path, monkeypatch, failure, raised):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(Path, "write_text", fail)  # posterior.nc is written by then
    with pytest.raises(raised):
        release.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_newer_or_damaged_release_is_refused_clearly(folder, tmp_path):
    receipt = json.loads((folder / "receipt.json").read_text(encoding="utf-8"))
    (tmp_path / "posterior.nc").write_bytes(b"not a posterior")
    for stored, message in [
        (receipt | {"format_version": 99}, "newer hushbayes"),
        ([], "damaged"),
        (receipt, "damaged"),
    ]:
        (tmp_path / "receipt.json").write_text(json.dumps(stored))
        with pytest.raises(hb.HushbayesError, match=message):
            hb.load(tmp_path)


@pytest.mark.parametrize(("memory", "apart", "trusted"), [(0.5, 0, True), (0.5, 1, False), (0.99, 0, False)])
def test_convergence_diagnostics_agree_with_arviz(memory, apart, trusted):
    chains = np.random.default_rng(0).normal(size=(4, 1_000))
    for step in range(1, 1_000):
        chains[:, step] += memory * chains[:, step - 1]
    chains[0] += 2 * apart
    found, warnings = diagnose({"a": chains, "constant": np.ones((4, 1_000))})
    assert found["R-hat"] == {"a": pytest.approx(float(arviz.rhat(chains, method="z_scale")), rel=1e-3)}
    assert found["effective draws"]["a"] == pytest.approx(float(arviz.ess(chains)), rel=0.3)
    assert (not warnings) == trusted
