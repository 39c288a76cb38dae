"""Trained parameters that are safe to publish, with their receipt."""

import json
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.base.files import check_format, read_text, reading
from hushbayes.privacy.receipt import Receipt
from hushbayes.results import storage
from hushbayes.results.wording import headline

FORMAT_VERSION = storage.TRAINED_FORMAT_VERSION
_SEQUENCES = {"list": list, "tuple": tuple}


def _outline(tree: Any) -> Any:
    """The pytree's containers as JSON. One that is not built in can be rebuilt only from a template."""
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, _outline(tree[key])] for key in sorted(tree)]}
    if type(tree) in _SEQUENCES.values():
        return {type(tree).__name__: list(map(_outline, tree))}
    if tree is None:
        return None
    return "array" if isinstance(tree, np.ndarray | jax.Array) else "other"


def _rebuilt(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline == "other":
        raise HushbayesError("These parameters are in a class of their own. Pass like=, with parameters of that shape.")
    if outline in ("array", None):
        return next(leaves) if outline else None
    ((kind, items),) = outline.items()
    if kind == "dict":
        return {key: _rebuilt(item, leaves) for key, item in items}
    return _SEQUENCES[kind]([_rebuilt(item, leaves) for item in items])


def _named_shapes(tree: Any) -> list[list[Any]]:
    return [[jax.tree_util.keystr(path), list(np.shape(leaf))] for path, leaf in jax.tree.leaves_with_path(tree)]


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """It holds released values only, so anything computed from it is as private as it is."""

    params: Any
    receipt: Receipt
    history: Mapping[str, Floats]  # step, loss, loss_sd, clip and clipped, by stretch of the run; noised and charged
    warnings: tuple[str, ...] = ()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write params.npz, training.json, receipt.json and SHA256SUMS to a new or empty folder: all, or none."""
        with storage.staged(folder) as stage:
            self._write(stage)

    def _write(self, folder: Path) -> None:
        about = {
            "format_version": FORMAT_VERSION,
            "private": self.receipt.private,
            "outline": _outline(self.params),
            "arrays": _named_shapes(self.params),
            "history": {name: values.tolist() for name, values in self.history.items()},
            "warnings": self.warnings,
        }
        np.savez(folder / "params.npz", *map(np.asarray, jax.tree.leaves(self.params)))
        for name, content in (("training.json", about), ("receipt.json", self.receipt.to_dict())):
            (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: str | os.PathLike[str], like: Any = None) -> "Trained":
        """Open saved parameters, as NumPy arrays. `like` is needed if they were not in dicts, lists and tuples."""
        storage.verify(folder)
        try:
            about = json.loads(read_text(Path(folder, "training.json"), "trained model's"))
            check_format(about, "trained model", FORMAT_VERSION)
            receipt = Receipt.from_dict(json.loads(read_text(Path(folder, "receipt.json"), "trained model's")))
            with (
                reading(Path(folder, "params.npz"), "trained model's") as path,
                path.open("rb") as file,
                np.load(file, allow_pickle=False) as stored,
            ):
                leaves = [stored[f"arr_{i}"].reshape(shape) for i, (_, shape) in enumerate(about["arrays"])]
            if like is None:
                params = _rebuilt(about["outline"], iter(leaves))
            elif _named_shapes(like) == about["arrays"]:
                params = jax.tree.unflatten(jax.tree.structure(like), leaves)
            else:
                raise HushbayesError("like does not have the names and shapes of the saved parameters.")
            history = {name: np.array(values) for name, values in about["history"].items()}
            return cls(params, receipt, history, tuple(about["warnings"]))
        except (KeyError, TypeError, ValueError, AttributeError, EOFError, StopIteration, zipfile.BadZipFile):
            raise HushbayesError(f"{os.fspath(folder)!r} is not a trained model, or its files are damaged.") from None

    def __repr__(self) -> str:
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(self.params))
        return _in_words(size, self.receipt, self.warnings)


def _in_words(size: int, receipt: Receipt, warnings: Iterable[str]) -> str:
    return "\n".join([f"Trained: {size:,} parameters; {headline(receipt)}", *(f"Warning: {text}" for text in warnings)])


def about_saved(folder: str | os.PathLike[str]) -> tuple[dict[str, Any], str]:
    """What a folder of trained parameters holds, as data and in words. The parameters themselves are not read."""
    with storage.opening(folder):
        check_format(about := storage.read_json(folder, "training.json"), "trained model", FORMAT_VERSION)
        receipt = Receipt.from_dict(storage.read_json(folder, "receipt.json"))
        size = sum(int(np.prod(shape)) for _, shape in about["arrays"])
        plain = {"parameters": size, "receipt": receipt.to_dict(), "warnings": about["warnings"]}
        return plain, _in_words(size, receipt, about["warnings"])
