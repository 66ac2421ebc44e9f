"""Billoir's vertex fit of straight lines, many vertices at a time so that the processor vectorises it.

A line with offset r from the vertex, weight W (its inverse position covariance there) and fitted slopes t
adds AᵀWA to the normal matrix and AᵀWr to the gradient, with A = [[1, 0, −tx], [0, 1, −ty]].
"""

import numpy as np
from hepunits import meter

from algorithms.reconstruction.blocks import LANES, LINE_SIZE, load_lines, read_lane, round_to_vectors
from algorithms.reconstruction.geometry import (
    compute_offset,
    compute_position_covariance,
    invert_symmetric,
    multiply_symmetric,
)
from algorithms.reconstruction.states import STATE_SIZE, State
from framework.jit.elementary import NAN, ONE, ZERO, compute_nan_unless
from framework.jit.kernels import helper, kernel

MAX_ITERATIONS = 10
CHI2_TOLERANCE = 0.01
MAX_ABS_Z = 100 * meter  # a fit that diverges can end far beyond this, where its steps vanish
CHI2 = 9  # the row of χ² in a fit result, after the position and covariance

# Rows of a fit's block: the vertex, the sums, which `_solve` overwrites, and the lines of each lane.
_X, _Y, _Z = 0, LANES, 2 * LANES
_MATRIX, _CHI2, _GRADIENT, _STEP, FIT_LINES = 3 * LANES, 9 * LANES, 10 * LANES, 13 * LANES, 14 * LANES


@helper
def constrain_line(line: State, x: float, y: float, z: float) -> tuple[tuple[float, ...], ...]:
    """Constrain a line to a point. Return its weight W, its offset r, the gain K, and its slopes t − K·r."""
    rx, ry = compute_offset(line, x, y, z)
    xx, xy, yy = compute_position_covariance(line, z)
    determinant = xx * yy - xy * xy
    scale = ONE / determinant if (determinant > 0) & (xx > 0) else NAN
    wxx, wxy, wyy = yy * scale, -xy * scale, xx * scale
    tx_x, tx_y, ty_x, ty_y = compute_slope_position_covariance(line, z)
    gain = tx_x * wxx + tx_y * wxy, tx_x * wxy + tx_y * wyy, ty_x * wxx + ty_y * wxy, ty_x * wxy + ty_y * wyy
    slopes = line.tx - gain[0] * rx - gain[1] * ry, line.ty - gain[2] * rx - gain[3] * ry
    return (wxx, wxy, wyy), (rx, ry), gain, slopes


@helper
def compute_slope_position_covariance(line: State, z: float) -> tuple[float, float, float, float]:
    dz = z - line.z
    return (
        line.x_tx + dz * line.tx_tx,
        line.y_tx + dz * line.tx_ty,
        line.x_ty + dz * line.tx_ty,
        line.y_ty + dz * line.ty_ty,
    )


@helper
def _add_line(work: np.ndarray, lane: int, line: State) -> None:
    (wxx, wxy, wyy), (rx, ry), _, (tx, ty) = constrain_line(
        line, work[_X + lane], work[_Y + lane], work[_Z + lane]
    )
    xz, yz = -(wxx * tx + wxy * ty), -(wxy * tx + wyy * ty)
    gx, gy = wxx * rx + wxy * ry, wxy * rx + wyy * ry
    work[_MATRIX + lane] += wxx
    work[_MATRIX + LANES + lane] += wxy
    work[_MATRIX + 2 * LANES + lane] += xz
    work[_MATRIX + 3 * LANES + lane] += wyy
    work[_MATRIX + 4 * LANES + lane] += yz
    work[_MATRIX + 5 * LANES + lane] -= xz * tx + yz * ty
    work[_CHI2 + lane] += gx * rx + gy * ry
    work[_GRADIENT + lane] += gx
    work[_GRADIENT + LANES + lane] += gy
    work[_GRADIENT + 2 * LANES + lane] -= gx * tx + gy * ty


@helper
def _solve(work: np.ndarray, count: int) -> None:
    for lane in range(count):
        offset = _MATRIX + lane
        covariance = invert_symmetric(
            work[offset], work[offset + LANES], work[offset + 2 * LANES],
            work[offset + 3 * LANES], work[offset + 4 * LANES], work[offset + 5 * LANES],
        )  # fmt: skip
        gx, gy, gz = (
            work[_GRADIENT + lane],
            work[_GRADIENT + LANES + lane],
            work[_GRADIENT + 2 * LANES + lane],
        )
        dx, dy, dz = multiply_symmetric(covariance, gx, gy, gz)
        work[_X + lane] += dx
        work[_Y + lane] += dy
        work[_Z + lane] += dz
        step = work[_STEP + lane] = dx * gx + dy * gy + dz * gz
        has_converged = (step < work.dtype.type(CHI2_TOLERANCE)) & (
            abs(work[_Z + lane]) < work.dtype.type(MAX_ABS_Z)
        )
        work[_CHI2 + lane] = max(work[_CHI2 + lane] - step, ZERO) + compute_nan_unless(has_converged)
        work[offset], work[offset + LANES], work[offset + 2 * LANES] = (
            covariance[0],
            covariance[1],
            covariance[2],
        )
        work[offset + 3 * LANES], work[offset + 4 * LANES], work[offset + 5 * LANES] = (
            covariance[3],
            covariance[4],
            covariance[5],
        )


