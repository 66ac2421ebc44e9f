"""The nine features of candidate–track pairs (arXiv:2511.11487, sections 3.3 and 4.1).

One kernel takes a block of a candidate's tracks from the refit to the features, in single precision.
"""

import math

import numpy as np

from algorithms.reconstruction.blocks import (
    LANES,
    LINE_SIZE,
    gather_row,
    load_lines,
    read_lane,
    round_to_vectors,
)
from algorithms.reconstruction.distances import find_nearest_vertices
from algorithms.reconstruction.geometry import compute_doca_chi2, compute_ip_chi2
from algorithms.reconstruction.neighbours import count_pairs
from algorithms.reconstruction.states import STATE_SIZE, Vertex, read_vertex
from algorithms.reconstruction.vertex_fit import CHI2, FIT_LINES, fit_block
from framework.jit.elementary import (
    INFINITY,
    NAN,
    ONE,
    ZERO,
    compute_abs_atan2,
    compute_exp,
    compute_log,
    to_float32,
)
from framework.jit.kernels import helper, kernel

FEATURES = (
    "pv_ip_chi2",  # of the track, to its associated primary vertex
    "log_sv_ip_chi2",  # of the track, to the candidate's vertex
    "delta_r",  # ΔR^0.2 between the track and the candidate
    "dira",  # (1 − cos α)^0.2 between the summed momentum and the flight to the refitted vertex
    "sv_distance",  # from the candidate's vertex to the refitted one, signed by z
    "log_doca_chi2",  # the smallest to any daughter of the candidate
    "log_pt",
    "pv_distance",  # from the associated primary vertex to the refitted vertex, signed by z
    "cos_theta",  # 1 − (1 − cos θ)^0.2 between the track and the candidate
)
# Above this IP χ², a failed refit means that the track is incompatible, so the pair is rejected.
FAR_CHI2 = 50.0
_EPSILON = to_float32(1e-12)  # keeps logarithms and roots of a vanishing quantity finite


# Rows of a block of pairs: the features, the track's momentum, and the quantities between the two.
(
    _PV_CHI2, _SV_CHI2, _DELTA_R, _DIRA, _SV_DISTANCE, _DOCA, _PT, _PV_DISTANCE, _OPENING,
    _PX, _PY, _PZ, _RAW_SV_CHI2, _IS_FIDUCIAL, _IS_JUDGED, _END,
) = range(0, 16 * LANES, LANES)  # fmt: skip
# Rows of a block of lines.
_X, _Y, _Z, _TX, _TY = range(0, 5 * LANES, LANES)
_REFIT_CHI2 = 3 * LANES  # of the refit's result, after its position

type Vector = tuple[float, float, float]


@helper
def _compute_signed_length(x: float, y: float, z: float) -> float:
    return math.copysign(math.sqrt(x * x + y * y + z * z), z)


@helper
def _compute_one_minus_cosine(a: Vector, b: Vector) -> float:
    """For small angles, sin² / (1 + cos) avoids the cancellation."""
    (ax, ay, az), (bx, by, bz) = a, b
    x, y, z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
    dot = ax * bx + ay * by + az * bz
    norm = math.sqrt((ax * ax + ay * ay + az * az) * (bx * bx + by * by + bz * bz))
    return ((x * x + y * y + z * z) / (norm + dot) if dot > 0 else norm - dot) / norm


@helper
def _compute_clipped_log(value: float) -> float:
    return compute_log(_EPSILON if value < _EPSILON else value)


@helper
def _compute_clipped_root(value: float, exponent: float) -> float:
    return compute_exp(to_float32(exponent) * _compute_clipped_log(value))


@helper
def _shear_lines(lines: np.ndarray, count: int, origin: Vertex, momentum: Vector) -> None:
    """Move `lines` into the frame whose z axis is the line through `origin` along `momentum`.

    The fit does not depend on the frame, and in this one float32 resolves nearly parallel lines.
    """
    tx, ty = momentum[0] / momentum[2], momentum[1] / momentum[2]
    for lane in range(count):
        dz = lines[_Z + lane] - origin.z
        lines[_X + lane] = lines[_X + lane] - origin.x - tx * dz
        lines[_Y + lane] = lines[_Y + lane] - origin.y - ty * dz
        lines[_Z + lane] = dz
        lines[_TX + lane] -= tx
        lines[_TY + lane] -= ty


@helper
def _gather_vertices(
    lane_pvs: np.ndarray, pvs: np.ndarray, rows: np.ndarray, count: int, quantity_count: int
) -> None:
    for lane in range(count):
        row = min(np.uint64(rows[lane]), np.uint64(pvs.shape[1] - 1))  # −1 becomes the last
        for quantity in range(quantity_count):
            lane_pvs[quantity, lane] = pvs[quantity, row]


