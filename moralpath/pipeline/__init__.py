"""The stage graph: what a run needs, what is cached, and what must be computed."""
