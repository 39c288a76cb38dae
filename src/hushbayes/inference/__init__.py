"""Inference methods. They send queries and get noisy answers, so a bug here costs accuracy, never privacy."""