@helper
def _fill_compatibility(
    work: np.ndarray, lines: np.ndarray, pvs: np.ndarray, count: int,
    daughters: np.ndarray, daughter_count: int, point: Vertex,
) -> None:  # fmt: skip
    """Fill the IP χ² to each lane's vertex in `pvs` and to `point`, and the least DOCA χ² to `daughters`."""
    for lane in range(count):
        work[_PV_CHI2 + lane] = compute_ip_chi2(read_lane(lines, lane), read_vertex(pvs, lane))
    for lane in range(count):
        work[_SV_CHI2 + lane] = work[_RAW_SV_CHI2 + lane] = compute_ip_chi2(read_lane(lines, lane), point)
        work[_DOCA + lane] = INFINITY
    for index in range(daughter_count):
        daughter = read_lane(daughters, index)
        for lane in range(count):
            work[_DOCA + lane] = np.fmin(
                compute_doca_chi2(read_lane(lines, lane), daughter), work[_DOCA + lane]
            )


@helper
def _prepare_refits(
    fit: np.ndarray, work: np.ndarray, lines: np.ndarray, count: int,
    point: Vertex, momentum: Vector, max_sv_ip_chi2: float,
) -> None:  # fmt: skip
    """Fill the block `fit` with seeds at `point`, and the sheared `lines`."""
    for lane in range(count):
        # A seed of NaN ends the fit in its first iteration.
        fit[_X + lane] = NAN if work[_RAW_SV_CHI2 + lane] >= max_sv_ip_chi2 else ZERO
        fit[_Y + lane] = fit[_Z + lane] = ZERO
    for index in range(LINE_SIZE):
        fit[FIT_LINES + index] = lines[index]
    _shear_lines(fit[FIT_LINES:], count, point, momentum)


@helper
def _fill_refitted_lines(
    lines: np.ndarray, work: np.ndarray, refitted: np.ndarray, count: int, point: Vertex, momentum: Vector
) -> None:
    """Fill `lines` with the refitted vertices and the summed momenta's slopes, and `work` with the shifts."""
    bx, by, bz = momentum
    for lane in range(count):
        dz = refitted[_Z + lane]
        dx, dy = refitted[_X + lane] + bx / bz * dz, refitted[_Y + lane] + by / bz * dz
        work[_SV_DISTANCE + lane] = _compute_signed_length(dx, dy, dz)
        lines[_X + lane], lines[_Y + lane], lines[_Z + lane] = point.x + dx, point.y + dy, point.z + dz
        pz = work[_PZ + lane] + bz
        lines[_TX + lane], lines[_TY + lane] = (work[_PX + lane] + bx) / pz, (work[_PY + lane] + by) / pz


@helper
def _fill_features(
    work: np.ndarray, lines: np.ndarray, pvs: np.ndarray, count: int, momentum: Vector
) -> None:
    """Complete the features, from the `lines` of `_fill_refitted_lines` and their nearest `pvs`."""
    bx, by, bz = momentum
    b_pt = math.sqrt(bx * bx + by * by)
    b_exp_eta = (math.sqrt(b_pt * b_pt + bz * bz) + bz) / b_pt
    for lane in range(count):
        px, py, pz = work[_PX + lane], work[_PY + lane], work[_PZ + lane]
        pt = math.sqrt(px * px + py * py)
        delta_eta = compute_log((math.sqrt(pt * pt + pz * pz) + pz) / (b_exp_eta * pt))
        delta_phi = compute_abs_atan2(bx * py - by * px, bx * px + by * py)
        work[_DELTA_R + lane] = delta_eta * delta_eta + delta_phi * delta_phi
        work[_PT + lane] = pt
    for lane in range(count):
        px, py, pz = work[_PX + lane], work[_PY + lane], work[_PZ + lane]
        fx = lines[_X + lane] - pvs[0, lane]
        fy = lines[_Y + lane] - pvs[1, lane]
        fz = lines[_Z + lane] - pvs[2, lane]
        work[_PV_DISTANCE + lane] = _compute_signed_length(fx, fy, fz)
        work[_DIRA + lane] = _compute_one_minus_cosine((px + bx, py + by, pz + bz), (fx, fy, fz))
        work[_OPENING + lane] = _compute_one_minus_cosine((px, py, pz), momentum)
    for offset in (_SV_CHI2, _DOCA, _PT):
        for lane in range(count):
            work[np.uint64(offset + lane)] = _compute_clipped_log(work[np.uint64(offset + lane)])
    for offset, exponent in ((_DELTA_R, 0.1), (_DIRA, 0.2), (_OPENING, 0.2)):
        for lane in range(count):
            work[np.uint64(offset + lane)] = _compute_clipped_root(work[np.uint64(offset + lane)], exponent)
    for lane in range(count):
        work[_OPENING + lane] = ONE - work[_OPENING + lane]


