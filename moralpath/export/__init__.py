"""Writes a bundle, at one mix, for another program, or shares it on the hub.

`source` holds what is exported, and `fidelity` measures how much of its effect an export keeps. Each format
(`peft`, `gguf` and `merged`) has the functions `files` and `write`.
"""
