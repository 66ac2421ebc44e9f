"""Flat columns, and the offsets that group their rows into events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

# A numpy array, or an awkward array for the strings and nested lists of external files.
type Column = Any
type Offsets = np.ndarray[tuple[int], np.dtype[np.int64]]
type Rows = np.ndarray | slice


class LazyMapping[T](Mapping[str, T]):
    """A mapping whose values may be given as functions, each called on first use."""

    def __init__(self, values: Mapping[str, T | Callable[[], T]] | None = None) -> None:
        self._values: dict[str, Any] = (
            {name: partial(values.__getitem__, name) for name in values}
            if isinstance(values, LazyMapping)
            else dict(values or {})
        )

    def __getitem__(self, name: str) -> T:
        value = self._values[name]
        if callable(value):
            value = self._values[name] = value()
        return cast("T", value)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @classmethod
    def from_names(cls, names: Any, compute: Callable[[str], T]) -> LazyMapping[T]:
        return cls({name: partial(compute, name) for name in names})


def compute_offsets(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def compute_counts(offsets: np.ndarray) -> np.ndarray:
    return np.asarray(offsets[1:] - offsets[:-1])


def compute_event_indices(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), compute_counts(offsets))


def compute_indices_in_event(offsets: np.ndarray) -> np.ndarray:
    return np.asarray(np.arange(offsets[-1]) - np.repeat(offsets[:-1], compute_counts(offsets)))


def select_event_rows(offsets: np.ndarray, event_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the rows of the events `event_indices`, in that order."""
    starts = offsets[event_indices]
    counts = offsets[event_indices + 1] - starts
    selected_offsets = compute_offsets(counts)
    rows = np.repeat(starts - selected_offsets[:-1], counts)
    rows += np.arange(len(rows))
    return selected_offsets, rows


def count_earlier_duplicates(*columns: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of earlier rows that are equal in all `columns`."""
    if (columns[0][1:] > columns[0][:-1]).all():
        return np.zeros(len(columns[0]), np.int64)
    order = np.lexsort(columns)
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    counts = np.empty(len(order), np.int64)
    counts[order] = compute_indices_in_event(np.append(np.flatnonzero(is_first), len(order)))
    return counts


def gather_rows(column: Column, rows: Rows) -> Column:
    if isinstance(rows, np.ndarray) and isinstance(column, np.ndarray):
        # `take` would first copy all of a column that is not contiguous, such as a broadcast constant.
        return column.take(rows, axis=0) if column.flags.c_contiguous else column[rows]
    return column[rows]


def concatenate_columns(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    import awkward as ak

    return ak.concatenate(columns, mergebool=False)


def make_read_only(column: Column) -> Column:
    """Return a read-only view of `column`, which algorithms share."""
    if isinstance(column, np.ndarray):
        if column.flags.writeable:
            column = column.view()
            column.setflags(write=False)
    elif hasattr(column, "layout"):
        import awkward as ak

        form, length, buffers = ak.to_buffers(column)
        buffers = {key: make_read_only(np.asarray(buffer)) for key, buffer in buffers.items()}
        column = ak.from_buffers(form, length, buffers, behavior=column.behavior)
    return column


class LazyArrayField:
    """A dataclass field that may be given as a function, which is called on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> np.ndarray:
        if instance is None:
            raise AttributeError(self._name)  # the field has no default
        attributes = vars(instance)
        if callable(attributes[self._name]):
            attributes[self._name] = attributes[self._name]()
        return cast("np.ndarray", attributes[self._name])

    def __set__(self, instance: object, value: np.ndarray | Callable[[], np.ndarray]) -> None:
        vars(instance)[self._name] = value
