"""Errors, checks of arguments, and small helpers for files and text. It imports no other package of the project."""
