"""Writes a request's answers in one of OpenAI's three formats, whole or as a stream of events."""
