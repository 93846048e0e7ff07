"""Tidies the heap before the snapshot, since each page that a call touches costs it a fault.

Importing leaves small holes all over the heap. Left alone, a script's first allocations would visit
them one page at a time.
"""

import ctypes
import gc

# pymalloc's size classes.
SMALL_SIZES = range(16, 513, 16)
PAGE_SIZE = 4096
MAX_HOLES = 100_000

# malloc files at most 10,000 freed chunks in one call, and only while it looks for a larger one.
LARGE_SIZE = 100_000
SORTING_ROUNDS = 16


def _fill_holes(size: int) -> None:
    """Allocates, for good, until blocks come side by side for a whole page."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(
        ("PyObject_Malloc", ctypes.pythonapi)
    )
    previous = in_a_row = 0
    for _ in range(MAX_HOLES):
        address = allocate(size)
        in_a_row = in_a_row + 1 if abs(address - previous) < PAGE_SIZE else 0
        if in_a_row * size >= PAGE_SIZE:
            return
        previous = address


def tidy() -> None:
    gc.collect()
    for size in SMALL_SIZES:
        _fill_holes(size)
    held = [bytes(LARGE_SIZE) for _ in range(SORTING_ROUNDS)]
    del held
    # Neither the collector nor the shutdown will look at what exists now.
    gc.freeze()
