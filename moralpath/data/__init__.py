"""Reads and splits users' files and the named data sets, and builds prompts from them."""
