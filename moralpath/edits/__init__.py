"""What is done to a running model.

Its names, listed in __init__.pyi, are imported on first use, so that planning a run does without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