@helper
def _fill_flags(work: np.ndarray, refitted: np.ndarray, count: int, cuts: tuple[float, ...]) -> None:
    max_sv_ip_chi2, min_pv_distance, min_sv_distance = cuts
    for lane in range(count):
        total, sv_ip_chi2 = refitted[_REFIT_CHI2 + lane], work[_RAW_SV_CHI2 + lane]
        is_incompatible = math.isnan(total) & (sv_ip_chi2 > FAR_CHI2)
        for offset in range(0, _PX, LANES):
            total += work[offset + lane]
        work[_IS_JUDGED + lane] = abs(total) < INFINITY
        work[_IS_FIDUCIAL + lane] = not (
            is_incompatible
            | (sv_ip_chi2 >= max_sv_ip_chi2)
            | (work[_SV_DISTANCE + lane] <= min_sv_distance)
            | (work[_PV_DISTANCE + lane] <= min_pv_distance)
        )


@helper
def _select_lanes(
    selected: np.ndarray, work: np.ndarray, rows: np.ndarray, constituent_rows: np.ndarray
) -> int:
    """Fill `selected` with the fiducial lanes whose track is no constituent, and return their number."""
    for constituent_row in constituent_rows:
        for lane in range(len(rows)):
            work[_IS_FIDUCIAL + lane] *= np.float32(rows[lane] != constituent_row)
    count = 0
    for lane in range(len(rows)):
        selected[np.uint64(count)] = lane
        count += work[_IS_FIDUCIAL + lane] > 0
    return count


@kernel
def compute_pairs(
    events: np.ndarray, momenta: np.ndarray, vertices: np.ndarray, constituent_rows: np.ndarray,
    daughter_states: np.ndarray, members: np.ndarray,
    offsets: np.ndarray, rows: np.ndarray, states: np.ndarray, track_momenta: tuple[np.ndarray, ...],
    pvs: np.ndarray, first_pv: np.ndarray, stop_pv: np.ndarray, cuts: tuple[float, ...],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Return the candidate index, track index, `judged` and features of each pair. `pvs` ends in NaN."""
    max_count, pair_count = count_pairs(offsets, events), 0
    candidate_indices, track_indices = np.empty(max_count, np.int64), np.empty(max_count, np.int64)
    judged, features = np.empty(max_count, np.bool_), np.empty(len(FEATURES) * max_count, np.float32)
    work, fit = np.ones(_END, np.float32), np.ones(FIT_LINES + LINE_SIZE, np.float32)
    lines, daughters = np.ones(LINE_SIZE, np.float32), np.ones(LINE_SIZE, np.float32)
    refitted, lane_pvs = np.ones(_REFIT_CHI2 + LANES, np.float32), np.ones((len(pvs), LANES), np.float32)
    nearest, min_distances = np.empty(LANES, np.int32), np.empty(LANES, np.float32)
    selected = np.empty(LANES, np.int64)
    for candidate in range(len(events)):
        point = read_vertex(vertices, candidate)
        momentum = momenta[0, candidate], momenta[1, candidate], momenta[2, candidate]
        first, stop, daughter_count = first_pv[candidate], stop_pv[candidate], members.shape[1]
        for start in range(offsets[events[candidate]], offsets[events[candidate] + 1], LANES):
            block_rows = rows[start : min(start + LANES, offsets[events[candidate] + 1])]
            count = round_to_vectors(len(block_rows))
            load_lines(lines, states, block_rows, STATE_SIZE)
            load_lines(daughters, daughter_states, members[candidate], STATE_SIZE)
            for axis in range(3):
                gather_row(work, _PX + axis * LANES, track_momenta[axis], 0, block_rows)

            find_nearest_vertices(lines, count, pvs, first, stop, nearest, min_distances)
            _gather_vertices(lane_pvs, pvs, nearest, count, CHI2)
            _fill_compatibility(work, lines, lane_pvs, count, daughters, daughter_count, point)

            _shear_lines(daughters, daughter_count, point, momentum)
            _prepare_refits(fit, work, lines, count, point, momentum, cuts[0])
            fit_block(fit, len(block_rows), daughters, daughter_count, refitted)
            _fill_refitted_lines(lines, work, refitted, count, point, momentum)

            find_nearest_vertices(lines, count, pvs, first, stop, nearest, min_distances)
            _gather_vertices(lane_pvs, pvs, nearest, count, 3)
            _fill_features(work, lines, lane_pvs, count, momentum)
            _fill_flags(work, refitted, count, cuts)

            lanes = selected[: _select_lanes(selected, work, block_rows, constituent_rows[candidate])]
            for index in range(len(lanes)):
                pair = np.uint64(pair_count + index)
                candidate_indices[pair], track_indices[pair] = candidate, start + lanes[index]
                judged[pair] = work[np.uint64(_IS_JUDGED + lanes[index])] > 0
            for feature in range(len(FEATURES)):
                gather_row(features, feature * max_count + pair_count, work, feature * LANES, lanes)
            pair_count += len(lanes)
    return candidate_indices[:pair_count], track_indices[:pair_count], judged[:pair_count], features
