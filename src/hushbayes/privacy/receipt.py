"""The receipt: what was promised, and every mechanism that the promise covers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from hushbayes.base.files import check_format

FORMAT_VERSION = 1
# A receipt's unit is "row", or the name of the column that names each person. That name may itself be "row".
_UNITS: dict[str | None, str] = {None: "row", "row": "the column 'row'"}
SIZE = "the number of rows"  # among the public facts, where a method's proof needs it
_SIZES = (SIZE, "the number of people")
SMALLER_DELTA = "at a smaller delta"  # the accountant's key for a second guarantee that the same noise gives


def unit_named(column: str | None) -> str:
    return _UNITS.get(column, str(column))


@dataclass(frozen=True)
class Mechanism:
    """`count` uses of one mechanism, which together took `share` of the budget."""

    kind: str
    purpose: str
    share: float
    parameters: Mapping[str, Any]
    count: int = 1

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "purpose": self.purpose, "share": self.share, "count": self.count, **self.parameters}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Mechanism":
        rest = dict(stored)
        return cls(rest.pop("kind"), rest.pop("purpose"), rest.pop("share"), count=rest.pop("count"), parameters=rest)


@dataclass(frozen=True)
class Receipt:
    """Written by the curator, from the values that drove its sampling and noise."""

    private: bool
    epsilon: float
    delta: float
    neighbours: str
    unit: str
    public: Mapping[str, Any]
    mechanisms: tuple[Mechanism, ...]
    accountant: Mapping[str, Any]
    assumptions: tuple[str, ...]
    versions: Mapping[str, str]
    # The columns whose bounds or levels were found privately, and so are not public, with the receipts that paid.
    found_schema: Mapping[str, Any] | None = None

    @property
    def unit_column(self) -> str | None:
        """The column that names each person; None where a person is a row."""
        return {name: column for column, name in _UNITS.items()}.get(self.unit, self.unit)

    @property
    def size_is_public(self) -> bool:
        return any(fact in _SIZES for fact in self.public.get("facts", ()))

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **{name: value for name, value in asdict(self).items() if value is not None},
            "mechanisms": [mechanism.to_dict() for mechanism in self.mechanisms],
            "assumptions": list(self.assumptions),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Receipt":
        check_format(stored, "receipt", FORMAT_VERSION)
        whole: dict[str, Any] = {"found_schema": None, **stored}
        values = {field.name: whole[field.name] for field in fields(cls)}
        values["mechanisms"] = tuple(map(Mechanism.from_dict, values["mechanisms"]))
        values["assumptions"] = tuple(values["assumptions"])
        return cls(**values)
