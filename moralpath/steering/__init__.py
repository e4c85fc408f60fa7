"""Fitted steering: its schedule over α, its file, and its use on any copy of the model."""
