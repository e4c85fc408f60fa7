"""Jobs, their keys, and the Lightning loops that run them. It knows no method and no measurement."""
