"""One table of a file that other software wrote: its branches, read as offsets and values."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from algorithms.persistency.inputs import convert_read_errors
from algorithms.persistency.readers.rntuple import RNTupleReader
from algorithms.persistency.readers.tables import TableReader, UnreadableBranchError
from algorithms.persistency.readers.ttree import TTreeReader
from algorithms.persistency.schemas.branch import Branch, index_branches
from framework.data.arrays import convert_to_column
from framework.data.columns import Column, compute_offsets, make_read_only
from framework.errors import InputError, shorten_path


class UnavailableBranchError(InputError):
    """A branch cannot be used, although its file is sound."""

    def __init__(self, path: Path | str, name: str = "", cause: str = "") -> None:
        super().__init__(f"{shorten_path(path)}: branch `{name}` cannot be used: {cause}." if name else path)
        self.cause = cause


@lru_cache(maxsize=4)
def _get_unit_offsets(event_count: int) -> np.ndarray:
    return np.asarray(make_read_only(np.arange(event_count + 1)))


def create_reader(table: Any, path: Path) -> TableReader:
    return RNTupleReader(table) if hasattr(table, "page_link_list") else TTreeReader(table, path)


class ExternalFile:
    def __init__(self, path: Path, reader: TableReader) -> None:
        self.path = path
        self.branches = index_branches(reader.branches)
        self._reader = reader
        # The members of a split object have no counter branch, and take the offsets of the first one.
        self._first_members = {
            (branch.counter, branch.path[0]): name
            for name, branch in reversed(self.branches.items())
            if _has_numbers(branch)
        }
        self.read_offsets = lru_cache(8)(self._read_offsets)
        with convert_read_errors(path):
            self._clusters = reader.list_clusters()
        self.event_count = sum(count for count, _ in self._clusters)

    def clusters(self) -> list[tuple[int, int]]:
        return self._clusters

    def verify(self) -> None:
        """Read every readable branch, to find damage now."""
        start = 0
        for event_count, _ in self._clusters:
            for branch in self.branches.values():
                try:
                    self.read_branch(branch, start, start + event_count)
                except UnavailableBranchError:
                    continue
            start += event_count

    def read_array(self, branch: Branch, start: int, stop: int) -> ak.Array:
        if branch.unreadable:
            raise UnavailableBranchError(self.path, branch.name, branch.unreadable)
        if start == stop and branch.needs_probe and self.event_count:
            return self.read_array(branch, 0, 1)[:0]  # uproot fails on zero entries of some classes
        with convert_read_errors(self.path, f"branch {branch.name}"):
            try:
                array = self._reader.read_branch(branch, start, stop)
            except UnreadableBranchError as error:
                raise UnavailableBranchError(
                    self.path, branch.name, f"uproot cannot read it ({error})"
                ) from None
        if len(array) != stop - start:
            raise UnavailableBranchError(self.path, branch.name, "it has fewer entries than its tree")
        return array

    def read_branch(self, branch: Branch, start: int, stop: int) -> tuple[np.ndarray, Column]:
        """Return the offsets and the values of the entries from `start` up to `stop`."""
        if (plain := self._read_plain(branch, start, stop)) is not None:
            return plain
        return self._read_interpreted(branch, start, stop)

    def _read_interpreted(self, branch: Branch, start: int, stop: int) -> tuple[np.ndarray, Column]:
        array = self.read_array(branch, start, stop)
        if not branch.is_list:
            offsets = _get_unit_offsets(len(array))
        else:
            lists = (ak.fill_none(array, [], axis=0) if array.layout.is_option else array).layout
            lists = (
                lists.project() if lists.is_indexed else lists.to_RegularArray() if lists.is_numpy else lists
            )
            if not lists.is_list:
                raise UnavailableBranchError(
                    self.path, branch.name, "its values do not have its declared type"
                )
            lists = lists.to_ListOffsetArray64(True)
            offsets = np.asarray(lists.offsets.data)
            array = ak.Array(lists.content[: offsets[-1]])
        if branch.dtype is None:
            return offsets, convert_to_column(array)
        values = ak.to_numpy(array)
        if np.ma.is_masked(values) and branch.dtype.kind != "f":
            raise UnavailableBranchError(
                self.path, branch.name, f"it has missing values of type {branch.dtype}"
            )
        filled = np.ma.filled(values, np.nan if branch.dtype.kind == "f" else 0)
        return offsets, filled.astype(branch.dtype, copy=False)

    def _read_offsets(self, name: str, start: int, stop: int) -> np.ndarray:
        """Return the offsets of the list branch `name`, or of the lists that the branch `name` counts."""
        if (branch := self.branches[name]).is_list:
            offsets = self._read_interpreted(branch, start, stop)[0]
        else:
            offsets = compute_offsets(self.read_branch(branch, start, stop)[1])
        return np.asarray(make_read_only(offsets))

    def _read_plain(self, branch: Branch, start: int, stop: int) -> tuple[np.ndarray, Column] | None:
        if not isinstance(self._reader, TTreeReader) or not _has_numbers(branch):
            return None
        with convert_read_errors(self.path, f"branch {branch.name}"):
            if (baskets := self._reader.find_baskets(branch)) is None:
                return None
            offsets = _get_unit_offsets(stop - start)
            if branch.is_list:
                counter = self.branches.get(branch.counter)
                is_counted = counter is not None and _has_numbers(counter) and not counter.is_list
                name = branch.counter if is_counted else self._first_members[branch.counter, branch.path[0]]
                offsets = self.read_offsets(name, start, stop)
            values = baskets.read_values(start, stop, int(offsets[-1]))
        return None if values is None else (offsets, values)


def _has_numbers(branch: Branch) -> bool:
    return branch.dtype is not None and not branch.unreadable and not branch.needs_probe
