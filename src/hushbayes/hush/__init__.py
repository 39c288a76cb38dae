"""Hush, a language whose programs are proved private before they run."""
