"""Checks that read the JAX trace of a user's model or loss. They see shapes and invented rows, and never the table."""
