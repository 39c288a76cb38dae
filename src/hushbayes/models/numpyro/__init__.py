"""The adapter for ordinary NumPyro functions.

The checks here are for correctness: they refuse a function that would mean something else one row at a time. Privacy
does not rest on them, since the session runs every model on one row at a time in any case. The exception is a table
that the function holds itself, which the session cannot see; `closure` looks for one.
"""
