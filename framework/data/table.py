"""The storage behind collections. An object is identified by its table and its row."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from framework.data.columns import (
    Column,
    LazyMapping,
    Rows,
    compute_counts,
    compute_indices_in_event,
    concatenate_columns,
    gather_rows,
)
from framework.data.records import CollectionSchema

if TYPE_CHECKING:
    from framework.data.nesting import Nesting

_serials = itertools.count()


@dataclass(frozen=True)
class ReferenceColumn:
    """A reference column in memory: for each object, a row of `table`, or −1."""

    table: Table
    rows: Rows
    owns: bool = True
    dtype: Any = np.int32  # in files
    nesting: Nesting | None = None  # for a list or an option of references; `rows` holds its leaves
    is_complete: bool = True  # if False, −1 may also mean that the target could not be determined
    # For an input column with values other than −1 that lead nowhere: its values, which those rows keep.
    original_values: np.ndarray | None = None

    @property
    def row_numbers(self) -> np.ndarray:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows

    def take(self, selected_rows: Rows) -> ReferenceColumn:
        """Return the references of `selected_rows`."""
        rows = self.rows
        if self.nesting is not None or self.original_values is not None:
            nesting, leaves = (
                (None, selected_rows) if self.nesting is None else self.nesting.take(selected_rows)
            )
            values = None if self.original_values is None else self.original_values[leaves]
            return replace(self, rows=self.row_numbers[leaves], nesting=nesting, original_values=values)
        if isinstance(rows, np.ndarray):
            rows = gather_rows(rows, selected_rows)
        elif isinstance(selected_rows, slice):
            rows = slice(rows.start + selected_rows.start, rows.start + selected_rows.stop)
        else:
            rows = selected_rows + rows.start if rows.start else selected_rows
        # This runs thousands of times a batch, and `replace` takes four times as long.
        return ReferenceColumn(self.table, rows, self.owns, self.dtype, None, self.is_complete)

    def resolve_merged_table(self) -> ReferenceColumn:
        """Return this column with `rows` shifted into the table to which `self.table` was appended."""
        if self.table.appended_to is None:
            return self
        table, shift = self.table.appended_to
        rows = self.row_numbers
        return replace(self, table=table, rows=np.where(rows < 0, -1, rows + shift))

    def compute_indices(self) -> np.ndarray:
        """Return the references as indices within their event."""
        return self.translate_rows(self.table.index_in_event)

    def to_column(self, indices: np.ndarray) -> Column:
        """Return `indices`, one per element of `rows`, in the structure of this reference."""
        if self.original_values is not None:
            indices = np.where(self.row_numbers < 0, self.original_values, indices).astype(indices.dtype)
        return indices if self.nesting is None else self.nesting.wrap_values(indices)

    @staticmethod
    def concatenate(links: Sequence[ReferenceColumn]) -> ReferenceColumn:
        """Concatenate references to one table."""
        nestings = [link.nesting for link in links if link.nesting is not None]
        return replace(
            links[0],
            rows=concatenate_columns([link.row_numbers for link in links]),
            nesting=nestings[0].concatenate(nestings) if nestings else None,
            original_values=None if len(links) > 1 else links[0].original_values,
            is_complete=all(link.is_complete for link in links),
        )

    def translate_rows(self, numbering: np.ndarray) -> np.ndarray:
        """Return `numbering[row]` for each row, and −1 for −1."""
        return np.append(numbering, -1).take(self.row_numbers)


class Table:
    """All the objects that one algorithm or source has made for a batch of events."""

    def __init__(
        self,
        offsets: np.ndarray,
        columns: Mapping[str, Column | Callable[[], Column]],
        links: Mapping[str, ReferenceColumn | Callable[[], ReferenceColumn]],
        schema: CollectionSchema,
        types: Mapping[str, np.dtype | None] | None = None,
        *,
        origins: Sequence[ReferenceColumn] = (),
        behavior: Any = None,
    ) -> None:
        # The objects that these are modified copies of: one link per table, with −1 for others' rows.
        self.origins = list(origins)
        self.behavior = behavior  # of the awkward array that the table was made from
        self.is_source = False
        self.producer: str | None = None  # the label of the handle that made it
        self.serial = next(_serials) % 2**26
        self.types = types or {}  # of columns that are not read yet
        self.offsets = offsets
        self.columns: LazyMapping[Column] = LazyMapping(columns)
        self.links: LazyMapping[ReferenceColumn] = LazyMapping(links)
        self.schema = schema
        self.field_names = {*columns, *links, *schema.aliases}
        self.name: str | None = None  # its name in files, assigned by the scheduler
        self.appended_to: tuple[Table, int] | None = None
        self._derived: dict[Any, Any] = {}

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def link(self, name: str) -> ReferenceColumn:
        return self.links[name].resolve_merged_table()

    @property
    def parent(self) -> ReferenceColumn | None:
        """The objects that these extend with columns of their own."""
        return None if self.schema.extends is None else self.link(self.schema.extends)

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `compute` on first use."""
        if key not in self._derived:
            self._derived[key] = compute()
        return cast("T", self._derived[key])

    def get_derived(self, key: Any) -> Any:
        """Return the value that `get_or_compute` has cached under `key`, or None."""
        return self._derived.get(key)

    def assign_name(self, name: str, producer: str) -> None:
        """Name this table, and the unnamed tables that it embeds."""
        self.name, self.producer = name, producer
        for field in self.schema.embedded:
            if (target := self.link(field).table).name is None:
                target.assign_name(f"{name}_{field.lstrip('_')}", producer)

    @property
    def index_in_event(self) -> np.ndarray:
        return self.get_or_compute("index", lambda: compute_indices_in_event(self.offsets))

    def find_event_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop row of the event of each of `rows`. The range is empty for −1."""

        def list_ranges() -> np.ndarray:
            ranges = np.array([self.offsets[:-1], self.offsets[1:]])
            return np.pad(ranges.repeat(compute_counts(self.offsets), axis=1), ((0, 0), (0, 1)))

        start, stop = self.get_or_compute("event rows", list_ranges).take(rows, axis=1)
        return start, stop

    def append_table(self, other: Table) -> None:
        """Append the result of a further call of the same algorithm. Existing rows keep their numbers."""
        columns, links = self.columns, self.links
        for name in self.schema.embedded:
            first, second = self.link(name).table, other.link(name).table
            if first is not second and first.producer == self.producer:
                first.append_table(second)

        def concatenate_link(name: str) -> ReferenceColumn:
            return ReferenceColumn.concatenate([links[name].resolve_merged_table(), other.link(name)])

        origin_rows: dict[Table, np.ndarray] = {}
        for table, start in ((self, 0), (other, len(self))):
            for origin in (link.resolve_merged_table() for link in table.origins):
                rows = origin_rows.setdefault(origin.table, np.full(len(self) + len(other), -1))
                rows[start : start + len(table)] = origin.row_numbers
        self.origins = [ReferenceColumn(table, rows) for table, rows in origin_rows.items()]
        other.appended_to = self, len(self)
        self.columns = LazyMapping.from_names(
            columns, lambda name: concatenate_columns([columns[name], other.columns[name]])
        )
        self.links = LazyMapping.from_names(links, concatenate_link)
        self.offsets = np.concatenate([self.offsets, other.offsets[1:] + len(self)])
        self._derived = {}
