"""Steer a language model to a chosen mix of two moral frameworks."""
