import numpy as np
import pytest

from algorithms.imi import Fiducial
from algorithms.imi.pairs import create_fiducial_pairs
from algorithms.reconstruction.blocks import LANES
from algorithms.reconstruction.composites import get_daughters, refit_with_tracks
from algorithms.reconstruction.distances import compute_closest_approach
from algorithms.reconstruction.neighbours import find_nearby_tracks, long_and_upstream
from algorithms.reconstruction.states import get_states
from algorithms.reconstruction.vertex_fit import CHI2
from algorithms.selection.functors import ETA, PHI, PT
from tests.particles import stack_columns

NO_CUTS = Fiducial(np.inf, -np.inf, -np.inf)


def compute_signed_lengths(vectors):
    return np.copysign(np.linalg.norm(vectors, axis=1), vectors[:, 2])


def compute_openings(first, second):
    cosine = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    return (1 - cosine) ** 0.2


def find_nearest_positions(pvs, events, points, directions):
    """Return the position of the primary vertex that is nearest to each line."""
    positions, nearest = stack_columns(pvs).astype(float), np.empty(points.shape)
    for event in np.unique(events):
        rows, options = events == event, positions[pvs.offsets[event] : pvs.offsets[event + 1]]
        distances = np.linalg.norm(np.cross(points[rows, None] - options, directions[rows, None]), axis=2)
        nearest[rows] = options[distances.argmin(axis=1)]
    return nearest


@pytest.mark.parametrize("channel", ["B2D0MuX", "B2KEX"])
def test_features_agree_with_a_computation_in_double_precision(full, channel):
    candidates, tracks = full[channel], long_and_upstream(full["Tracks"])
    assert tracks.counts[candidates.counts > 0].max() > LANES, "an event must take several blocks"
    pairs = create_fiducial_pairs(candidates, tracks, NO_CUTS)
    candidate_indices, track_indices, sv_ip_chi2 = find_nearby_tracks(candidates, tracks)
    states, rows = get_states(tracks)
    fitted = refit_with_tracks(candidates, candidate_indices, states, rows[track_indices][None])
    keys = candidate_indices * tracks.size + track_indices
    indices = np.searchsorted(keys, pairs["candidate_row"] * tracks.size + pairs["track_row"])
    is_judged = np.zeros(len(keys), bool)
    is_judged[indices] = pairs["judged"]
    assert (is_judged != np.isfinite(fitted[CHI2])).mean() < 1e-3

    is_compared = pairs["judged"] & np.isfinite(fitted[CHI2, indices])
    pairs, indices = pairs.where(is_compared), indices[is_compared]
    candidate, track, position = pairs.follow("candidate"), pairs.follow("track"), fitted[:3, indices].T
    candidate_p, track_p = (
        stack_columns(objects, "px py pz").astype(float) for objects in (candidate, track)
    )
    flight = position - find_nearest_positions(
        full["PVs"], pairs.event_of_row, position, candidate_p + track_p
    )
    delta_phi = np.angle(np.exp(1j * (PHI(track) - PHI(candidate))))
    docas = [compute_closest_approach(track, daughter, as_chi2=True) for daughter in get_daughters(candidate)]
    expected = {
        "log_sv_ip_chi2": np.log(sv_ip_chi2[indices]),
        "delta_r": np.hypot(ETA(track) - ETA(candidate), delta_phi) ** 0.2,
        "dira": compute_openings(candidate_p + track_p, flight),
        "sv_distance": compute_signed_lengths(position - stack_columns(candidate)),
        "log_doca_chi2": np.log(np.fmin(*docas)),
        "log_pt": np.log(PT(track)),
        "pv_distance": compute_signed_lengths(flight),
        "cos_theta": 1 - compute_openings(track_p, candidate_p),
    }
    for name, values in expected.items():
        assert np.isclose(pairs[name], values, rtol=1e-3, atol=1e-3).mean() > 0.999, name


def test_fit_that_diverges_has_failed(full):
    """Far from all tracks, the steps vanish as they do at a minimum."""
    candidates, tracks = full["B2KEX"], long_and_upstream(full["Tracks"])
    candidate_indices, track_indices, _ = find_nearby_tracks(candidates, tracks)
    states, rows = get_states(tracks)
    fitted = refit_with_tracks(candidates, candidate_indices, states, rows[track_indices][None])
    has_diverged = np.abs(fitted[2]) > 1e9
    assert has_diverged.any() and np.isnan(fitted[CHI2, has_diverged]).all()
    pairs = create_fiducial_pairs(candidates, tracks, NO_CUTS)
    assert np.abs(pairs["sv_distance"][pairs["judged"]]).max() < 1e6
