"""Which of a stream's lines need each stored object, and so each of its bytes.

In each event, every selecting line that fired has one bit. An object's owners are a mask of those bits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from algorithms.persistency.stream.closure import Closure
from algorithms.persistency.stream.metadata import Metadata
from framework.data.columns import compute_indices_in_event, compute_offsets
from framework.data.records import Records


class FiredLines:
    """The pairs of a stored event and a selecting line that fired in it, sorted by event."""

    def __init__(self, fired: np.ndarray, selecting: Sequence[int], *, always_track: bool = False) -> None:
        """`fired` has a row per line, and a column per event.

        Masks are built only if lines overlap, or on request.
        """
        self.line_count, self.event_count = fired.shape
        self._fired = fired
        self.pair_events, indices = np.nonzero(fired[list(selecting)].T)
        self.pair_lines = np.array(selecting, np.intp)[indices]
        counts = np.bincount(self.pair_events, minlength=self.event_count)
        self.has_overlap = counts.max(initial=0) > 1
        self._offsets = compute_offsets(counts)
        if self.has_overlap or always_track:
            slots = compute_indices_in_event(self._offsets)
            self._words, self._bits = slots >> 6, np.uint64(1) << (slots & 63).astype(np.uint64)
            order = np.argsort(indices, kind="stable")
            edges = np.searchsorted(indices[order], np.arange(1, len(selecting)))
            self._pairs_by_line = dict(zip(selecting, np.split(order, edges), strict=True))
            self.all_owners = np.zeros((self.event_count, self._words.max(initial=0) + 1), np.uint64)
            np.add.at(self.all_owners, (self.pair_events, self._words), self._bits)

    def find_owners(self, lines: Sequence[int]) -> np.ndarray:
        """Return the mask of `lines` in each event. What a trigger asks for, every selecting line needs."""
        owners = np.zeros(self.all_owners.shape, np.uint64)
        for line in lines:
            if (pairs := self._pairs_by_line.get(line)) is None:
                owners[self._fired[line]] = self.all_owners[self._fired[line]]
            else:
                owners[self.pair_events[pairs], self._words[pairs]] |= self._bits[pairs]
        return owners

    def expand_owners(self, events: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each set bit of `owners`, its row and the index of its pair."""
        octets = np.ascontiguousarray(owners, "<u8").view(np.uint8)
        rows, positions = np.nonzero(octets)
        entries, bits = np.nonzero(np.unpackbits(octets[rows, positions][:, None], axis=1, bitorder="little"))
        return rows[entries], self._offsets[events[rows[entries]]] + 8 * positions[entries] + bits

    def find_pairs(self, events: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Return the index of each (event, line), or −1 if it is not a pair."""
        keys, queries = self.pair_events * self.line_count + self.pair_lines, events * self.line_count + lines
        pairs = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
        return np.where((lines >= 0) & (keys[pairs] == queries), pairs, -1)


@dataclass(frozen=True)
class Shares:
    """Amounts within events, such as bytes. Each counts if any one of its member lines fires."""

    pair_events: np.ndarray
    pair_lines: np.ndarray
    events: np.ndarray  # by share
    values: np.ndarray
    member_shares: np.ndarray  # by membership of a pair in a share
    member_pairs: np.ndarray


class LineUsage:
    """Records the objects that only some of an event's lines need. All of them need the rest of it."""

    def __init__(self) -> None:
        self._event_count = self._pair_count = 0
        self._pairs = [(np.zeros(0, np.intp), np.zeros(0, np.intp))]
        self._entries: list[tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []

    def add_batch(
        self,
        lines: FiredLines,
        closure: Closure,
        lines_by_value: Mapping[str, Sequence[int]],
        bookkeeping: Mapping[str, Records],
        upstream_line_count: int,
    ) -> None:
        if lines.has_overlap:
            for table in filter(closure.has_partial_owners, closure.tables):
                events = np.arange(lines.event_count).repeat(np.diff(closure.get_offsets(table)))
                self._add_objects(table.name or "", lines, events, closure.get_owners(table))
            for name, requesters in lines_by_value.items():
                owners = lines.find_owners(requesters)
                events = np.flatnonzero(owners.any(axis=1))
                self._add_objects(name, lines, events, owners[events])
            for name, records in bookkeeping.items():
                events = np.arange(lines.event_count).repeat(np.diff(records.offsets))
                pairs = lines.find_pairs(events, np.asarray(records["line"], np.intp) - upstream_line_count)
                counts = np.bincount(pairs[pairs >= 0], minlength=len(lines.pair_events))
                indices = np.arange(len(counts))
                self._add_entry(name, lines.pair_events, counts, indices, indices)
        self._pairs.append((lines.pair_events + self._event_count, lines.pair_lines))
        self._event_count += lines.event_count
        self._pair_count += len(lines.pair_events)

    def compute_shares(self, metadata: Metadata, event_bytes: np.ndarray) -> Shares:
        """Give each object the mean size on disk of its collection's objects in its cluster."""
        pair_events, pair_lines = map(np.concatenate, zip(*self._pairs, strict=True))
        cluster_ends = np.cumsum([cluster.events for cluster in metadata.clusters])
        field_bytes = [cluster.compute_field_bytes() for cluster in metadata.clusters]
        remainder, share_count = event_bytes.copy(), len(event_bytes)
        parts = [(np.arange(share_count), remainder, pair_events, np.arange(len(pair_events)))]
        for name, events, counts, member_shares, member_pairs in self._entries:
            cluster = int(np.searchsorted(cluster_ends, events[0], side="right"))  # a batch lies in one
            sizes = counts * (field_bytes[cluster][name] / metadata.clusters[cluster].objects[name])
            np.subtract.at(remainder, events, sizes)
            parts.append((events, sizes, member_shares + share_count, member_pairs))
            share_count += len(events)
        return Shares(pair_events, pair_lines, *map(np.concatenate, zip(*parts, strict=True)))

    def _add_objects(self, name: str, lines: FiredLines, events: np.ndarray, owners: np.ndarray) -> None:
        is_partial = (owners != lines.all_owners.take(events, axis=0)).any(axis=1)
        events, owners = events[is_partial], owners[is_partial]
        if len(events):
            is_first = np.append(True, (events[1:] != events[:-1]) | (owners[1:] != owners[:-1]).any(axis=1))
            starts = np.flatnonzero(is_first)
            members = lines.expand_owners(events[starts], owners[starts])
            self._add_entry(name, events[starts], np.diff(starts, append=len(events)), *members)

    def _add_entry(
        self, name: str, events: np.ndarray, counts: np.ndarray, shares: np.ndarray, pairs: np.ndarray
    ) -> None:
        if counts.any():
            self._entries.append((name, events + self._event_count, counts, shares, pairs + self._pair_count))
