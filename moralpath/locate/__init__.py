"""Where to act: what a model's weights and activations say about each framework."""
