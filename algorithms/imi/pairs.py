"""The candidate–track pairs that IMI scores."""

from dataclasses import astuple, dataclass

import numpy as np
from hepunits import mm

from algorithms.imi.pair_features import FEATURES, compute_pairs
from algorithms.reconstruction.composites import MOMENTUM, get_daughter_states
from algorithms.reconstruction.distances import EventVertices
from algorithms.reconstruction.neighbours import create_relations, find_constituent_rows
from algorithms.reconstruction.states import get_states, get_vertices
from framework.data.collection import Collection
from framework.data.columns import make_read_only
from framework.jit.elementary import (
    to_float32,
)


@dataclass(frozen=True)
class Fiducial:
    """The loose cuts that a pair must pass to be scored."""

    max_sv_ip_chi2: float = 1e5
    min_pv_distance: float = -3 * mm
    # The paper's −5 mm loses over 1% of signal tracks here: see docs/imi-validation.md.
    min_sv_distance: float = -20 * mm


def create_fiducial_pairs(candidates: Collection, tracks: Collection, cuts: Fiducial) -> Collection:
    """The pairs that are not known to fail the cuts, with references `candidate` and `track`.

    Their columns are `FEATURES`, and `judged`: false where the refit fails or a feature has no value.
    `candidate_row` and `track_row` are indices into the two collections.
    """
    vertices, (states, rows) = get_vertices(candidates).astype(np.float32), get_states(tracks)
    daughter_states, members = get_daughter_states(candidates)
    all_tracks, pvs = Collection.from_table(tracks.root.table), EventVertices.from_particles(candidates)
    track_momenta = tuple(
        make_read_only(np.ascontiguousarray(all_tracks[name], np.float32)) for name in MOMENTUM
    )
    candidate_indices, track_indices, judged, features = compute_pairs(
        candidates.event_of_row, np.array([candidates[name] for name in MOMENTUM], np.float32), vertices,
        find_constituent_rows(candidates, tracks).T.copy(), daughter_states, members.T.copy(),
        tracks.offsets, rows, states, track_momenta,
        pvs.get_padded_array().astype(np.float32), pvs.first, pvs.stop, tuple(to_float32(astuple(cuts))),
    )  # fmt: skip
    columns = dict(zip(FEATURES, features.reshape(len(FEATURES), -1)[:, : len(judged)], strict=True))
    columns |= {"judged": judged, "candidate_row": candidate_indices, "track_row": track_indices}
    return create_relations(candidates, tracks, candidate_indices, track_indices, columns)
