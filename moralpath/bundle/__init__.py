"""Bundles: a fitted edit in a file, and its use on any copy of the model."""
