"""A TTree's baskets of plain numbers, read without uproot's interpretation in half the time."""

import bisect
import struct
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from algorithms.persistency.stream.page_codec import decompress
from framework.locations import iter_ranges

_KEY_HEADER = struct.Struct(">ihiIh")  # fNbytes, fVersion, fObjlen, fDatime and fKeylen


def count_written_baskets(branch: Any) -> int:
    """Return the number of baskets that have records of their own. Any others are in the tree's record."""
    return int(np.count_nonzero(branch.member("fBasketSeek")[: branch.member("fWriteBasket")]))


def is_plain(leaf: Any) -> bool:
    """Return whether `leaf`'s baskets are bare numbers, as for `Muon_pt[nMuon]` or a split member."""
    item = leaf.interpretation
    if isinstance(item, uproot.AsJagged) and leaf.count_branch is not None and not item.header_bytes:
        item = item.content
    elif leaf.classname != "TBranch":
        return False
    return type(item) is uproot.AsDtype and item.to_dtype.kind in "biuf"


class Baskets:
    """The written baskets of a branch for which `is_plain` holds."""

    def __init__(self, leaf: Any, path: Path) -> None:
        self._path, self._edges = path, leaf.entry_offsets
        self._item = getattr(leaf.interpretation, "content", leaf.interpretation)
        seeks, sizes = (leaf.member(name) for name in ("fBasketSeek", "fBasketBytes"))
        self._ranges = np.column_stack([seeks, sizes])[: count_written_baskets(leaf)]

    def read_values(self, start: int, stop: int, value_count: int) -> np.ndarray | None:
        """Return `value_count` values from entry `start`; None unless baskets start there and hold them."""
        if start == stop:
            return np.empty(0, self._item.to_dtype)
        first, end = bisect.bisect_left(self._edges, start), bisect.bisect_left(self._edges, stop)
        if not first < end <= len(self._ranges) or self._edges[first] != start:
            return None
        values, position, stored_type = np.empty(value_count, self._item.to_dtype), 0, self._item.from_dtype
        for content in iter_ranges(self._path, self._ranges[first:end].tolist()):
            _, _, size, _, key_length = _KEY_HEADER.unpack_from(content)
            # The key ends with fLast, the end of the data, and a flag. Entry offsets follow the data.
            data_length = int.from_bytes(content[key_length - 5 : key_length - 1]) - key_length
            data = decompress(memoryview(content)[key_length:], size)[:data_length].view(stored_type)
            values[position : position + len(data)] = data[: max(value_count - position, 0)]
            position += len(data)
        is_complete = position == value_count or (position > value_count and self._edges[end] != stop)
        return values if is_complete else None
