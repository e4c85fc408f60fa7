"""Lightning loops that turn tasks into store entries, on one rank or many."""
