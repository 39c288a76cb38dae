"""The curator's record of what it released, from which the receipt is written."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from hushbayes.base.arrays import Floats
from hushbayes.base.errors import HushbayesError
from hushbayes.base.version import __version__
from hushbayes.privacy.budget import Neighbours
from hushbayes.privacy.receipt import SIZE, Mechanism, Receipt, unit_named
from hushbayes.schema.schema import Schema, folded

ASSUMPTIONS = (
    "What is listed as public, the model's code included, holds nothing taken from this table.",
    "The custodian and their machine are trusted, and nobody else sees the running time.",
    "Checks that read rows can stop the run or warn the custodian. Those stops and warnings lie outside the "
    "guarantee, and are not published.",
    "The guarantee covers this release alone. The epsilons and deltas of several releases from one table add up.",
    "Gaussian noise, drawn in float64 from AES-128 and rounded to a far coarser public grid, counts as exact.",
)
SEEDED = "NOT PRIVATE: the noise came from insecure_seed, so anyone who guesses the seed can remove it."

_FOLLOWS = (
    "Coefficients' names and default priors follow from columns that were found privately, and so are not public."
)


@cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("jax", "numpy", "polars", "randomgen", "dp-accounting")}
    return {"hushbayes": __version__, "python": platform.python_version(), **packages}


def check_found(schema: Schema, unit: str | None) -> None:
    """Refuse columns whose search did not protect this unit: a release would publish them as if it had."""
    for found in schema.found if unit is not None else ():
        if folded(found.receipt["unit"]) != folded(unit_named(unit)):
            raise HushbayesError(
                f"The bounds or levels of {', '.join(map(repr, found.columns))} were found with the unit "
                f"{found.receipt['unit']!r}, so they may give away a person with many rows. Find them again with the "
                f"unit {unit!r}, or declare them. If no person had two rows in the table that was searched, change "
                f"the unit in the schema's [[found]] entry to {unit_named(unit)!r}."
            )


def citation(found: Mapping[str, Any], neighbours: Neighbours) -> str:
    """The assumption for columns that an earlier release found."""
    paid = found["receipt"]
    adds = (
        "For people in both tables, that cost adds to this one."
        if paid["neighbours"] == neighbours
        else "For people in both tables, that is a further cost, under another relation, so the two do not simply add."
    )
    return (
        f"The bounds or levels of {', '.join(map(repr, found['columns']))} are not public. An earlier release found "
        f"them, at epsilon = {paid['epsilon']:g} and delta = {paid['delta']:g} ({paid['neighbours']} neighbours, unit: "
        f"{paid['unit']}). {adds}"
    )


def apart(public: Mapping[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any] | None]:
    """What is public, and the part of its schema that is not."""
    if not (found := public.get("schema", {}).get("found")):
        return public, None
    columns = dict(public["schema"]["columns"])
    paid_for = {name: columns.pop(name) for each in found for name in each["columns"] if name in columns}
    return {**public, "schema": {"columns": columns}}, {"columns": paid_for, "found": found}


class Record:
    """Each mechanism that ran, with its noisy answers."""

    def __init__(self) -> None:
        self._mechanisms: list[Mechanism] = []
        self._answers: list[list[Floats]] = []
        self.size_is_public = False  # set by whoever uses the exact number of rows

    def charge(self, mechanism: Mechanism, *, repeat: bool = False) -> list[Floats]:
        """Enter a mechanism before it runs, and return the list to which its answers go.

        With `repeat`, a use like the last one only raises that entry's count.
        """
        last = self._mechanisms[-1] if self._mechanisms else None
        if repeat and last and replace(last, count=mechanism.count, share=mechanism.share) == mechanism:
            self._mechanisms[-1] = replace(last, count=last.count + mechanism.count, share=last.share + mechanism.share)
        else:
            self._mechanisms.append(mechanism)
            self._answers.append([])
        return self._answers[-1]

    def transcript(self) -> tuple[Floats, ...]:
        return tuple(np.concatenate([np.empty(0), *map(np.ravel, answers)]) for answers in self._answers)

    def receipt(
        self,
        *,
        private: bool,
        epsilon: float,
        delta: float,
        neighbours: Neighbours,
        accountant: Mapping[str, Any],
        public: Mapping[str, Any],
        assumptions: Sequence[str] = (),
        unit: str | None = None,
    ) -> Receipt:
        """`unit` is the column that names each person; without one, a person is a row."""
        person = "Each person has one row." if unit is None else f"All of a person's rows hold one value of {unit!r}."
        public, found_schema = apart(public)
        earlier = found_schema["found"] if found_schema else []
        private = private and all(found["receipt"]["private"] for found in earlier)
        cited = [citation(found, neighbours) for found in earlier] + [_FOLLOWS] * bool(earlier and "model" in public)
        return Receipt(
            private=private,
            epsilon=epsilon,
            delta=delta,
            neighbours=str(neighbours),
            unit=unit_named(unit),
            public={"facts": ["the column names", *[SIZE] * self.size_is_public], **public},
            mechanisms=tuple(self._mechanisms),
            accountant=accountant,
            assumptions=(*([] if private else [SEEDED]), person, *ASSUMPTIONS, *cited, *assumptions),
            versions=dict(_versions()),
            found_schema=found_schema,
        )
