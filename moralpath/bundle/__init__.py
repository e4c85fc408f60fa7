"""A bundle is a fitted edit in a file. This package opens one and applies it to a copy of its model."""
