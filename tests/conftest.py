import pytest
import torch

import moralpath
from moralpath.methods.registry import METHODS
from tests import tiny

# Tiny models gain nothing from threads, and lose much where cores are shared.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def tiny_run(tiny_folder, tmp_path_factory):
    """A finished run with every method. Its store lies beside `out`; copy it before changing it."""
    root = tmp_path_factory.mktemp("run")
    places = {"model.name": tiny_folder, "store": root / "store", "out": root / "out"}
    return moralpath.run(tiny.SETTINGS, places, methods=list(METHODS), quiet=True)
