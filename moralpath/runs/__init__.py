"""A whole run: its jobs, their order, its results and its files."""
