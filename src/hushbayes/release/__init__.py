"""The classes that users hold. Each adds saving, and the displays of `report`, to a plain class of `results`."""
