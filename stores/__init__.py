"""A content-addressed cache of zarr entries, and sealed HDF5 files. Internal to moralpath."""

from stores.entry import Array, Contents, Entry, Stored
from stores.errors import StoreError
from stores.keys import digest
from stores.store import Store

__all__ = ["Array", "Contents", "Entry", "Store", "StoreError", "Stored", "digest"]
