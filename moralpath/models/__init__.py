"""Loading, hooking and running Hugging Face models."""
