"""Handing freed memory back to the system."""

import ctypes
import sys

import pyarrow as pa


def release_memory() -> None:
    """Reading leaves hundreds of freed megabytes with the allocators, which other threads would not reuse."""
    pa.default_memory_pool().release_unused()
    # Arrow's system pool has this call too, but pyarrow passes it to the default pool.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
