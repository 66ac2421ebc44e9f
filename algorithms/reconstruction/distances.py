"""Impact parameters, flight distances and closest approaches of whole collections."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from algorithms.reconstruction.blocks import LANES, LINE_SIZE, load_lines, read_lane
from algorithms.reconstruction.geometry import (
    compute_doca,
    compute_doca_chi2,
    compute_ip_chi2,
    compute_ip_squared,
    compute_offset,
    compute_separation_chi2,
)
from algorithms.reconstruction.states import STATE_SIZE, get_states, get_vertices, read_state, read_vertex
from framework.data.collection import Collection
from framework.data.columns import compute_counts
from framework.data.table import ReferenceColumn, Table
from framework.errors import ConfigurationError
from framework.jit.kernels import helper, kernel

# A column of the primary vertices: the vertex count of their event, to detect that a stream dropped some.
VERTEX_COUNT = "vertex_count"
_NOT_COMPUTED = -2


@helper
def find_nearest_vertices(
    lines: np.ndarray, count: int, vertices: np.ndarray, first: int, stop: int,
    nearest: np.ndarray, min_distances: np.ndarray,
) -> None:  # fmt: skip
    """Fill `nearest` with the row of the vertex with the smallest impact parameter to each lane, or −1.

    Only the first five rows of the block `lines` are read.
    """
    for lane in range(count):
        nearest[lane], min_distances[lane] = -1, math.inf
    for row in range(first, stop):
        x, y, z = vertices[0, row], vertices[1, row], vertices[2, row]
        for lane in range(count):
            line = read_lane(lines, lane)
            dx, dy = compute_offset(line, x, y, z)
            distance = compute_ip_squared(dx, dy, line.tx, line.ty)
            # A plain condition compiles to a masked store, which is several times slower on AMD.
            nearest[lane] = max(
                nearest[lane], nearest.dtype.type(row if distance < min_distances[lane] else -1)
            )
            min_distances[lane] = np.fmin(distance, min_distances[lane])


@helper
def _count_same_vertices(first: np.ndarray, stop: np.ndarray, start: int) -> int:
    """Return the length of the run of equal ranges at `start`, capped at `LANES`."""
    index, end = np.uint64(start + 1), np.uint64(min(start + LANES, len(first)))
    while index < end and first[index] == first[start] and stop[index] == stop[start]:
        index += np.uint64(1)
    return np.int64(index) - start  # type: ignore[return-value]


@kernel
def _find_associated_vertices(
    states: np.ndarray, rows: np.ndarray, vertices: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    associated_rows, lines, min_distances = (
        np.empty(len(rows), np.int64),
        np.empty(LINE_SIZE),
        np.empty(LANES),
    )
    start = 0
    while start < len(rows):
        count = _count_same_vertices(first, stop, start)
        load_lines(lines, states, rows[start : start + count], 5)
        find_nearest_vertices(
            lines, count, vertices, first[start], stop[start], associated_rows[start:], min_distances
        )
        start += count
    return associated_rows


@kernel
def _compute_min_ip(
    states: np.ndarray,
    rows: np.ndarray,
    vertices: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    as_chi2: bool,
) -> np.ndarray:
    """Return each line's minimum IP or IP χ² over the vertices `first` to `stop`; NaN for an empty range."""
    result, lines = np.full(len(rows), math.inf), np.empty(LINE_SIZE)
    start = 0
    while start < len(rows):
        count = _count_same_vertices(first, stop, start)
        load_lines(lines, states, rows[start : start + count], STATE_SIZE)
        minima = result[start:]
        for row in range(first[start], stop[start]):
            point = read_vertex(vertices, row)
            for lane in range(count):
                line = read_lane(lines, lane)
                dx, dy = compute_offset(line, point.x, point.y, point.z)
                value = (
                    compute_ip_chi2(line, point) if as_chi2 else compute_ip_squared(dx, dy, line.tx, line.ty)
                )
                minima[lane] = np.fmin(value, minima[lane])
        start += count
    for i in range(len(result)):
        minimum = result[i]
        result[i] = math.nan if minimum == math.inf else minimum if as_chi2 else math.sqrt(max(minimum, 0.0))
    return result


