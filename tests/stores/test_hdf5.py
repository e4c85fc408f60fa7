import random

import h5py
import numpy as np
import pytest

from stores import StoreError
from stores.hdf5 import read_sealed, write_sealed

ARRAYS = {"direction": np.arange(600, dtype=np.float32).reshape(2, -1), "mask": np.array([True, False])}
FACTS = {"method": "α", "layers": [1, 2]}


@pytest.fixture
def path(tmp_path):
    write_sealed(tmp_path / "bundle.h5", ARRAYS, FACTS)
    return tmp_path / "bundle.h5"


def assert_intact(path):
    arrays, facts = read_sealed(path)
    np.testing.assert_equal(arrays, ARRAYS)
    assert facts == FACTS


def test_a_damaged_file_is_refused_or_still_right(path):
    assert_intact(path)
    intact, draw, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(200):
        flipped = bytearray(intact)
        flipped[draw.randrange(len(intact))] ^= 1 << draw.randrange(8)
        path.write_bytes(flipped)
        try:
            assert_intact(path)  # The bit may be padding.
        except StoreError:
            refused += 1
    assert refused > 100
    path.write_bytes(intact[:-10])
    with pytest.raises(StoreError, match="damaged"):
        read_sealed(path)


def test_a_newer_format_is_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 2
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        read_sealed(path)


def test_a_failed_write_keeps_the_old_file(path):
    with pytest.raises(TypeError):
        write_sealed(path, {"objects": np.array([object()])}, {})
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]
