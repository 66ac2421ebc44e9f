"""A stream of random numbers per event, for kernels that need thousands of them."""

from statistics import NormalDist

import numpy as np

from framework.jit.kernels import helper
from framework.jit.random import derive_key

STREAM = np.dtype([("key", "u8"), ("counter", "i8")])

# A table look-up is ten times faster than Box-Muller. It ends at 3.8 sigma; tails are modelled explicitly.
QUANTILE_BITS = 13
QUANTILES = np.array(
    [NormalDist().inv_cdf((i + 0.5) / 2**QUANTILE_BITS) for i in range(2**QUANTILE_BITS)], "f4"
)
DRAWS_PER_STAGE = 1 << 40


def create_streams(keys: np.ndarray, stage: int) -> np.ndarray:
    """Return one stream per key. Each `stage` of the detector has a disjoint range of counters."""
    event_streams = np.empty(len(keys), STREAM)
    event_streams["key"], event_streams["counter"] = keys, stage * DRAWS_PER_STAGE
    return event_streams


@helper
def draw_uniform(stream: np.void) -> float:
    """Return a uniform number in (0, 1)."""
    stream["counter"] += 1
    return (np.int64(derive_key(stream["key"], stream["counter"]) >> np.uint64(12)) + 0.5) * 2.0**-52


@helper
def draw_normal(stream: np.void) -> float:
    stream["counter"] += 1
    return np.float64(
        QUANTILES[derive_key(stream["key"], stream["counter"]) >> np.uint64(64 - QUANTILE_BITS)]
    )


@helper
def view_words(records: np.ndarray) -> np.ndarray:
    """Return a view with a row of 32-bit words for each record. Numba would copy a record byte by byte."""
    return records.view(np.uint32).reshape(len(records), records.itemsize // 4)


@helper
def draw_insertion_index(words: np.ndarray, start: int, stop: int, stream: np.void) -> int:
    """Free a random index in `words[start : stop + 1]`, so that the order carries no truth information.

    `words` is from `view_words`.
    """
    index = start + int(draw_uniform(stream) * (stop - start + 1))
    for word in range(words.shape[1]):
        words[np.uint64(stop), word] = words[np.uint64(index), word]
    return index
