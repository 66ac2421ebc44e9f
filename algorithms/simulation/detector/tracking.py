"""Track finding, as efficiencies and rates of ghosts and clones."""

import math

import numpy as np
from hepunits import GeV, MeV

from algorithms.generation.generator_record import PION, Origin
from algorithms.simulation.detector.identification import simulate_identification
from algorithms.simulation.detector.random_stream import (
    draw_insertion_index,
    draw_normal,
    draw_uniform,
    view_words,
)
from algorithms.simulation.detector.spectrometer import (
    SCIFI_MIDDLE,
    UT_LAYERS,
    compute_momentum,
    find_velo_stations,
    intersect_scifi,
    intersect_ut,
)
from algorithms.simulation.detector.track_fit import (
    DOWNSTREAM,
    LONG,
    MIN_VELO_HITS,
    NO_TRACK,
    UPSTREAM,
    VELO_ONLY,
    measure_track,
)
from framework.jit.kernels import helper, kernel

MIN_VELO_PT = 40 * MeV  # softer particles scatter out of the search windows
MIN_UPSTREAM_P, UPSTREAM_TURN_ON_PT = 0.8 * GeV, 80 * MeV
# The forward charged particles of an event with an occupancy of 1.
REFERENCE_PARTICLE_COUNT = 400
GHOST_DISPLACEMENT, GHOST_CHI2_SCALE = 2.0, 1.6
GHOST_LOGITS = (-4.0, 0.0, 1.4)  # the classifier's mean for real tracks, its mean for ghosts, its spread

STATE_FIELDS = (
    "vx",
    "vy",
    "vz",
    "tx",
    "ty",
    "cov_x_x",
    "cov_x_tx",
    "cov_tx_tx",
    "cov_y_y",
    "cov_y_ty",
    "cov_ty_ty",
)
MOMENTUM_FIELDS = ("px", "py", "pz", "sigma_p", "ghostprob", "pid_k", "pid_p", "pid_mu", "pid_e")
# One layout for tracks with and without a momentum, so that the code that measures them compiles once.
TRACK = np.dtype(
    [(name, "f4") for name in (*STATE_FIELDS, "chi2dof", *MOMENTUM_FIELDS)]
    + [("row", "i4"), ("pid", "i4"), ("collision", "i2")]
    + [(name, "i1") for name in ("charge", "type", "nhits", "origin")]
    + [(name, "?") for name in ("ismuon", "backward", "from_signal")],
    align=True,
)


@helper
def compute_turn_on(ratio: float) -> float:
    """Return r³ / (1 + r³) for r = `ratio`."""
    cube = ratio * ratio * ratio
    return cube / (1 + cube)


@helper
def compute_occupancy(particles: np.ndarray, start: int, stop: int) -> float:
    particle_count = 0
    for row in range(start, stop):
        particle = particles[row]
        particle_count += (particle["charge"] != 0) & particle["is_final"] & (particle["pz"] > 0)
    return particle_count / REFERENCE_PARTICLE_COUNT


@helper
def draw_track_type(
    particle: np.void,
    station_count: int,
    p: float,
    pt: float,
    occupancy: float,
    detector: np.void,
    stream: np.void,
) -> int:
    """Return the type of track that the pattern recognition finds, and set `reconstructible`."""
    efficiency_exponent = 1 + detector["occupancy_inefficiency"] * (occupancy - 1)
    in_velo = station_count >= MIN_VELO_HITS and pt > MIN_VELO_PT
    has_segment = in_velo and draw_uniform(stream) < detector["velo_efficiency"]
    if particle["pz"] > 0:
        momentum_fraction = particle["momentum_left"]
        crosses_ut = intersect_ut(particle, UT_LAYERS[0])[0] and particle["end_z"] > UT_LAYERS[-1]
        if (in_velo or crosses_ut) and intersect_scifi(particle, SCIFI_MIDDLE)[0]:
            particle["reconstructible"] = in_velo
            plateau = (
                detector["long_efficiency"] if has_segment else crosses_ut * detector["downstream_efficiency"]
            )
            turn_on_factor = compute_turn_on(
                momentum_fraction * pt / detector["long_turn_on_pt"]
            ) * compute_turn_on((momentum_fraction * p / detector["long_turn_on_p"]) ** 2)
            if draw_uniform(stream) < (plateau * turn_on_factor) ** efficiency_exponent:
                return LONG if has_segment else DOWNSTREAM
        upstream_efficiency = detector["upstream_efficiency"] * compute_turn_on(
            momentum_fraction * pt / UPSTREAM_TURN_ON_PT
        )
        if (
            has_segment
            and crosses_ut
            and momentum_fraction * p > MIN_UPSTREAM_P
            and draw_uniform(stream) < upstream_efficiency**efficiency_exponent
        ):
            return UPSTREAM
    return VELO_ONLY if has_segment else NO_TRACK


@helper
def set_momentum(track: np.void, p: float) -> None:
    tx, ty = np.float64(track["tx"]), np.float64(track["ty"])
    pz = p / math.sqrt(1 + tx * tx + ty * ty)
    track["px"], track["py"], track["pz"] = tx * pz, ty * pz, pz


@helper
def set_momentum_and_identification(
    track: np.void, p: float, abs_pid: int, detector: np.void, stream: np.void
) -> None:
    """Set the momentum vector, the ghost probability and the identification fields."""
    set_momentum(track, p)
    logit = (
        GHOST_LOGITS[int(track["pid"] == 0)] + GHOST_LOGITS[2] * draw_normal(stream) + track["chi2dof"] - 1
    )
    track["ghostprob"] = 1 / (1 + math.exp(-logit))
    simulate_identification(track, abs_pid, p, detector, stream)


