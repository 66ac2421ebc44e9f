"""Blocks: quantities of many objects in one flat array, a row of `LANES` for each, so that loops vectorise.

A loop over lanes computes in the type of its block. float32 has twice as many lanes per instruction.
"""

import numpy as np

from algorithms.reconstruction.states import STATE_SIZE, State, read_strided_state
from framework.jit.kernels import helper

# Enough for the tracks of most events. With a power of two, the rows would share the same cache sets.
LANES = 272
LINE_SIZE = STATE_SIZE * LANES


@helper
def read_lane(lines: np.ndarray, lane: int) -> State:
    """Read a state from the block `lines`, whose rows are the fields of `State`."""
    return read_strided_state(lines, lane, LANES, lines.dtype.type)


@helper
def gather_row(block: np.ndarray, offset: int, values: np.ndarray, start: int, rows: np.ndarray) -> None:
    """Copy the elements `start + rows` of `values` into the row of `block` at `offset`."""
    for lane in range(len(rows)):
        block[np.uint64(offset + lane)] = values[np.uint64(start + rows[lane])]


@helper
def load_lines(lines: np.ndarray, states: np.ndarray, rows: np.ndarray, quantity_count: int) -> None:
    """Copy the first `quantity_count` fields of `rows` of `states`, from `get_states`, into a block."""
    step = np.uint64(len(states) // STATE_SIZE)
    for lane in range(len(rows)):
        row = np.uint64(rows[lane])
        for quantity in range(quantity_count):
            lines[quantity * LANES + lane] = states[row + np.uint64(quantity) * step]


@helper
def round_to_vectors(count: int) -> int:
    """Round a lane count up to whole AVX2 vectors, which take less time than a scalar remainder."""
    return (count + 7) & -8
