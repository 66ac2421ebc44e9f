"""Tracks and composites as straight lines with covariances, in the form that kernels take."""

from typing import Any, NamedTuple

import numpy as np

from framework.data.collection import Collection
from framework.errors import ConfigurationError
from framework.jit.kernels import helper

LINE_COVARIANCE = (
    *("cov_x_x", "cov_x_y", "cov_y_y"),
    *("cov_x_tx", "cov_x_ty", "cov_y_tx", "cov_y_ty"),
    *("cov_tx_tx", "cov_tx_ty", "cov_ty_ty"),
)
CROSS_COVARIANCE = ("cov_x_y", "cov_x_ty", "cov_y_tx", "cov_tx_ty")  # 0 where a track has no such column
VERTEX_COVARIANCE = ("vcov_x_x", "vcov_x_y", "vcov_x_z", "vcov_y_y", "vcov_y_z", "vcov_z_z")
POSITION = ("vx", "vy", "vz")
STATE_SIZE = 15

type Index = int | np.uint64  # numba skips the test for a negative index if it is unsigned


class State(NamedTuple):
    """The line (x + tx·dz, y + ty·dz) through the plane z, in mm, and the covariance of (x, y, tx, ty)."""

    x: float
    y: float
    z: float
    tx: float
    ty: float
    x_x: float
    x_y: float
    y_y: float
    x_tx: float
    x_ty: float
    y_tx: float
    y_ty: float
    tx_tx: float
    tx_ty: float
    ty_ty: float


class Vertex(NamedTuple):
    x: float
    y: float
    z: float
    x_x: float
    x_y: float
    x_z: float
    y_y: float
    y_z: float
    z_z: float


@helper
def read_strided_state(values: np.ndarray, first: Index, step: Index, dtype: Any) -> State:
    """Read, as `dtype`, the state whose fields are `step` apart in the flat array `values`, from `first`."""
    return State(
        dtype(values[first]), dtype(values[first + step]), dtype(values[first + 2 * step]),
        dtype(values[first + 3 * step]), dtype(values[first + 4 * step]), dtype(values[first + 5 * step]),
        dtype(values[first + 6 * step]), dtype(values[first + 7 * step]), dtype(values[first + 8 * step]),
        dtype(values[first + 9 * step]), dtype(values[first + 10 * step]), dtype(values[first + 11 * step]),
        dtype(values[first + 12 * step]), dtype(values[first + 13 * step]), dtype(values[first + 14 * step]),
    )  # fmt: skip


@helper
def read_state(states: np.ndarray, row: Index) -> State:
    """Read one state from the array that `get_states` returns, in double precision."""
    return read_strided_state(states, np.uint64(row), np.uint64(len(states) // STATE_SIZE), np.float64)


@helper
def read_vertex(vertices: np.ndarray, row: int) -> Vertex:
    """Read one vertex from the array that `get_vertices` or the vertex fit returns."""
    index = np.uint64(row)
    return Vertex(
        vertices[0, index], vertices[1, index], vertices[2, index], vertices[3, index], vertices[4, index],
        vertices[5, index], vertices[6, index], vertices[7, index], vertices[8, index],
    )  # fmt: skip


def has_state(particles: Collection) -> bool:
    """Return True for tracks and for composites with a vertex, and False for photons and π0."""
    return "cov_x_x" in particles


def has_vertex(objects: Collection) -> bool:
    return "vcov_x_x" in objects


def get_states(particles: Collection) -> tuple[np.ndarray, np.ndarray]:
    """Return the states of the underlying table as a flat structure of arrays, and each particle's row."""
    if not has_state(particles):
        raise ConfigurationError(f"{particles.table.name} has neither a track nor a decay vertex.")
    holder = particles
    while "cov_x_x" not in holder.table.columns and holder.parent is not None:
        holder = holder.parent
    return holder.table.get_or_compute(
        "states", lambda: _build_states(Collection.from_table(holder.table))
    ), holder.objects.row_numbers


def gather_states(collections: list[Collection]) -> np.ndarray:
    """Return the states of the particles of several collections, concatenated."""
    tables = map(get_states, collections)
    return np.concatenate(
        [states.reshape(STATE_SIZE, -1).take(rows, axis=1) for states, rows in tables], axis=1
    ).ravel()


def get_vertices(objects: Collection) -> np.ndarray:
    if not has_vertex(objects):
        raise ConfigurationError(f"{objects.table.name} has no vertex.")
    return objects.get_or_compute(
        "vertices", lambda: np.array([objects[name] for name in POSITION + VERTEX_COVARIANCE], np.float64)
    )


def _build_states(particles: Collection) -> np.ndarray:
    states = np.zeros((STATE_SIZE, particles.size), np.float32)
    with np.errstate(all="ignore"):
        for row, name in enumerate((*POSITION, "tx", "ty", *LINE_COVARIANCE)):
            if name in ("tx", "ty") and name not in particles:
                np.divide(particles[f"p{name[1]}"], particles["pz"], out=states[row])
            elif name in particles or name not in CROSS_COVARIANCE:
                states[row] = particles[name]
    return states.ravel()
