"""The files of a release folder, written whole or not at all."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hushbayes.contract.errors import HushbayesError
from hushbayes.contract.files import read_text, reading
from hushbayes.contract.queries import Floats
from hushbayes.contract.receipt import Receipt, check_format

if TYPE_CHECKING:
    import xarray as xr

    from hushbayes.release.published import Published
    from hushbayes.release.release import Release

FORMAT_VERSION = 1


def _unwritable(folder: Path, error: OSError) -> HushbayesError:
    cause = os.strerror(error.errno) if error.errno else "the write failed"
    return HushbayesError(f"The results cannot be written to {str(folder)!r}: {cause}. Choose another folder.")


def _new_stage(folder: Path) -> Path:
    """An empty folder beside `folder`, so that one rename can put it in place."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HushbayesError(f"{str(folder)!r} already exists, and is never overwritten. Choose a new folder.")
    if folder.exists() and (folder.samefile(".") or os.path.ismount(folder)):
        raise HushbayesError(f"{str(folder)!r} cannot be replaced in one step. Name a new folder inside it.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    stage = folder.with_name(f".unfinished-{secrets.token_hex(6)}")
    stage.mkdir()
    return stage


def check_destination(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that cannot take a release, before any budget is spent on one."""
    try:
        _new_stage(Path(folder).resolve()).rmdir()
    except OSError as error:
        raise _unwritable(Path(folder), error) from None


@contextmanager
def staged(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` only if the block ends well."""
    target, stage = Path(folder).resolve(), None
    try:
        yield (stage := _new_stage(target))
        for path in filter(Path.is_file, stage.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        # Both calls fail on a folder that has been filled meanwhile.
        if target.exists():
            target.rmdir()
        stage.rename(target)
    except OSError as error:
        raise _unwritable(Path(folder), error) from None
    finally:
        if stage is not None:
            shutil.rmtree(stage, ignore_errors=True)


def dataset(draws: Mapping[str, Floats]) -> "xr.Dataset":
    import xarray as xr

    found = xr.Dataset(
        {
            name: (("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))), values)
            for name, values in draws.items()
        }
    )
    return found.assign_coords({axis: np.arange(size) for axis, size in found.sizes.items()})


def _stored_name(name: str) -> str:
    """netCDF reads a slash as a group. Escaping the percent sign too keeps names distinct."""
    return re.sub(r"[/%\x00-\x1f]|^\.$", lambda found: f"%{ord(found[0]):02X}", name)


def _stored(draws: Mapping[str, Floats]) -> "xr.Dataset":
    return dataset({_stored_name(name): values for name, values in draws.items()})


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")


def write_posterior(folder: Path, release: "Release") -> None:
    """All that `read` needs."""
    import xarray as xr

    about = {"format_version": FORMAT_VERSION, "names": list(release.draws)}
    about |= {name: getattr(release, name) for name in ("warnings", "diagnostics", "table1")}
    if release.result:
        (folder / "result.json").write_text(json.dumps(release.result, allow_nan=False) + "\n", encoding="utf-8")
    posterior = _stored(release.draws)
    posterior.attrs = {"inference_library": "hushbayes", "private": json.dumps(release.receipt.private)}
    posterior.attrs["hushbayes"] = json.dumps(about)
    sizes = np.array([len(answer) for answer in release.transcript], np.int64)
    answers = xr.Dataset(
        {"answers": ("entry", np.concatenate([np.empty(0), *release.transcript])), "sizes": ("mechanism", sizes)}
    )
    chains = {"chains": _stored(release.chains)} if release.chains else {}
    # Built in memory, so that a full disk is an ordinary OSError and not a failure inside HDF5.
    tree = xr.DataTree.from_dict({"posterior": posterior, "transcript": answers, **chains})
    (folder / "posterior.nc").write_bytes(tree.to_netcdf(engine="h5netcdf"))
    write_json(folder / "receipt.json", release.receipt.to_dict())


def write_for_readers(folder: Path, shown: "Published", prob: float, exponentiate: bool) -> None:
    """The files that people open, which `read` does not need."""
    from hushbayes.release.report import render

    (folder / "report.html").write_text(render(shown, prob, exponentiate), encoding="utf-8")
    # Excel reads a file without a byte-order mark in the system's own encoding.
    if (summary := shown.to_csv(prob, exponentiate)).count("\n") > 1:
        (folder / "summary.csv").write_text(summary, encoding="utf-8" if summary.isascii() else "utf-8-sig")
    if shown.schema.found:
        (folder / "schema.toml").write_text(shown.schema.to_toml(), encoding="utf-8")


@contextmanager
def opening(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the errors that a damaged release causes into the user's."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError):
        raise HushbayesError(f"{os.fspath(folder)!r} is not a hushbayes release, or its files are damaged.") from None


def read_json(folder: str | os.PathLike[str], name: str) -> Any:
    return json.loads(read_text(Path(folder, name), "release's"))


def _restored(group: Any, names: list[str]) -> dict[str, Floats]:
    return {name: group.dataset[_stored_name(name)].values for name in names}


def read(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """A release's fields."""
    with opening(folder):
        receipt = Receipt.from_dict(read_json(folder, "receipt.json"))
        import xarray as xr

        with (
            reading(Path(folder, "posterior.nc"), "release's") as path,
            xr.open_datatree(path, engine="h5netcdf") as tree,
        ):
            about = json.loads(tree["posterior"].attrs["hushbayes"])
            check_format(about, "release", FORMAT_VERSION)
            draws = _restored(tree["posterior"], about["names"])
            chains = _restored(tree["chains"], about["names"]) if "chains" in tree.children else {}
            transcript = tree["transcript"].dataset
            answers, ends = transcript["answers"].values, transcript["sizes"].values.cumsum()
        with reading(Path(folder, "result.json"), "release's") as path:
            result = json.loads(path.read_bytes()) if path.exists() else None
        return {
            "draws": draws,
            "receipt": receipt,
            "transcript": tuple(np.split(answers, ends)[:-1]),
            "warnings": tuple(about["warnings"]),
            "diagnostics": about["diagnostics"],
            "result": result,
            "table1": about.get("table1"),
            "chains": chains,
        }
