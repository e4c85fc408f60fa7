"""Reads a process's peak memory, whose unit differs between systems."""

import resource
import sys

_BYTES_IN_A_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Returns the peak memory in a record of usage, or by default that of this process."""
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * _BYTES_IN_A_MAXRSS_UNIT
