"""Names for the types of arrays and rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Row = Mapping[str, Any]
"""One row, by column: a clamped number, or a level's position in the schema."""


LONG = 100  # entries; an array that a model holds is more likely a constant than a column if it is shorter
