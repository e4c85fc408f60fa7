"""An OpenAI-compatible server for bundles, with a playground."""
