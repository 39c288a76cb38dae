"""How the default ledger tells one table from another."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class TableName:
    """A table's name. Only `path` and `used` are stored."""

    path: str | None = None  # of its file, or of the folder that holds its files; a frame has none
    used: tuple[str, ...] = ()
    header: tuple[str, ...] = field(default=(), repr=False)  # it may be a person's row, where the file has no header

    def includes(self, earlier: "TableName") -> bool:
        """Files go by their paths. Where either is a frame, this must have the columns that the earlier run used."""
        if self.path and earlier.path:
            return Path(self.path).is_relative_to(earlier.path) or Path(earlier.path).is_relative_to(self.path)
        return bool(earlier.used) and set(earlier.used) <= {*self.used, *self.header}
