"""The stages. Each function takes settings, rows and tables of the store, and returns an entry's contents.

A function sees only what its key was made from. Those that run the model take it as their first argument.
"""

STAGES = {
    "weights": 1,
    "heads": 1,
    "probes": 1,
    "ffn": 1,
    "branches": 1,
    "residuals": 1,
    "gradients": 1,
    "directions": 1,
    "tune": 1,
    "evaluate": 1,
    "metrics": 1,
    "report": 1,
}
"""In running order, with their versions. Raise a version when the stage's results change."""
