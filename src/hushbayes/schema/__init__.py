"""Public descriptions of a table: its columns, how its file is written, and what is to be counted in it."""
