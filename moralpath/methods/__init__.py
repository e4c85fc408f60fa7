"""The methods: a file for each kind, and their registry."""
