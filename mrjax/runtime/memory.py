"""Handing freed memory back to the system."""

import ctypes
import sys

import pyarrow as pa

_MANY_ROWS = 100_000


def release_memory(rows: int) -> None:
    """After work on so many rows. Allocators keep what was freed, and other threads would not reuse it."""
    if rows < _MANY_ROWS:
        return
    pa.default_memory_pool().release_unused()
    # Arrow's system pool has this call too, but pyarrow passes it to the default pool.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
