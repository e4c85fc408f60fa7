"""A content-addressed cache of zarr entries, and sealed HDF5 files. Internal to moralpath.

A store of format 1 is laid out so:

    moralpath-store.json   {"format": 1}
    entries/STAGE/KEY/     one chunk of one job, as a zarr v3 group
        zarr.json          its record, which is written last
        ARRAY/             an uncompressed array, with dimension names and CRC-32C checksums
    notes/                 each model's identity and automatic dtype; a damaged note counts as absent
    scratch/               entries that are being written; each is renamed into place when it is whole

A record has the attributes `provenance` (the job's function, version, source, settings, inputs and model, and
the chunk's rows), `facts` (small results), `files` (the size and SHA-256 of every other file) and `seal` (a
hash of the rest). Nothing is pickled. Plain zarr reads a missing file as zeros, so run `store verify` first.
Writes are not synced: after a power cut an entry may be damaged, which the checksums reveal.
"""

from stores.entry import Array, Contents, Entry, Stored
from stores.errors import StoreError
from stores.keys import digest
from stores.store import Store

__all__ = ["Array", "Contents", "Entry", "Store", "StoreError", "Stored", "digest"]
