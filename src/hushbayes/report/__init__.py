"""Results shown to people: text, tables, HTML and plots."""
