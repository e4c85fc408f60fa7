import errno
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

from stores import Array, Contents, Store, Stored, StoreError, digest
from stores.chunks import plan_chunks
from stores.store import MARKER

KEY = digest("key")
VALUES = np.random.default_rng(0).standard_normal((5, 3, 4)).astype(np.float32)


def contents(values=VALUES):
    arrays = {
        "values": Array(values, "row layer width", split="layer"),
        "zeros": Array(np.zeros(len(values)), "row"),
        "text": Array(["é\n🙂"] * len(values), "row"),
    }
    return Contents(arrays, {"answer": 42})


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.put("heads", KEY, contents(), {"label": "first"})
    return store


def files(store):
    return sorted(path for path in store.entry("heads", KEY).path.rglob("*") if path.is_file())


def test_an_entry_is_plain_zarr_with_dimension_names_and_provenance(store):
    group = zarr.open_group(store.entry("heads", KEY).path, mode="r")
    assert sorted(group.array_keys()) == ["text", "values", "zeros"]
    np.testing.assert_array_equal(group["values"][:], VALUES, strict=True)
    assert group["values"].metadata.dimension_names == ("row", "layer", "width")
    assert group["text"][:].tolist() == ["é\n🙂"] * 5
    assert (group.attrs["provenance"]["label"], group.attrs["facts"]) == ("first", {"answer": 42})


def test_a_table_joins_rows_and_reads_one_index(store):
    store.put("heads", digest("more"), contents(VALUES[:2] + 1), {})
    table = Stored((store.entry("heads", KEY), store.entry("heads", digest("more"))))
    joined = np.concatenate([VALUES, VALUES[:2] + 1])
    np.testing.assert_array_equal(table.read("values", layer=1), joined[:, 1])
    np.testing.assert_array_equal(table.read("values", row=6), joined[6])
    with pytest.raises(StoreError, match="dimensions"):
        table.read("values", head=0)


def test_damage_to_any_file_is_noticed(store):
    draw = random.Random(0)
    for path in files(store):
        intact = path.read_bytes()
        flips = [bytearray(intact) for _ in range(30)]
        for flipped in flips:
            flipped[draw.randrange(len(intact))] ^= 1 << draw.randrange(8)
        for broken in [*flips, intact[:-1], b"", b"[]", b'{"attributes": 1}']:
            path.write_bytes(broken)
            assert store.entry("heads", KEY).damage()
        path.unlink()
        assert "missing" in store.entry("heads", KEY).damage()
        path.write_bytes(intact)
    assert store.entry("heads", KEY).damage() is None


@pytest.mark.parametrize("name", ["values/c/0/1/0", "zeros/c/0", "zarr.json"])
def test_a_file_that_vanishes_is_never_read_as_zeros(store, name):
    (store.entry("heads", KEY).path / name).unlink()
    table = Stored((store.entry("heads", KEY),))
    for read in (table.arrays, lambda: table.facts, lambda: table.read("values")):
        with pytest.raises(StoreError, match="missing"):
            read()


def test_a_flipped_bit_is_never_read_as_data(store):
    path = store.entry("heads", KEY).path / "values/c/0/1/0"
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])
    with pytest.raises(StoreError, match="damaged"):
        store.entry("heads", KEY).read("values", layer=1)


def test_the_first_writer_wins_unless_replaced(store):
    store.put("heads", KEY, contents(VALUES + 1), {})
    np.testing.assert_array_equal(store.entry("heads", KEY).read("values"), VALUES)
    store.put("heads", KEY, contents(VALUES + 1), {}, replace=True)
    np.testing.assert_array_equal(store.entry("heads", KEY).read("values"), VALUES + 1)
    assert not store.leftovers()


def test_writers_of_one_key_never_mix(tmp_path):
    store, together = Store(tmp_path), threading.Barrier(4)

    def write(number):
        together.wait()
        store.put("heads", KEY, contents(np.full_like(VALUES, number)), {})
        return np.unique(store.entry("heads", KEY).read("values")).item()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(write, range(4)))) == 1
    assert not store.leftovers()


@pytest.mark.parametrize("step", ["mkdir", "replace", "write_text", "rename"])
def test_a_full_disk_leaves_no_part_of_an_entry(store, monkeypatch, step):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, step, full)
    with pytest.raises(StoreError, match="No space left"):
        store.put("heads", digest("more"), contents(), {})
    assert [entry.path.name for entry in store.entries()] == [KEY]
    assert not store.leftovers()


def test_a_newer_or_unreadable_format_is_refused(store):
    (store.root / MARKER).write_text(json.dumps({"format": 2}))
    with pytest.raises(StoreError, match=r"format 2.*Upgrade"):
        Store(store.root)
    (store.root / MARKER).write_text("{")
    with pytest.raises(StoreError, match="unreadable"):
        Store(store.root)


@pytest.mark.parametrize("broken", ["{", "3"])
def test_a_damaged_note_counts_as_absent(store, broken):
    store.remember("topic", {"a": 1})
    assert store.recall("topic") == {"a": 1}
    next(store.root.glob("notes/*")).write_text(broken)
    assert store.recall("topic") == {}


def test_growing_a_table_stores_each_row_once():
    stored, computed = set(), []
    for count in [3, 5, 8, 21, 22, 40, 21, 5]:
        spans = plan_chunks(count, 8, lambda *span: span in stored)
        assert [row for span in spans for row in range(*span)] == list(range(count))
        computed += [row for span in spans if span not in stored for row in range(*span)]
        stored.update(spans)
    assert computed == list(range(40))
