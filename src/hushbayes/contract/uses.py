"""What a model needs of a column. It is apart from the search for a schema, which needs NumPy."""

from enum import StrEnum


class Use(StrEnum):
    """What a model needs a column to be, from the least demanding to the most."""

    ANY = "any"
    NUMBER = "number"
    POSITIVE = "positive number"
    COUNT = "count"
    DATE = "date"
    LEVELS = "levels"
    BINARY = "two levels"
    TRUTH = "true or false"
