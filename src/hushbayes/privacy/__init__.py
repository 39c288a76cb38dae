"""The privacy kernel. The privacy claim rests on this package and on `data`; start at `session`."""
