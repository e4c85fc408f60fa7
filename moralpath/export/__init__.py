"""Writes a bundle, at one mix, in another program's format. Each format has `files` and `write`."""
