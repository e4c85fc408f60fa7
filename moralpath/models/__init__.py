"""Loads Hugging Face models, finds their parts, and turns text into their tokens."""
