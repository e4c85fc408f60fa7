"""A grid of settings, run on one store into one table."""
