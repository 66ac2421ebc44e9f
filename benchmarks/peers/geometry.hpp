// The peer's lines, vertices and vertex fit. The formulas are those of algorithms/reconstruction.
#pragma once
#include <algorithm>
#include <cmath>
#include <array>
#include <vector>

struct Vec {
  double x, y, z;
  Vec operator+(Vec o) const { return {x + o.x, y + o.y, z + o.z}; }
  Vec operator-(Vec o) const { return {x - o.x, y - o.y, z - o.z}; }
  double dot(Vec o) const { return x * o.x + y * o.y + z * o.z; }
  double norm() const { return std::sqrt(dot(*this)); }
  double perp() const { return std::sqrt(x * x + y * y); }
};

struct Sym2 { double xx, xy, yy; };

struct Sym3 {
  double xx, xy, xz, yy, yz, zz;
  Sym3 operator+(const Sym3& o) const { return {xx + o.xx, xy + o.xy, xz + o.xz, yy + o.yy, yz + o.yz, zz + o.zz}; }
  Vec operator*(Vec v) const { return {xx * v.x + xy * v.y + xz * v.z, xy * v.x + yy * v.y + yz * v.z, xz * v.x + yz * v.y + zz * v.z}; }
  Sym3 inverse() const {
    double a = yy * zz - yz * yz, b = xz * yz - xy * zz, c = xy * yz - xz * yy, det = xx * a + xy * b + xz * c;
    double s = det > 0 ? 1 / det : NAN;
    return {a * s, b * s, c * s, (xx * zz - xz * xz) * s, (xy * xz - xx * yz) * s, (xx * yy - xy * xy) * s};
  }
  Sym2 along(double tx, double ty) const {
    return {xx + tx * (tx * zz - 2 * xz), xy - tx * yz - ty * xz + tx * ty * zz, yy + ty * (ty * zz - 2 * yz)};
  }
};

struct Vertex { Vec at; Sym3 cov; double chi2 = 0; };

struct Line {
  Vec at;
  double tx, ty, x_x, x_y, y_y, x_tx, x_ty, y_tx, y_ty, tx_tx, tx_ty, ty_ty;
  Vec offset(Vec p) const { return {at.x + tx * (p.z - at.z) - p.x, at.y + ty * (p.z - at.z) - p.y, 0}; }
  Sym2 spread(double z) const {
    double d = z - at.z;
    return {x_x + d * (2 * x_tx + d * tx_tx), x_y + d * (x_ty + y_tx + d * tx_ty), y_y + d * (2 * y_ty + d * ty_ty)};
  }
};

inline double ip_chi2(const Line& l, const Vertex& v) {
  Vec r = l.offset(v.at);
  Sym2 a = l.spread(v.at.z), b = v.cov.along(l.tx, l.ty);
  double xx = a.xx + b.xx, xy = a.xy + b.xy, yy = a.yy + b.yy, det = xx * yy - xy * xy;
  return det > 0 && xx > 0 ? (r.x * r.x * yy - 2 * r.x * r.y * xy + r.y * r.y * xx) / det : NAN;
}

inline int nearest(Vec at, double tx, double ty, const std::vector<Vertex>& pvs) {
  int best = -1;
  double least = INFINITY, scale = 1 / (1 + tx * tx + ty * ty);
  for (int i = 0; i < int(pvs.size()); ++i) {
    Vec d = at - pvs[i].at;
    double x = d.x - tx * d.z, y = d.y - ty * d.z, along = x * tx + y * ty, ip2 = x * x + y * y - along * along * scale;
    if (ip2 < least) least = ip2, best = i;
  }
  return best;
}

inline double closest_z(const Line& a, const Line& b) {
  Vec r = b.offset(a.at);
  double tx = b.tx - a.tx, ty = b.ty - a.ty, opening = tx * tx + ty * ty;
  return opening > 0 ? a.at.z - (r.x * tx + r.y * ty) / opening : a.at.z;
}

inline double doca_chi2(const Line& a, const Line& b) {
  double z = closest_z(a, b), nx = a.ty - b.ty, ny = b.tx - a.tx;
  Vec r = b.offset(a.at);
  Sym2 s = a.spread(z), t = b.spread(z);
  double gap = r.x * nx + r.y * ny;
  return gap * gap / (nx * nx * (s.xx + t.xx) + 2 * nx * ny * (s.xy + t.xy) + ny * ny * (s.yy + t.yy));
}

// A line forced through a point: its weight, offset, slope–position covariance, gain and new slopes.
struct Forced {
  Sym2 w;
  Vec r;
  double c[4], k[4], tx, ty;
  Forced(const Line& l, Vec p) : r(l.offset(p)) {
    Sym2 s = l.spread(p.z);
    double det = s.xx * s.yy - s.xy * s.xy, scale = det > 0 && s.xx > 0 ? 1 / det : NAN, d = p.z - l.at.z;
    w = {s.yy * scale, -s.xy * scale, s.xx * scale};
    c[0] = l.x_tx + d * l.tx_tx, c[1] = l.y_tx + d * l.tx_ty, c[2] = l.x_ty + d * l.tx_ty, c[3] = l.y_ty + d * l.ty_ty;
    k[0] = c[0] * w.xx + c[1] * w.xy, k[1] = c[0] * w.xy + c[1] * w.yy;
    k[2] = c[2] * w.xx + c[3] * w.xy, k[3] = c[2] * w.xy + c[3] * w.yy;
    tx = l.tx - k[0] * r.x - k[1] * r.y, ty = l.ty - k[2] * r.x - k[3] * r.y;
  }
};

template <size_t N>
Vertex fit(const std::array<const Line*, N>& lines, Vec seed) {
  Vertex v{seed, {}, 0};
  for (int iteration = 1;; ++iteration) {
    Sym3 m{};
    Vec g{};
    double chi2 = 0;
    for (const Line* l : lines) {
      Forced f(*l, v.at);
      double xz = -(f.w.xx * f.tx + f.w.xy * f.ty), yz = -(f.w.xy * f.tx + f.w.yy * f.ty);
      double gx = f.w.xx * f.r.x + f.w.xy * f.r.y, gy = f.w.xy * f.r.x + f.w.yy * f.r.y;
      m = m + Sym3{f.w.xx, f.w.xy, xz, f.w.yy, yz, -xz * f.tx - yz * f.ty};
      g = g + Vec{gx, gy, -gx * f.tx - gy * f.ty};
      chi2 += gx * f.r.x + gy * f.r.y;
    }
    v.cov = m.inverse();
    Vec move = v.cov * g;
    double step = move.dot(g);
    v.at = v.at + move;
    v.chi2 = step < 0.01 && std::abs(v.at.z) < 1e5 ? std::max(chi2 - step, 0.0) : NAN;
    if (!(step >= 0.01) || iteration == 10) return v;
  }
}
