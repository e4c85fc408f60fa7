"""Serves bundles through OpenAI's chat API, with a playground for the browser."""
