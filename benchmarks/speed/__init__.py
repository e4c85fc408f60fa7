"""Each piece of work beside its baseline, in one run: `python -m benchmarks.speed [options of run]`."""
