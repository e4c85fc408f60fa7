"""Runs a model on many prompts at many mixes, to score, to decode and to take gradients.

Read `packed`, `packed_model` and `sweep` first; the other modules build on those three. The names in
__init__.pyi are imported on first use, so that planning a run does without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
