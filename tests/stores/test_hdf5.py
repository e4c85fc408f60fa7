import random
import threading

import h5py
import numpy as np
import pytest

from stores import StoreError
from stores.hdf5 import FORMAT, read_sealed, read_with_format, write_sealed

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


def test_a_refused_file_leaves_h5py_unlocked(path):
    """Or the next thread to collect an h5py object, such as zarr's, waits for ever."""
    with h5py.File(path, "r+") as file:
        file["arrays"].create_group("stray")
    with pytest.raises(StoreError, match="damaged") as kept_alive:
        read_sealed(path)
    other = threading.Thread(target=h5py.is_hdf5, args=(path,), daemon=True)
    other.start()
    other.join(30)
    assert not other.is_alive(), kept_alive


def test_a_newer_format_is_refused(path):
    assert read_with_format(path)[0] == FORMAT == 3
    with h5py.File(path, "r+") as file:
        file.attrs["format"] = 4
    with pytest.raises(StoreError, match=r"format 4.*Upgrade"):
        read_sealed(path)


def test_a_failed_write_keeps_the_old_file(path):
    with pytest.raises(TypeError):
        write_sealed(path, {"objects": np.array([object()])}, {})
    assert_intact(path)
    assert list(path.parent.iterdir()) == [path]
