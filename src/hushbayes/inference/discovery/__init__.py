"""Choosing columns' types, bounds and levels from noisy votes."""