@helper
def convert_to_ghost(track: np.void, stream: np.void) -> float:
    """Rotate, displace and degrade a copy of a real track. Return the ghost's momentum."""
    angle = 2 * math.pi * draw_uniform(stream)
    cosine, sine = math.cos(angle), math.sin(angle)
    x, y, tx, ty = track["vx"], track["vy"], track["tx"], track["ty"]
    track["vx"] = (
        cosine * x - sine * y + GHOST_DISPLACEMENT * math.sqrt(track["cov_x_x"]) * draw_normal(stream)
    )
    track["vy"] = (
        sine * x + cosine * y + GHOST_DISPLACEMENT * math.sqrt(track["cov_y_y"]) * draw_normal(stream)
    )
    track["tx"], track["ty"] = cosine * tx - sine * ty, sine * tx + cosine * ty
    track["charge"] = 1 if draw_uniform(stream) < 0.5 else -1
    track["chi2dof"] *= GHOST_CHI2_SCALE
    track["row"], track["pid"], track["collision"] = -1, 0, -1
    track["origin"], track["from_signal"] = Origin.GHOST.value, False
    # Rescale the momentum, so that the ghost does not duplicate that of the original track.
    momentum_scale = 0.7 + 0.6 * draw_uniform(stream)
    track["sigma_p"] *= momentum_scale
    return momentum_scale * math.sqrt(track["px"] ** 2 + track["py"] ** 2 + track["pz"] ** 2)


@helper
def copy_to_scratch(tracks: np.ndarray, track: np.void, track_count: int) -> np.void:
    """Return a copy of `track` at an index that the next `draw_insertion_index` does not overwrite."""
    tracks[track_count + 1] = track
    copy: np.void = tracks[track_count + 1]
    return copy


@kernel
def find_tracks(
    particles: np.ndarray,
    offsets: np.ndarray,
    detectors: np.ndarray,
    streams: np.ndarray,
    tracks: np.ndarray,
    velo_tracks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `tracks` and `velo_tracks`, each in random order, and return their offsets."""
    detector = detectors[0]
    clones_per_track = detector["clone_rate"] / (1 - detector["clone_rate"])
    track_offsets, velo_offsets = np.zeros(len(offsets), np.int64), np.zeros(len(offsets), np.int64)
    track_count = velo_track_count = 0
    track_words, velo_words = view_words(tracks), view_words(velo_tracks)
    for event in range(len(streams)):
        stream, occupancy = streams[event], compute_occupancy(particles, offsets[event], offsets[event + 1])
        ghosts_per_track = (
            detector["ghost_rate"]
            / (1 - detector["ghost_rate"])
            * occupancy ** detector["ghost_occupancy_exponent"]
        )
        for row in range(offsets[event], offsets[event + 1]):
            particle = particles[row]
            if particle["charge"] == 0 or not particle["is_final"]:
                continue
            p, pt = (
                compute_momentum(particle),
                math.sqrt(np.float64(particle["px"] ** 2 + particle["py"] ** 2)),
            )
            first_station, end_station = find_velo_stations(particle)
            track_type = draw_track_type(
                particle, end_station - first_station, p, pt, occupancy, detector, stream
            )
            if track_type == NO_TRACK:
                continue
            if track_type == VELO_ONLY:
                track = velo_tracks[
                    draw_insertion_index(velo_words, velo_offsets[event], velo_track_count, stream)
                ]
                velo_track_count += 1
            else:
                track = tracks[draw_insertion_index(track_words, track_offsets[event], track_count, stream)]
                track_count += 1
            track["type"], track["charge"], track["backward"] = (
                track_type,
                particle["charge"],
                particle["pz"] < 0,
            )
            track["row"], track["pid"], track["collision"] = row, particle["pid"], particle["collision"]
            track["origin"], track["from_signal"] = particle["origin"], particle["from_signal"]
            measured_p = measure_track(track, particle, first_station, end_station, p, pt, detector, stream)
            has_clone = track_type != DOWNSTREAM and draw_uniform(stream) < clones_per_track
            if track_type == VELO_ONLY:
                if has_clone:
                    clone = copy_to_scratch(velo_tracks, track, velo_track_count)
                    measure_track(clone, particle, first_station, end_station, p, pt, detector, stream)
                    index = draw_insertion_index(velo_words, velo_offsets[event], velo_track_count, stream)
                    velo_tracks[index] = clone
                    velo_track_count += 1
                continue
            set_momentum_and_identification(track, measured_p, abs(particle["pid"]), detector, stream)
            if has_clone:
                # A second VELO segment with the same hits downstream: its momentum and identification agree.
                clone = copy_to_scratch(tracks, track, track_count)
                measure_track(clone, particle, first_station, end_station, p, pt, detector, stream)
                set_momentum(clone, measured_p)
                tracks[draw_insertion_index(track_words, track_offsets[event], track_count, stream)] = clone
                track_count += 1
            # `track` may now view the clone, which serves a ghost equally well.
            if draw_uniform(stream) < ghosts_per_track:
                ghost = copy_to_scratch(tracks, track, track_count)
                set_momentum_and_identification(
                    ghost, convert_to_ghost(ghost, stream), PION, detector, stream
                )
                tracks[draw_insertion_index(track_words, track_offsets[event], track_count, stream)] = ghost
                track_count += 1
        track_offsets[event + 1], velo_offsets[event + 1] = track_count, velo_track_count
    return track_offsets, velo_offsets
