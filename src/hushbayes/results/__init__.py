"""What is published, as data: draws, summaries, predictions, and the files that store them."""
