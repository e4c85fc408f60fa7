"""Evaluates any bundle on a user's own data, with no store and no refitting."""
