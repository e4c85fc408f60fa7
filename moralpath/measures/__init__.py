"""The measurements: a file for each, and their registry."""
