import gc
import os
import shutil

import pytest
import torch
from filelock import FileLock

import moralpath
from moralpath.methods.registry import METHODS
from tests import tiny

# Tiny models gain nothing from threads, and lose much where cores are shared.
torch.set_num_threads(1)


def pytest_collection_finish():
    """Every collection of garbage would otherwise walk all that torch and transformers have imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def tiny_folder(shared_folder):
    with FileLock(shared_folder / "model.lock"):
        return folder if (folder := shared_folder / "model").exists() else tiny.save(folder)


@pytest.fixture(scope="session")
def tiny_run(tiny_folder, shared_folder):
    """A finished run with every method. Its store lies beside `out`; copy it before changing it."""
    root = shared_folder / "run"
    places = {"model.name": tiny_folder, "store": root / "store", "out": root / f"out-{os.getpid()}"}
    with FileLock(shared_folder / "run.lock"):  # The second worker finds it cached.
        return moralpath.run(tiny.SETTINGS, places, methods=list(METHODS), quiet=True)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("These tests need chromium on the PATH.")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched
