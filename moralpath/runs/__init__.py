"""The commands that work on a store: their plans, the order of the work, their results and their files."""
