"""The image example, and its reader."""

import gzip
import runpy
from functools import partial

import numpy as np
import pytest
from support import ROOT

import hushbayes as hb

FOLDER = ROOT / "examples" / "images"
load = runpy.run_path(str(FOLDER / "idx.py"))["load"]


def test_it_reads_idx_files_under_either_name_zipped_or_not(tmp_path):
    images = bytes([0, 0, 8, 3]) + np.array([2, 1, 2], ">u4").tobytes() + bytes([0, 255, 255, 0])
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 3]))
    assert [part.tolist() for part in load(tmp_path, "train")] == [[[-1, 1], [1, -1]], [7, 3]]
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-1]))
    with pytest.raises(SystemExit, match="cut short"):
        load(tmp_path, "train")


@pytest.mark.slow
def test_the_classifier_learns_and_saves_its_receipt(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    for part, rows in (("train", 8_000), ("t10k", 500)):
        labels = rng.integers(10, size=rows, dtype=np.uint8)
        images = (rng.integers(60, size=(rows, 16)) + 195 * (np.arange(16) == labels[:, None])).astype(np.uint8)
        for name, cells in (("images-idx3", images.reshape(-1, 4, 4)), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, cells.ndim]) + np.array(cells.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + cells.tobytes())
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("sys.argv", ["classifier.py", "--data", str(tmp_path), "--out", str(tmp_path / "out")])
    monkeypatch.setattr(hb, "train", partial(hb.train, insecure_seed=0))
    runpy.run_path(str(FOLDER / "classifier.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split("Test accuracy: ")[1].strip("%\n")) > 90  # a guess gets 10
    assert hb.Trained.load(tmp_path / "out").receipt.epsilon == 2
