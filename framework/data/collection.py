"""A collection: a list of objects per event, as offsets and flat columns."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from framework.data import columns as flat
from framework.data.columns import Column, Offsets, Rows
from framework.data.records import Cardinality, CollectionSchema
from framework.data.table import ReferenceColumn, Table
from framework.errors import ConfigurationError, format_suggestion

if TYPE_CHECKING:
    from framework.data.nesting import Nesting


class Collection:
    """Some rows of a table, grouped into events. Columns are read or derived on first use.

    `collection["px"]` is a flat, read-only array; event `i` is the range `offsets[i]:offsets[i + 1]`.
    """

    def __init__(self, offsets: np.ndarray, objects: ReferenceColumn, nesting: Nesting | None = None) -> None:
        self.nesting = nesting  # how awkward arrays arrange the objects, if not in the table's own shape
        self.offsets: Offsets = flat.make_read_only(offsets)
        self._objects = objects
        self._columns: dict[Any, Column] = {}

    @classmethod
    def new(
        cls,
        offsets: np.ndarray,
        columns: Mapping[str, Column | Callable[[], Column]],
        links: Mapping[str, ReferenceColumn | Callable[[], ReferenceColumn]] | None = None,
        schema: CollectionSchema | None = None,
    ) -> Collection:
        """Create objects from flat `columns`.

        Each of `links` comes from a collection's `create_references`.
        """
        offsets = np.asarray(offsets, np.int64)
        return cls.from_table(Table(offsets, columns, links or {}, schema or CollectionSchema()))

    @classmethod
    def from_table(cls, table: Table) -> Collection:
        """Return all objects of `table`."""
        return cls(table.offsets, ReferenceColumn(table, slice(0, len(table))))

    def __len__(self) -> int:
        """The number of events."""
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        """The number of objects."""
        return int(self.offsets[-1])

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of objects in each event."""
        return np.asarray(flat.make_read_only(flat.compute_counts(self.offsets)))

    @cached_property
    def event_of_row(self) -> np.ndarray:
        """The event index of each object."""
        return np.asarray(flat.make_read_only(flat.compute_event_indices(self.offsets)))

    @property
    def objects(self) -> ReferenceColumn:
        """The table and the rows that identify the objects."""
        if self._objects.table.appended_to is not None:
            self._objects = self._objects.resolve_merged_table()
        return self._objects

    @property
    def table(self) -> Table:
        table = self._objects.table
        return table if table.appended_to is None else table.appended_to[0]

    @cached_property
    def parent(self) -> Collection | None:
        """The objects that these extend, such as a particle's track."""
        extends = self.table.schema.extends
        return None if extends is None else self.follow(extends)

    @property
    def labels(self) -> dict[str, str]:
        return ({} if self.parent is None else self.parent.labels) | dict(self.table.schema.labels)

    @property
    def names(self) -> list[str]:
        """The names of all columns and references, including those inherited from `parent`."""
        table = self.table
        inherited = [] if self.parent is None else self.parent.names
        return list(dict.fromkeys([*inherited, *table.columns, *table.links, *table.schema.aliases]))

    @cached_property
    def fields(self) -> list[str]:
        """The `names` that the awkward array shows, in its order."""
        table = self.table
        if table.schema.fields is not None:
            return [name for name in table.schema.fields if name in self]
        inherited = [] if self.parent is None else self.parent.fields
        return list(dict.fromkeys([*inherited, *table.columns, *table.links, *table.schema.aliases]))

    @property
    def aliases(self) -> dict[str, str]:
        return ({} if self.parent is None else self.parent.aliases) | dict(self.table.schema.aliases)

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The awkward parameters of the records."""
        return self.table.schema.parameters or ({} if self.parent is None else self.parent.parameters)

    def __contains__(self, name: str) -> bool:
        return self._find_holder(name) is not None

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = flat.make_read_only(self._read_column(name))
        return self._columns[name]

    @property
    def root(self) -> Collection:
        """The objects at the end of the chain of `parent`s, such as a particle's track."""
        return self if self.parent is None else self.parent.root

    @property
    def predecessor(self) -> Collection | None:
        """The objects that these extend, or are modified copies of."""
        origins = self.table.origins
        if self.parent is None and len(origins) == 1 and origins[0].row_numbers.min(initial=0) >= 0:
            return Collection(self.offsets, origins[0].resolve_merged_table().take(self.objects.rows))
        return self.parent

    @cached_property
    def identity(self) -> Collection:
        """The same objects before any algorithm extended or corrected them. Compare objects by its rows."""
        return self if (predecessor := self.predecessor) is None else predecessor.identity

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `compute` on first use."""
        if key not in self._columns:
            self._columns[key] = compute()
        return cast("T", self._columns[key])

    def is_in_table_order(self) -> bool:
        """Return whether, within each event, the rows ascend strictly."""
        rows = self.objects.rows
        if isinstance(rows, slice):
            return True
        descents = np.flatnonzero(rows[1:] <= rows[:-1]) + 1
        return bool((self.offsets[np.searchsorted(self.offsets, descents)] == descents).all())

    def get_declared_type(self, name: str) -> np.dtype | None:
        """Return the dtype of the column `name` if it is known without reading it, or else None."""
        owner = self._find_holder(name)
        return None if owner is None else owner.table.types.get(owner.table.schema.aliases.get(name, name))

    def is_reference(self, name: str) -> bool:
        """Return whether `name` is a reference to other objects."""
        owner = self._find_holder(name)
        return owner is not None and name in owner.table.links

    def is_embedded(self, name: str) -> bool:
        owner = self._find_holder(name)
        return owner is not None and name in owner.table.schema.embedded

    def link(self, name: str) -> ReferenceColumn:
        """Return the reference column `name`. Its `row_numbers` are rows of the target table, or −1."""
        owner = self._find_holder(name)
        if owner is None or name not in owner.table.links:
            raise self._create_missing_error("reference", name, filter(self.is_reference, self.names))
        return owner.table.link(name).take(owner.objects.rows)

    def follow(self, name: str) -> Collection:
        """Return the target of each object's reference `name`, which must not be −1."""
        return Collection(self.offsets, self.link(name))

    def create_references(self, rows: Rows | None = None, *, owns: bool = True) -> ReferenceColumn:
        """Return a reference column to `rows` of this collection: all by default, and −1 for none."""
        objects = self.objects
        if rows is None:
            return ReferenceColumn(objects.table, objects.rows, owns)
        if isinstance(rows, np.ndarray) and rows.min(initial=0) < 0:
            return ReferenceColumn(objects.table, np.append(objects.row_numbers, -1)[rows], owns)
        return ReferenceColumn(objects.table, objects.take(rows).rows, owns)

    def take(self, rows: Rows, offsets: np.ndarray) -> Collection:
        """Return a view of `rows`, grouped into events by `offsets`."""
        return Collection(offsets, self.objects.take(rows))

    def where(self, mask: np.ndarray) -> Collection:
        """Return a view of the objects for which `mask` is true."""
        rows = np.flatnonzero(mask)
        return self.take(rows, rows.searchsorted(self.offsets))

    def select_events(self, event_indices: np.ndarray) -> Collection:
        """Return a view of the events with these indices."""
        offsets, rows = flat.select_event_rows(self.offsets, event_indices)
        nesting = None if self.nesting is None else self.nesting.take(event_indices)[0]
        return Collection(offsets, self.objects.take(rows), nesting)

    def extend_with(self, columns: Mapping[str, Column], *, via: str = "parent") -> Collection:
        """Return the same objects with additional `columns`, and a reference `via` to the originals."""
        schema = CollectionSchema(
            self.table.schema.shape if self.nesting is None else Cardinality.RECORDS, extends=via
        )
        return Collection.new(self.offsets, columns, {via: self.create_references()}, schema)

    def _find_holder(self, name: str) -> Collection | None:
        holder: Collection | None = self
        while holder is not None and name not in holder.table.field_names:
            holder = holder.parent
        return holder

    def _read_column(self, name: str) -> Column:
        owner = self._find_holder(name)
        if owner is None:
            raise self._create_missing_error("column", name, self.names)
        if owner is not self:
            return owner[name]
        table = self.table
        if name in table.links:
            link = self.link(name)
            return link.to_column(link.compute_indices().astype(link.dtype))
        return flat.gather_rows(table.columns[table.schema.aliases.get(name, name)], self.objects.rows)

    def _create_missing_error(
        self, category: str, name: str, valid_names: Iterable[str]
    ) -> ConfigurationError:
        owner = self.table.name or "The collection"
        return ConfigurationError(
            f"{owner} has no {category} '{name}'. {format_suggestion(name, valid_names)}"
        )
