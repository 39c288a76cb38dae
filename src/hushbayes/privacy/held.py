"""Telling whether a user's function holds the table itself, whose rows would then bypass the clipping and the noise."""

LONG = 100  # a shorter array is more likely a constant of the model


def about_as_long(length: int, rows: int) -> bool:
    """Dropping incomplete rows, or splitting off a test set, changes a table's length a little."""
    return max(LONG, rows / 2) <= length <= 2 * rows
