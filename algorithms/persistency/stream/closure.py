"""The objects of a batch that a stream stores: the requested ones and all that they own, renumbered."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from algorithms.persistency.schemas.schema import INDEX_LABEL, RANGE_LABEL
from algorithms.persistency.stream.index_columns import IndexRenumbering
from algorithms.persistency.stream.row_owners import RowOwners
from algorithms.persistency.stream.slimming import Slimming
from framework.data.collection import Collection
from framework.data.columns import compute_indices_in_event, gather_rows
from framework.data.precision import CheckedInteger
from framework.data.records import Cardinality, Records, Reference
from framework.data.table import ReferenceColumn, Table
from framework.errors import ConfigurationError


class Closure:
    """Events are numbered from 0 among those that the stream stores."""

    def __init__(
        self, event_count: int, batch_indices: np.ndarray | None = None, all_owners: np.ndarray | None = None
    ) -> None:
        """`batch_indices` gives the index in the batch of each stored event.

        With `all_owners`, a row of bit masks for each event, it records who needs each object.
        """
        self._all_owners = all_owners
        self._owners: dict[Table, RowOwners] = {}
        self._batch_indices = np.arange(event_count) if batch_indices is None else batch_indices
        self._event_count = event_count
        self._event_indices: dict[Table, np.ndarray] = {}  # for each row of a table; −1 if it is not stored
        self._stored: dict[Table, tuple[np.ndarray, np.ndarray]] = {}
        self._numbering: dict[Table, np.ndarray] = {}
        self._requests: dict[Table, list[tuple[Collection, np.ndarray]]] = defaultdict(list)
        self._in_every_event: set[Table] = set()
        self._replacements: dict[Table, tuple[Table, np.ndarray]] = {}

    def add(
        self,
        collection: Collection,
        events: np.ndarray,
        *,
        in_every_event: bool = False,
        owners: np.ndarray | None = None,
    ) -> None:
        """Store these objects. `events` numbers the collection's events.

        `in_every_event` says that every batch has such a request, for all of its stored events.
        `owners` is the part of `all_owners` that makes the request; by default all of it.
        """
        self._requests[collection.table].append((collection, events))
        if in_every_event and collection.nesting is None:
            self._in_every_event.add(collection.table)
        pending = [(collection.objects, np.repeat(events.astype(np.int32), collection.counts))]
        while pending:
            link, event = pending.pop()
            table, rows = link.table, link.rows
            is_first = table not in self._event_indices
            if is_first:
                self._event_indices[table] = np.full(len(table), -1, np.int32)
            event_of = self._event_indices[table]
            if isinstance(rows, np.ndarray) and rows.min(initial=0) < 0:
                rows, event = rows[rows >= 0], event[rows >= 0]
            # Following only newly added rows terminates on cyclic references.
            is_new = is_first or bool((event_of[rows] < 0).any())
            if self._all_owners is not None and (owners is not None or table in self._owners):
                masks = (self._all_owners if owners is None else owners).take(event, axis=0)
                is_new |= self._get_row_owners(table).add_owners(rows, masks)
            if is_new:
                event_of[rows] = event
                links = [table.link(name) for name in table.links]
                for owned in (link.take(rows) for link in links if link.owns):
                    pending.append(
                        (owned, event if owned.nesting is None else event.repeat(owned.nesting.counts))
                    )

    def _get_row_owners(self, table: Table) -> RowOwners:
        """Start tracking `table` if need be. Until then, its stored rows have all owners."""
        assert self._all_owners is not None
        if table not in self._owners:
            owners = self._owners[table] = RowOwners(len(table), self._all_owners.shape[1])
            events = self._event_indices[table]
            rows = np.flatnonzero(events >= 0)
            owners.add_owners(rows, self._all_owners.take(events[rows], axis=0))
        return self._owners[table]

    def has_partial_owners(self, table: Table) -> bool:
        """Return whether some stored objects of `table` may be needed by only a part of `all_owners`."""
        return table in self._owners

    def redirect_references(self, stored_names: Container[str]) -> None:
        """Make references to a table that is not among `stored_names` lead to its stored, corrected copy."""
        for table in self._event_indices:
            pending = [(origin.resolve_merged_table(), np.arange(len(table))) for origin in table.origins]
            while pending:
                link, copy_rows = pending.pop()
                is_copy = link.row_numbers >= 0
                original, rows, copy_rows = link.table, link.row_numbers[is_copy], copy_rows[is_copy]
                if original.name not in stored_names and original not in self._replacements:
                    is_stored = self._event_indices[table][copy_rows] >= 0
                    row_map = np.full(len(original) + 1, -1)
                    row_map[rows[is_stored]] = copy_rows[is_stored]
                    self._replacements[original] = table, row_map
                predecessors = original.origins if original.parent is None else [original.parent]
                pending += [
                    (predecessor.resolve_merged_table().take(rows), copy_rows) for predecessor in predecessors
                ]

    def contains_objects(self, objects: Collection) -> np.ndarray:
        """Return the mask of the `objects` that are stored."""
        event_of = self._event_indices.get(objects.table)
        return np.zeros(objects.size, bool) if event_of is None else event_of[objects.objects.rows] >= 0

    def get_owners(self, table: Table, rows: np.ndarray | slice | None = None) -> np.ndarray:
        """Return the bit masks of those who need the `rows` of `table`, by default its stored ones."""
        rows = self._get_rows_and_offsets(table)[0] if rows is None else rows
        return self._get_row_owners(table).get_masks(rows)

    def get_offsets(self, table: Table) -> np.ndarray:
        return self._get_rows_and_offsets(table)[1]

    def renumber_references(self, link: ReferenceColumn) -> np.ndarray:
        """Return references as indices within the stored event; −1 where the target is not stored."""
        table = link.table
        if table not in self._event_indices:
            return np.full(len(link.row_numbers), -1)
        if table not in self._numbering:
            rows, offsets = self._get_rows_and_offsets(table)
            numbering = self._numbering[table] = np.full(len(table) + 1, -1, np.int32)
            numbering[rows] = compute_indices_in_event(offsets)
        return self._numbering[table][link.rows]

    @property
    def tables(self) -> list[Table]:
        return list(self._event_indices)

    def build_collections(
        self, slimming: Slimming, excluded_names: Container[str | None] = ()
    ) -> dict[str, Records]:
        stored: dict[str, Records] = {}
        for table in (candidate for candidate in self._event_indices if candidate.name not in excluded_names):
            if table.name is None or table.name in stored:
                raise ConfigurationError(
                    f"Two different collections would be stored as '{table.name}'. "
                    "Give the algorithm another name."
                )
            stored[table.name] = self._build_records(table, slimming)
        return stored

    def _get_rows_and_offsets(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        if table not in self._stored:
            event_of = self._event_indices[table]
            rows = np.flatnonzero(event_of >= 0)
            event = event_of if len(rows) == len(table) else event_of.take(rows)
            if (event[1:] < event[:-1]).any():  # the algorithm was called more than once
                order = np.argsort(event, kind="stable")
                rows, event = rows[order], event[order]
            if not all(collection.is_in_table_order() for collection, _ in self._requests[table]):
                rows = rows[np.lexsort([self._rank_by_request(table)[rows], event])]
            self._stored[table] = (
                rows,
                np.searchsorted(event, np.arange(self._event_count + 1, dtype=np.int32)),
            )
        return self._stored[table]

    def _rank_by_request(self, table: Table) -> np.ndarray:
        """Return a sort key per row: in an event with a single request for `table`, that request's order."""
        requests = self._requests[table]
        request_counts = np.bincount(
            np.concatenate([events for _, events in requests]), minlength=self._event_count
        )
        ranks = np.full(len(table), np.iinfo(np.int64).max)
        for collection, events in requests:
            indices = np.flatnonzero((request_counts[events] == 1).repeat(collection.counts))
            np.minimum.at(ranks, collection.objects.row_numbers[indices], indices)
        return ranks

    def _redirect(self, link: ReferenceColumn) -> ReferenceColumn:
        if link.table not in self._replacements:
            return link
        target, row_map = self._replacements[link.table]
        return replace(link, table=target, rows=row_map[link.row_numbers])

    @cached_property
    def _index_renumbering(self) -> IndexRenumbering:
        def get_stored_indices(table: Table) -> np.ndarray:
            return self.renumber_references(self._redirect(ReferenceColumn(table, slice(0, len(table)))))

        tables = [table for table in (*self._event_indices, *self._replacements) if table.is_source]
        return IndexRenumbering({table: cache(partial(get_stored_indices, table)) for table in tables})

    def _build_records(self, table: Table, slimming: Slimming) -> Records:
        rows, offsets = self._get_rows_and_offsets(table)
        is_complete = len(rows) == len(table) and not (rows[1:] < rows[:-1]).any()
        selected_rows = slice(0, len(table)) if is_complete else rows
        columns, references = {}, {}
        for name in slimming.list_columns(table):
            if name in table.links:
                link = table.link(name).take(selected_rows)
                target = self._redirect(link)
                columns[name] = link.to_column(CheckedInteger(link.dtype)(self.renumber_references(target)))
                references[name] = Reference(target.table.name or "", link.owns)
            else:
                columns[name] = gather_rows(table.columns[name], selected_rows)
        if any(label.startswith((INDEX_LABEL, RANGE_LABEL)) for label in table.schema.labels):
            events = self._batch_indices.repeat(np.diff(offsets))
            self._index_renumbering.renumber_columns(table.schema.labels, columns, events)
        if not columns and table.columns:
            raise ConfigurationError(f"'drop' leaves no column of {table.name}, which a line asks for.")
        aliases = {alias: name for alias, name in table.schema.aliases.items() if name in columns}
        is_partial = table.schema.shape is Cardinality.RECORD and table not in self._in_every_event
        shape = Cardinality.OPTIONAL_RECORD if is_partial else table.schema.shape
        return Records(offsets, columns, references, replace(table.schema, shape=shape, aliases=aliases))
