"""Runs a grid of settings on one store, and gathers the results into tables and charts."""