@helper
def fit_block(
    work: np.ndarray, count: int, common_lines: np.ndarray, common_count: int, result: np.ndarray
) -> None:
    """Fit `count` lanes, each with its own lines and the first `common_count` lanes of `common_lines`.

    `work` starts with the three rows of the seeds, has the lanes' lines from `FIT_LINES` on, and is
    overwritten. `result` gets the rows of the vertex, optionally those of its covariance, and that of χ².
    """
    fits, finished, running = np.arange(LANES), np.empty(LANES, np.uint64), np.empty(LANES, np.uint64)
    result_chi2 = len(result) - LANES
    for iteration in range(1, MAX_ITERATIONS + 1):
        padded_count = round_to_vectors(count)
        for lane in range(padded_count):
            for offset in range(_MATRIX, _STEP, LANES):
                work[offset + lane] = ZERO
        for index in range(common_count):
            line = read_lane(common_lines, index)
            for lane in range(padded_count):
                _add_line(work, lane, line)
        for offset in range(FIT_LINES, len(work), LINE_SIZE):
            lines = work[offset:]
            for lane in range(padded_count):
                _add_line(work, lane, read_lane(lines, lane))
        _solve(work, padded_count)
        # Both lists are written for each lane, because a branch would be mispredicted.
        running_count, tolerance = 0, work.dtype.type(CHI2_TOLERANCE if iteration < MAX_ITERATIONS else NAN)
        for lane in range(count):
            running[np.uint64(running_count)] = finished[np.uint64(lane - running_count)] = lane
            running_count += work[_STEP + lane] >= tolerance
        for index in range(count - running_count):
            source = finished[index]
            for offset in range(0, result_chi2, LANES):
                result[np.uint64(offset + fits[source])] = work[np.uint64(offset) + source]
            result[np.uint64(result_chi2 + fits[source])] = work[np.uint64(_CHI2) + source]
        # The last running fits move into the lanes of finished ones, so that slow fits delay no others.
        for index in range(min(running_count, count - running_count)):
            target, source = finished[index], running[np.uint64(running_count - 1 - index)]
            if source < target:
                break
            fits[target] = fits[source]
            for offset in range(0, _MATRIX, LANES):
                work[np.uint64(offset) + target] = work[np.uint64(offset) + source]
            for first_offset in range(FIT_LINES, len(work), LINE_SIZE):
                for field in range(STATE_SIZE):
                    row = np.uint64(first_offset + field * LANES)
                    work[row + target] = work[row + source]
        count = running_count
        if not count:
            break


@kernel
def fit_vertices(
    states: np.ndarray,
    members: np.ndarray,
    seeds: np.ndarray,
    base: np.ndarray,
    extra_states: np.ndarray,
    extras: np.ndarray,
) -> np.ndarray:
    """Fit i takes the lines `members[:, base[i]]` of `states`, and `extras[:, i]` of `extra_states`.

    It starts at `seeds[:, base[i]]`, and ends when χ² moves by under 0.01. Column i of the result holds
    the vertex, its covariance and χ². A fit that fails has NaN for χ².
    """
    fitted, result = np.empty((CHI2 + 1, len(base))), np.empty((CHI2 + 1) * LANES)
    work, rows = np.ones(FIT_LINES + (len(members) + len(extras)) * LINE_SIZE), np.empty(LANES, np.int64)
    for start in range(0, len(base), LANES):
        count = min(LANES, len(base) - start)
        for line in range(len(members) + len(extras)):
            is_member = line < len(members)
            for lane in range(count):
                fit = start + lane
                rows[lane] = members[line, base[fit]] if is_member else extras[line - len(members), fit]
            lines = work[FIT_LINES + line * LINE_SIZE :]
            load_lines(lines, states if is_member else extra_states, rows[:count], STATE_SIZE)
        for axis in range(3):
            for lane in range(count):
                work[axis * LANES + lane] = seeds[axis, base[start + lane]]
        fit_block(work, count, work, 0, result)
        for row in range(CHI2 + 1):
            for lane in range(count):
                fitted[row, start + lane] = result[row * LANES + lane]
    return fitted
