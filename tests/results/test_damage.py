"""A saved folder opens as it was saved, or is refused with the name of the damaged file."""

import dataclasses
import hashlib
import re
import shutil

import numpy as np
import pytest
import release_support
from support import command

import hushbayes as hb
from hushbayes.results import storage

FILES = [
    *["release/posterior.nc", "release/receipt.json", "release/result.json"],
    *["study/study.json", "study/receipt.json", "study/2-crude/posterior.nc", "study/2-crude/receipt.json"],
    *["trained/params.npz", "trained/training.json", "trained/receipt.json"],
]
LISTINGS = ["release/SHA256SUMS", "study/SHA256SUMS", "study/2-crude/SHA256SUMS", "trained/SHA256SUMS"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    release = dataclasses.replace(release_support.regression(), result={"value": 1.5})
    with storage.staged(root / "release") as stage:
        release._write(stage)
    release_support.study().save(root / "study")
    hb.Trained({"w": np.arange(500.0)}, release.receipt, {}).save(root / "trained")
    return root


@pytest.fixture
def root(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "copy")


def load(root, file):
    kind = file.split("/")[0]
    return (hb.Trained.load if kind == "trained" else hb.load)(root / kind)


def flip(path, place):
    raw = bytearray(path.read_bytes())
    raw[place] ^= 2
    path.write_bytes(raw)


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES + LISTINGS)
def test_one_wrong_bit_anywhere_is_refused(root, file):
    path = root / file
    for place in np.linspace(0, path.stat().st_size - 1, 40).astype(int):
        flip(path, place)
        with pytest.raises(hb.HushbayesError, match="damaged" if file in LISTINGS else re.escape(path.name)):
            load(root, file)
        flip(path, place)
    load(root, file)


def test_without_checksums_the_same_damage_gives_other_numbers(root):
    before, path = hb.load(root / "release").draws["age"], root / "release" / "posterior.nc"
    flip(path, path.read_bytes().index(before.tobytes()[:64]))
    (root / "release" / "SHA256SUMS").unlink()
    assert not np.array_equal(hb.load(root / "release").draws["age"], before)


@pytest.mark.parametrize("file", FILES)
def test_a_missing_file_is_named(root, file):
    (path := root / file).unlink()
    with pytest.raises(hb.HushbayesError, match=f"{path.name}' is missing"):
        load(root, file)


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_checksums_that_are_cut_short_are_refused(root, kept):
    path = root / "release" / "SHA256SUMS"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:kept]))
    with pytest.raises(hb.HushbayesError, match="SHA256SUMS"):
        hb.load(root / "release")


def test_a_part_is_checked_by_itself(root):
    part = shutil.move(root / "study" / "2-crude", root / "part")
    hb.load(part)
    flip(part / "posterior.nc", -1)
    with pytest.raises(hb.HushbayesError, match=r"posterior\.nc' is damaged"):
        hb.load(part)


def test_other_line_endings_and_an_edited_report_still_open(root):
    for path in [*root.rglob("*.json"), *root.rglob("SHA256SUMS")]:
        path.write_bytes(b"\r\n".join(path.read_bytes().splitlines()) + b"\r\n")
    (root / "study" / "report.html").write_text("edited")
    (root / "study" / "summary.csv").unlink()
    for kind in ("release", "study", "trained"):
        load(root, kind)


@pytest.mark.parametrize("file", [file for file in FILES if not file.endswith(("result.json", ".npz"))])
def test_a_newer_format_keeps_its_own_message(root, file):
    path = root / file
    path.write_bytes(path.read_bytes().replace(b'"format_version": 1', b'"format_version": 9'))
    with pytest.raises(hb.HushbayesError, match="format version 9, from a newer hushbayes"):
        load(root, file)


def test_the_checksums_are_in_the_format_of_sha256sum(root):
    names = ["posterior.nc", "receipt.json", "result.json"]
    lines = [f"{hashlib.sha256((root / 'release' / name).read_bytes()).hexdigest()}  {name}\n" for name in names]
    assert (root / "release" / "SHA256SUMS").read_bytes().decode() == "".join(lines)


@pytest.mark.parametrize("file", ["release/posterior.nc", "trained/params.npz"])
def test_show_refuses_damage(root, file, monkeypatch, capsys):
    flip(root / file, -1)
    code, output, messages = command(monkeypatch, capsys, "show", (root / file).parent)
    assert (code, output) == (2, "")
    assert "damaged" in messages
