"""The public functions. They hand a session an unopened table and get noisy answers, so they are not trusted."""
