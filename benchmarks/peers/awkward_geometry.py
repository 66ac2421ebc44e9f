"""The awkward peer's lines, vertices and vertex fit. The formulas are those of algorithms/reconstruction."""

import awkward as ak
import numpy as np

POSITION, MOMENTUM = ("vx", "vy", "vz"), ("px", "py", "pz")
VERTEX = tuple(f"vcov_{member}" for member in ("x_x", "x_y", "x_z", "y_y", "y_z", "z_z"))
LINE_COVARIANCE = ("x_x", "x_y", "y_y", "x_tx", "x_ty", "y_tx", "y_ty", "tx_tx", "tx_ty", "ty_ty")


class FlatColumns(dict):
    """Flattened columns, on which numpy is several times faster than awkward is on lists."""

    def __init__(self, columns, rows=None):
        super().__init__(columns if rows is None else {})
        self.parent, self.rows = columns, rows

    def __missing__(self, name):
        self[name] = self.parent[name][self.rows]
        return self[name]

    def __getattr__(self, name):
        return self[name]

    def take(self, rows):
        return FlatColumns(self, rows)

    def stack(self, names):
        return np.array([self[name] for name in names], float)

    def unflatten(self, values, events):
        return ak.unflatten(values, np.bincount(self.event, minlength=events))


def enumerate_rows(events, *groups):
    """Every choice of one object per group in the same event, as rows."""
    lists = [group.unflatten(np.arange(len(group.event)), events) for group in groups]
    return [ak.to_numpy(ak.flatten(member)) for member in ak.unzip(ak.cartesian(lists))]


def compute_offset(line, x, y, z):
    dz = z - line.vz
    return line.vx + line.tx * dz - x, line.vy + line.ty * dz - y


def compute_position_covariance(line, z):
    dz = z - line.vz
    return (
        line.x_x + dz * (2 * line.x_tx + dz * line.tx_tx),
        line.x_y + dz * (line.x_ty + line.y_tx + dz * line.tx_ty),
        line.y_y + dz * (2 * line.y_ty + dz * line.ty_ty),
    )


def project_covariance(covariance, tx, ty):
    xx, xy, xz, yy, yz, zz = covariance
    return xx + tx * (tx * zz - 2 * xz), xy - tx * yz - ty * xz + tx * ty * zz, yy + ty * (ty * zz - 2 * yz)


def compute_ip_chi2(line, vertex):
    x, y = compute_offset(line, vertex.vx, vertex.vy, vertex.vz)
    projected = project_covariance([vertex[name] for name in VERTEX], line.tx, line.ty)
    xx, xy, yy = map(np.add, compute_position_covariance(line, vertex.vz), projected, strict=True)
    return (x * x * yy - 2 * x * y * xy + y * y * xx) / (xx * yy - xy * xy)


def find_nearest_pv(line, pvs, events):
    rows, pv_rows = enumerate_rows(events, line, pvs)
    paired, pv = line.take(rows), pvs.take(pv_rows)
    x, y = compute_offset(paired, pv.vx, pv.vy, pv.vz)
    distance = x * x + y * y - (x * paired.tx + y * paired.ty) ** 2 / (1 + paired.tx**2 + paired.ty**2)
    counts = np.bincount(pvs.event, minlength=events)[line.event]
    first = np.searchsorted(pvs.event, np.arange(events))[line.event]
    return first + ak.to_numpy(ak.fill_none(ak.argmin(ak.unflatten(distance, counts), axis=1), 0))


def compute_closest_z(a, b):
    x, y = compute_offset(b, a.vx, a.vy, a.vz)
    tx, ty = b.tx - a.tx, b.ty - a.ty
    return a.vz - (x * tx + y * ty) / (tx * tx + ty * ty)


def compute_doca_chi2(a, b):
    z, nx, ny = compute_closest_z(a, b), a.ty - b.ty, b.tx - a.tx
    x, y = compute_offset(b, a.vx, a.vy, a.vz)
    xx, xy, yy = map(
        np.add, compute_position_covariance(a, z), compute_position_covariance(b, z), strict=True
    )
    return (x * nx + y * ny) ** 2 / (nx * nx * xx + 2 * nx * ny * xy + ny * ny * yy)


def invert_symmetric(xx, xy, xz, yy, yz, zz):
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    determinant = xx * a + xy * b + xz * c
    scale = np.where(determinant > 0, 1 / determinant, np.nan)
    return np.array([a, b, c, xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy]) * scale


def multiply_symmetric(matrix, vector):
    (xx, xy, xz, yy, yz, zz), (x, y, z) = matrix, vector
    return np.array([xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z])


def constrain_line(line, point):
    """A line forced through a point: its weight, offset, slope–position covariance, gain and new slopes."""
    (x, y), (xx, xy, yy), dz = (
        compute_offset(line, *point),
        compute_position_covariance(line, point[2]),
        point[2] - line.vz,
    )
    scale = 1 / (xx * yy - xy * xy)
    wxx, wxy, wyy = yy * scale, -xy * scale, xx * scale
    c = (
        line.x_tx + dz * line.tx_tx,
        line.y_tx + dz * line.tx_ty,
        line.x_ty + dz * line.tx_ty,
        line.y_ty + dz * line.ty_ty,
    )
    k = c[0] * wxx + c[1] * wxy, c[0] * wxy + c[1] * wyy, c[2] * wxx + c[3] * wxy, c[2] * wxy + c[3] * wyy
    return (wxx, wxy, wyy), (x, y), c, k, (line.tx - k[0] * x - k[1] * y, line.ty - k[2] * x - k[3] * y)


def fit_vertices(lines, seed):
    """Position, covariance and χ². Each iteration takes only the fits that have not converged."""
    size = seed.shape[1]
    position, covariance, chi2, active = seed.copy(), np.zeros((6, size)), np.zeros(size), np.arange(size)
    for _ in range(10):
        point, sums = position[:, active], np.zeros((10, len(active)))
        for line in lines:
            (wxx, wxy, wyy), (x, y), _, _, (tx, ty) = constrain_line(line, point)
            xz, yz, gx, gy = (
                -(wxx * tx + wxy * ty),
                -(wxy * tx + wyy * ty),
                wxx * x + wxy * y,
                wxy * x + wyy * y,
            )
            terms = wxx, wxy, xz, wyy, yz, -xz * tx - yz * ty, gx, gy, -gx * tx - gy * ty, gx * x + gy * y
            for total, term in zip(sums, terms, strict=True):
                total += term
        covariance[:, active] = inverted = invert_symmetric(*sums[:6])
        move = multiply_symmetric(inverted, sums[6:9])
        step = (move * sums[6:9]).sum(axis=0)
        position[:, active] = point + move
        chi2[active] = np.where(
            (step < 0.01) & (np.abs(position[2, active]) < 1e5), np.maximum(sums[9] - step, 0), np.nan
        )
        unconverged = np.flatnonzero(step >= 0.01)
        active, lines = active[unconverged], [line.take(unconverged) for line in lines]
        if not len(active):
            break
    return position, covariance, chi2
