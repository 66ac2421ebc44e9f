"""The bit masks of the lines that need each stored row of a table."""

import numpy as np

from framework.data.columns import Rows


class RowOwners:
    """Only stored rows get a mask, because with many lines a mask for every track would take gigabytes."""

    def __init__(self, row_count: int, word_count: int) -> None:
        self._indices = np.zeros(row_count, np.int32)  # into `_masks`, whose first entry stays empty
        self._masks = np.zeros((1, word_count), np.uint64)
        self._mask_count = 1

    def get_masks(self, rows: Rows) -> np.ndarray:
        return self._masks.take(self._indices[rows], axis=0)

    def add_owners(self, rows: Rows, owners: np.ndarray) -> bool:
        """Add a mask to each of `rows`, equal for repeated ones. Return whether any row gained an owner."""
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        indices = self._indices.take(rows)
        if not indices.any():
            self._append_masks(rows, owners)
            return len(rows) > 0
        if not indices.all():
            new_rows = rows[indices == 0]
            self._append_masks(new_rows, np.zeros((len(new_rows), owners.shape[1]), np.uint64))
            indices = self._indices.take(rows)
        known = self._masks.take(indices, axis=0)
        self._masks[indices] = merged = known | owners
        return not np.array_equal(known, merged)

    def _append_masks(self, rows: np.ndarray, masks: np.ndarray) -> None:
        start, self._mask_count = self._mask_count, self._mask_count + len(rows)
        if self._mask_count > len(self._masks):
            previous, self._masks = (
                self._masks,
                np.empty((start + self._mask_count, masks.shape[1]), np.uint64),
            )
            self._masks[:start] = previous[:start]
        self._masks[start : self._mask_count] = masks
        self._indices[rows] = np.arange(start, self._mask_count, dtype=np.int32)
