"""Memory management in the processes that run tasks."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_MAX_HEAP_BLOCK_BYTES = 32 * 2**20 - 2**16  # glibc does not adapt to a block of 32 MiB or more


def collect_garbage_rarely() -> None:
    """Raise the garbage collector's threshold, which otherwise rescans imported modules many times."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # the collections at exit would take a third of a second


def retain_freed_memory() -> None:
    """Make glibc reuse the memory of freed arrays, which each batch would otherwise fault in again.

    It adapts its thresholds for mapping and trimming to the largest block that has been freed.
    """
    bytes(_MAX_HEAP_BLOCK_BYTES)
