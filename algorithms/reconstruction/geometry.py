"""Distances between lines and vertices, and their significances, as LHCb defines them. Lengths in mm.

Each function computes in the precision of its arguments.
"""

import math

from algorithms.reconstruction.states import State, Vertex
from framework.jit.elementary import NAN, ONE, TWO, compute_nan_unless
from framework.jit.kernels import helper


@helper
def compute_offset(line: State, x: float, y: float, z: float) -> tuple[float, float]:
    """Return the line's position in the plane z, relative to (x, y)."""
    return line.x + line.tx * (z - line.z) - x, line.y + line.ty * (z - line.z) - y


@helper
def compute_position_covariance(line: State, z: float) -> tuple[float, float, float]:
    """Return xx, xy and yy of the line's position covariance, propagated to the plane z."""
    dz = z - line.z
    return (
        line.x_x + dz * (TWO * line.x_tx + dz * line.tx_tx),
        line.x_y + dz * (line.x_ty + line.y_tx + dz * line.tx_ty),
        line.y_y + dz * (TWO * line.y_ty + dz * line.ty_ty),
    )


@helper
def project_covariance(point: Vertex, tx: float, ty: float) -> tuple[float, float, float]:
    """A V Aᵀ with A = [[1, 0, −tx], [0, 1, −ty]]: a vertex's covariance projected along a line."""
    return (
        point.x_x + tx * (tx * point.z_z - TWO * point.x_z),
        point.x_y - tx * point.y_z - ty * point.x_z + tx * ty * point.z_z,
        point.y_y + ty * (ty * point.z_z - TWO * point.y_z),
    )


@helper
def compute_ip_squared(dx: float, dy: float, tx: float, ty: float) -> float:
    """The squared distance in space to a line with slopes (tx, ty) that passes at the offset (dx, dy)."""
    projection = dx * tx + dy * ty
    return dx * dx + dy * dy - projection * projection / (ONE + tx * tx + ty * ty)


@helper
def compute_ip_chi2(line: State, point: Vertex) -> float:
    """rᵀ (C + A V Aᵀ)⁻¹ r, with r the line's offset from the vertex. NaN for a singular covariance."""
    dx, dy = compute_offset(line, point.x, point.y, point.z)
    line_cov, vertex_cov = (
        compute_position_covariance(line, point.z),
        project_covariance(point, line.tx, line.ty),
    )
    xx, xy, yy = line_cov[0] + vertex_cov[0], line_cov[1] + vertex_cov[1], line_cov[2] + vertex_cov[2]
    determinant = xx * yy - xy * xy
    chi2 = (dx * dx * yy - TWO * dx * dy * xy + dy * dy * xx) / determinant
    return chi2 + compute_nan_unless((determinant > 0) & (xx > 0))


@helper
def compute_closest_z(first: State, second: State) -> float:
    """Return the z at which two lines have the smallest transverse distance."""
    dx, dy = compute_offset(second, first.x, first.y, first.z)
    dtx, dty = second.tx - first.tx, second.ty - first.ty
    opening_squared = dtx * dtx + dty * dty
    return first.z - (dx * dtx + dy * dty) / opening_squared if opening_squared > 0 else first.z


@helper
def compute_doca(first: State, second: State) -> float:
    """The distance of closest approach."""
    dx, dy = compute_offset(second, first.x, first.y, first.z)
    nx, ny, nz = first.ty - second.ty, second.tx - first.tx, first.tx * second.ty - first.ty * second.tx
    norm = nx * nx + ny * ny + nz * nz
    return (
        abs(dx * nx + dy * ny) / math.sqrt(norm)
        if norm > 0
        else math.sqrt(compute_ip_squared(dx, dy, first.tx, first.ty))
    )


@helper
def compute_doca_chi2(first: State, second: State) -> float:
    """The squared separation along the common normal, over its variance at the closest approach."""
    z = compute_closest_z(first, second)
    dx, dy = compute_offset(second, first.x, first.y, first.z)
    nx, ny = first.ty - second.ty, second.tx - first.tx
    a, b = compute_position_covariance(first, z), compute_position_covariance(second, z)
    separation = dx * nx + dy * ny
    return (
        separation
        * separation
        / (nx * nx * (a[0] + b[0]) + TWO * nx * ny * (a[1] + b[1]) + ny * ny * (a[2] + b[2]))
    )


@helper
def invert_symmetric(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, ...]:
    """Invert a symmetric 3×3 matrix, given as its upper triangle. NaN unless its determinant is positive."""
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    determinant = xx * a + xy * b + xz * c
    scale = ONE / determinant if determinant > 0 else NAN
    return (
        a * scale,
        b * scale,
        c * scale,
        (xx * zz - xz * xz) * scale,
        (xy * xz - xx * yz) * scale,
        (xx * yy - xy * xy) * scale,
    )


@helper
def multiply_symmetric(matrix: tuple[float, ...], x: float, y: float, z: float) -> tuple[float, float, float]:
    """Multiply a symmetric 3×3 matrix, given as its upper triangle, by a vector."""
    xx, xy, xz, yy, yz, zz = matrix
    return xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z


@helper
def compute_separation_chi2(a: Vertex, b: Vertex) -> float:
    """dᵀ (Va + Vb)⁻¹ d, for the distance d between two vertices."""
    dx, dy, dz = a.x - b.x, a.y - b.y, a.z - b.z
    weight = invert_symmetric(
        a.x_x + b.x_x, a.x_y + b.x_y, a.x_z + b.x_z, a.y_y + b.y_y, a.y_z + b.y_z, a.z_z + b.z_z
    )
    wx, wy, wz = multiply_symmetric(weight, dx, dy, dz)
    return dx * wx + dy * wy + dz * wz
