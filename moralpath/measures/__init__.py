"""The measurements. Each chooses its rows, scores them with the model, and summarises the scores."""
