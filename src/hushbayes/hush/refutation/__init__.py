"""The search for a counterexample to an unproved program's claim. See `search.refute`."""
