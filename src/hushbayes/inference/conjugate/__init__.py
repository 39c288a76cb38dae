"""Conjugate models: their settings, and posteriors given what was released."""
