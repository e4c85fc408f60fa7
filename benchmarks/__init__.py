"""Measurements of speed, memory and recovery. They are not part of the package."""
