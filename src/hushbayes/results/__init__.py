"""What is published: summaries, plots, the report, saving and loading."""