@kernel
def _compute_docas(
    first: np.ndarray, first_rows: np.ndarray, second: np.ndarray, second_rows: np.ndarray, as_chi2: bool
) -> np.ndarray:
    result = np.empty(len(first_rows))
    for i in range(len(result)):
        a, b = read_state(first, first_rows[i]), read_state(second, second_rows[i])
        result[i] = compute_doca_chi2(a, b) if as_chi2 else compute_doca(a, b)
    return result


@kernel
def _compute_separation_chi2s(decay_vertices: np.ndarray, pvs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    result = np.empty(len(rows))
    for i in range(len(rows)):
        result[i] = (
            compute_separation_chi2(read_vertex(decay_vertices, i), read_vertex(pvs, rows[i]))
            if rows[i] >= 0
            else math.nan
        )
    return result


class EventVertices:
    """The primary vertices of each object's event: the columns `first` to `stop` of `array`."""

    def __init__(self, pv_reference: ReferenceColumn, first: np.ndarray, stop: np.ndarray) -> None:
        self.table = pv_reference.table
        self.array = self.table.get_or_compute(
            "vertices", lambda: get_vertices(Collection.from_table(self.table))
        )
        self.first, self.stop = first, stop
        self._is_link_complete = pv_reference.is_complete

    @classmethod
    def from_particles(cls, particles: Collection, *, allow_pruned: bool = False) -> EventVertices:
        """Look up the vertices through the reference `pv` of `particles`.

        Unless `allow_pruned`, it is an error if the input stream has dropped a vertex of these events.
        """
        if not particles.is_reference("pv"):
            raise ConfigurationError(
                f"{particles.table.name} has no primary vertex. Use ChargedParticles on tracks."
            )
        link = particles.link("pv")
        vertices = cls(link, *link.table.find_event_rows(link.row_numbers))
        if not allow_pruned:
            get_associated_pv_rows(particles)
            if vertices._find_pruned().any():
                raise _create_pruned_error(link.table)
        return vertices

    def find_pruned_rows(self) -> np.ndarray:
        """Return, for each vertex, whether its event had more primary vertices than the table holds."""
        table = self.table

        def compare_counts() -> np.ndarray:
            if not table.is_source or VERTEX_COUNT not in table.field_names:
                return np.zeros(len(table), bool)
            counts = compute_counts(table.offsets)
            return np.asarray(table.columns[VERTEX_COUNT] != counts.repeat(counts))

        return table.get_or_compute("pruned", compare_counts)

    def _find_pruned(self) -> np.ndarray:
        """Return, for each object, whether its event has lost a primary vertex."""
        if not (is_pruned := self.find_pruned_rows()).any():
            return np.zeros(len(self.first), bool)
        return np.asarray((self.stop > self.first) & np.append(is_pruned, False)[self.first])

    @classmethod
    def from_collection(cls, objects: Collection, pvs: Collection) -> EventVertices:
        """Look up the vertices in `pvs`, which must hold all primary vertices of the events of `objects`."""
        link, has_vertices = pvs.objects, pvs.counts > 0
        first = np.zeros(len(pvs), np.int64)
        first[has_vertices] = link.row_numbers[pvs.offsets[:-1][has_vertices]]
        if not np.array_equal(
            np.subtract(*link.table.find_event_rows(first[has_vertices])[::-1]), pvs.counts[has_vertices]
        ):
            raise ConfigurationError(
                f"Give all of {link.table.name}, not a selection: PV association needs every vertex."
            )
        return cls(link, first.repeat(objects.counts), (first + pvs.counts).repeat(objects.counts))

    def get_padded_array(self) -> np.ndarray:
        """Return `array` with a column of NaN appended, so that the index −1 gives NaN."""
        pad = partial(np.pad, self.array, ((0, 0), (0, 1)), constant_values=np.nan)
        return self.table.get_or_compute("padded vertices", pad)

    def take(self, rows: np.ndarray) -> EventVertices:
        return EventVertices(ReferenceColumn(self.table, rows), self.first.take(rows), self.stop.take(rows))

    def find_associated(self, particles: Collection) -> ReferenceColumn:
        """A reference to the vertex with the smallest impact parameter; −1 where some were dropped."""
        rows = _find_associated_vertices(*get_states(particles), self.array, self.first, self.stop)
        is_pruned = self._find_pruned()
        rows[is_pruned] = -1
        return ReferenceColumn(
            self.table, rows, dtype=np.int16, is_complete=self._is_link_complete and not is_pruned.any()
        )

    def compute_min_ip(self, particles: Collection, *, as_chi2: bool) -> np.ndarray:
        return _compute_min_ip(*get_states(particles), self.array, self.first, self.stop, as_chi2)


def associate_tracks(tracks: Collection, pvs: Collection) -> ReferenceColumn:
    """Return `find_associated` for `tracks`. Each track's result is cached, for its other mass hypotheses."""
    table, rows = tracks.table, tracks.objects.rows
    cached = table.get_or_compute(pvs.table, lambda: np.full(len(table), _NOT_COMPUTED))
    new_tracks = tracks.where(cached[rows] == _NOT_COMPUTED)
    vertices = EventVertices.from_collection(new_tracks, pvs)
    link = vertices.find_associated(new_tracks)
    cached[new_tracks.objects.rows] = link.rows
    is_complete = link.is_complete and not vertices.find_pruned_rows()[pvs.objects.rows].any()
    return replace(link, rows=cached[rows], is_complete=is_complete)


def get_associated_pv_rows(particles: Collection) -> np.ndarray:
    """Return the row of each particle's associated primary vertex, or −1 in an event with none."""
    link = particles.link("pv")
    if not link.is_complete and (link.row_numbers < 0).any():
        raise _create_pruned_error(link.table)
    return link.row_numbers


def _create_pruned_error(table: Table) -> ConfigurationError:
    return ConfigurationError(
        f"this needs every primary vertex of the event, but the input's {table.name} holds only those that "
        "its stored particles point to. Persist `event.pvs` in the line that wrote the input, or use the BPV "
        "functors, such as BPVIPCHI2, on the stored particles."
    )


def compute_ip(particles: Collection, vertices: np.ndarray, rows: np.ndarray, *, as_chi2: bool) -> np.ndarray:
    """Return the IP or IP χ² of particle i to the vertex `rows[i]`; NaN where that is −1."""
    return _compute_min_ip(*get_states(particles), vertices, np.maximum(rows, 0), rows + 1, as_chi2)


def compute_associated_pv_ip(particles: Collection, *, as_chi2: bool) -> np.ndarray:
    vertices = EventVertices.from_particles(particles, allow_pruned=True).array
    return compute_ip(particles, vertices, get_associated_pv_rows(particles), as_chi2=as_chi2)


def compute_closest_approach(first: Collection, second: Collection, *, as_chi2: bool) -> np.ndarray:
    return _compute_docas(*get_states(first), *get_states(second), as_chi2)


def get_flight_vectors(particles: Collection) -> np.ndarray:
    """Return the vector from each composite's associated primary vertex to its decay vertex, or NaN."""

    def compute() -> np.ndarray:
        origins = EventVertices.from_particles(particles, allow_pruned=True).get_padded_array()[:3]
        return np.asarray(get_vertices(particles)[:3] - origins[:, get_associated_pv_rows(particles)])

    return particles.get_or_compute("flight", compute)


def compute_flight_directions(particles: Collection) -> np.ndarray:
    """Return the flight vectors, normalised to unit length."""
    vectors = get_flight_vectors(particles)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=0))


def compute_flight_chi2(particles: Collection) -> np.ndarray:
    return _compute_separation_chi2s(
        get_vertices(particles),
        EventVertices.from_particles(particles, allow_pruned=True).array,
        get_associated_pv_rows(particles),
    )
