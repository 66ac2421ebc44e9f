"""The other particles of a candidate's event, as candidate–particle pairs in the order of the candidates."""

import math
from collections.abc import Mapping

import numpy as np

from algorithms.reconstruction.composites import get_leaves
from algorithms.reconstruction.geometry import compute_ip_chi2
from algorithms.reconstruction.states import get_states, get_vertices, read_state, read_vertex
from algorithms.reconstruction.track_types import TrackType
from framework.data.collection import Collection
from framework.data.columns import compute_counts, select_event_rows
from framework.data.derivations import declare_shared_table
from framework.jit.kernels import helper, kernel


def long_and_upstream(tracks: Collection) -> Collection:
    """Return the Long and Upstream tracks: those with both a VELO segment and a momentum."""
    return tracks.get_or_compute(
        "long and upstream", lambda: tracks.where(tracks["type"] != TrackType.DOWNSTREAM.value)
    )


def find_constituent_rows(candidates: Collection, particles: Collection) -> np.ndarray:
    """Return the rows in `particles.root.table` of the candidates' tracks or clusters, one row per leaf.

    Objects are compared by `Collection.identity`, so a corrected copy matches its original.
    """
    table = particles.root.table
    identity = Collection.from_table(table).identity
    leaves = [leaf.identity for leaf in get_leaves(candidates)]
    constituent_rows = [leaf.objects.row_numbers for leaf in leaves if leaf.table is identity.table]
    if identity.table is not table:  # `particles` are corrected copies
        copy_rows = np.full(len(identity.table), -1)
        copy_rows[identity.objects.rows] = np.arange(len(table))
        constituent_rows = [copy_rows[rows] for rows in constituent_rows]
    return np.array(constituent_rows, np.int64).reshape(len(constituent_rows), candidates.size)


def compute_constituent_mask(
    candidates: Collection, candidate_indices: np.ndarray, particles: Collection, particle_indices: np.ndarray
) -> np.ndarray:
    """Return, for each pair of indices, whether the track or cluster is a constituent of the candidate."""
    constituent_rows = find_constituent_rows(candidates, particles)[:, candidate_indices]
    return np.asarray((constituent_rows == particles.root.objects.row_numbers[particle_indices]).any(axis=0))


RELATIONS = "Relations"  # the name under which a stream stores its relation tables together


@helper
def is_non_constituent(constituent_rows: np.ndarray, candidate: int, row: int) -> bool:
    """The negation of `compute_constituent_mask` for one pair, for use in kernels."""
    differs = True
    for leaf in range(len(constituent_rows)):
        differs &= constituent_rows[leaf, candidate] != row
    return differs


@helper
def count_pairs(offsets: np.ndarray, events: np.ndarray) -> int:
    """Return the number of pairs of a candidate, in `events`, and an object of the same event."""
    pair_count = 0
    for event in events:
        pair_count += offsets[event + 1] - offsets[event]
    return pair_count


@helper
def allocate_pairs(offsets: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Allocate arrays for every possible pair: candidate index, particle index and one value."""
    max_count = count_pairs(offsets, events)
    return np.empty(max_count, np.int64), np.empty(max_count, np.int64), np.empty(max_count)


@kernel
def _find_nearby_tracks(
    offsets: np.ndarray, event: np.ndarray, states: np.ndarray, rows: np.ndarray,
    vertices: np.ndarray, constituent_rows: np.ndarray, max_ip_chi2: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    candidates, tracks, chi2 = allocate_pairs(offsets, event)
    pair_count = np.uint64(0)
    for candidate in range(len(event)):
        point = read_vertex(vertices, candidate)
        for track in range(offsets[event[candidate]], offsets[event[candidate] + 1]):
            row = rows[np.uint64(track)]
            value = compute_ip_chi2(read_state(states, row), point)
            candidates[pair_count], tracks[pair_count], chi2[pair_count] = candidate, track, value
            pair_count += np.uint64(
                (not value >= max_ip_chi2) & is_non_constituent(constituent_rows, candidate, row)
            )
    return candidates[:pair_count], tracks[:pair_count], chi2[:pair_count]


def find_nearby_tracks(
    candidates: Collection,
    tracks: Collection,
    max_ip_chi2: float = math.nan,
    vertex_owners: Collection | None = None,
) -> tuple[np.ndarray, ...]:
    """Pair each candidate with the non-constituent tracks whose IP χ² is below `max_ip_chi2`, or NaN.

    Return the candidate indices, the track indices, and the IP χ² to the vertex of `vertex_owners`, which
    defaults to the candidates.
    """
    vertices, constituent_rows = (
        get_vertices(candidates if vertex_owners is None else vertex_owners),
        find_constituent_rows(candidates, tracks),
    )
    states, rows = get_states(tracks)
    return _find_nearby_tracks(
        tracks.offsets, candidates.event_of_row, states, rows, vertices, constituent_rows, max_ip_chi2
    )


def enumerate_pairs(candidates: Collection, others: Collection) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate index and the object index of every pair within an event."""
    offsets, other_indices = select_event_rows(others.offsets, candidates.event_of_row)
    return np.arange(candidates.size).repeat(compute_counts(offsets)), other_indices


def take_paired_objects(
    candidates: Collection, others: Collection, candidate_indices: np.ndarray, other_indices: np.ndarray
) -> Collection:
    """The other object of each pair, grouped into the candidates' events."""
    return others.take(other_indices, np.searchsorted(candidate_indices, candidates.offsets))


def create_relations(
    candidates: Collection,
    tracks: Collection,
    candidate_indices: np.ndarray,
    track_indices: np.ndarray,
    columns: Mapping[str, np.ndarray],
) -> Collection:
    """Pairs as a relation table, with the references `candidate` and `track`."""
    links = {
        "candidate": lambda: candidates.create_references(candidate_indices),
        "track": lambda: tracks.create_references(track_indices),
    }
    offsets = np.searchsorted(candidate_indices, candidates.offsets)
    return declare_shared_table(Collection.new(offsets, columns, links), RELATIONS)
