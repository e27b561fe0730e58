// OpenCV's lens models, in both directions: the rational extension of Brown-Conrady, and the
// fisheye model of Kannala and Brandt (TPAMI 2006).
#pragma once

#include "core/kernel.h"
#include "lens/params.h"

namespace ffx::FFX_BACKEND {

struct Ray {
  Float x, y, z;
};

FFX_INLINE Ray transform(const float* m, Ray v) {
  return {m[0] * v.x + m[1] * v.y + m[2] * v.z, m[3] * v.x + m[4] * v.y + m[5] * v.z,
          m[6] * v.x + m[7] * v.y + m[8] * v.z};
}

FFX_INLINE Ray normalised(Ray v) {
  const Float scale = 1.f / sqrt(v.x * v.x + v.y * v.y + v.z * v.z);
  return {v.x * scale, v.y * scale, v.z * scale};
}

FFX_INLINE Ray lift(Point p) { return {p.x, p.y, splat(1.f)}; }

FFX_INLINE Point flatten(Ray v) {
  const Float per_z = 1.f / v.z;
  return {v.x * per_z, v.y * per_z};
}

// Where a lens moves a point of the ideal image, which is a pinhole's or an equidistant one.
struct Distortion {
  Point moved;
  Float scale, slope;  // the radial factor, and its derivative by the squared radius
};

template <bool Fisheye>
FFX_INLINE Distortion distort(const Lens& lens, Point p) {
  const float* k = lens.radial;
  const Float r2 = p.x * p.x + p.y * p.y;
  if constexpr (Fisheye) {
    const Float scale = 1.f + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3])));
    const Float slope = k[0] + r2 * (2 * k[1] + r2 * (3 * k[2] + r2 * (4 * k[3])));
    return {{p.x * scale, p.y * scale}, scale, slope};
  } else {
    const float *t = lens.tangential, *s = lens.prism;
    const Float per_denominator = 1.f / (1.f + r2 * (k[3] + r2 * (k[4] + r2 * k[5])));
    const Float scale = (1.f + r2 * (k[0] + r2 * (k[1] + r2 * k[2]))) * per_denominator;
    const Float numerator_slope = k[0] + r2 * (2 * k[1] + r2 * (3 * k[2]));
    const Float denominator_slope = k[3] + r2 * (2 * k[4] + r2 * (3 * k[5]));
    const Float along = scale + 2.f * (t[0] * p.y + t[1] * p.x);
    return {{p.x * along + r2 * (t[1] + s[0] + r2 * s[1]),
             p.y * along + r2 * (t[0] + s[2] + r2 * s[3])},
            scale,
            (numerator_slope - scale * denominator_slope) * per_denominator};
  }
}

// The pixel that sees a ray; NaN if the model does not reach that far.
template <bool Fisheye>
FFX_INLINE Point project(const Lens& lens, Ray ray) {
  Float scale;
  if constexpr (Fisheye) {
    const Float radius = max(sqrt(ray.x * ray.x + ray.y * ray.y), 1e-12f);
    scale = atan2(radius, ray.z) / radius;
  } else {
    scale = ray.z > 0.f ? 1.f / ray.z : kNaN;
  }
  scale = (ray.x * ray.x + ray.y * ray.y) * scale * scale <= lens.limit ? scale : kNaN;
  const Point moved = distort<Fisheye>(lens, {ray.x * scale, ray.y * scale}).moved;
  return flatten(transform(lens.pixel_from_distorted, lift(moved)));
}

// The ray of a pixel, by Newton's method with the radial part of the Jacobian.
template <bool Fisheye>
FFX_INLINE Ray unproject(const Lens& lens, Point pixel) {
  constexpr int kMaxIterations = 12;  // a round cap; the loop ends as soon as it has converged
  constexpr float kSquaredTolerance = 1e-12f;  // 1e-6 focal lengths, near float32's precision
  constexpr float kInsideLimit = 0.98f;        // stays off the fold, where the Jacobian is singular
  const Point target = flatten(transform(lens.distorted_from_pixel, lift(pixel)));
  Point p = target;
  FFX_NO_UNROLL
  for (int step = 0; step < kMaxIterations; ++step) {
    const Float inwards = sqrt(min(kInsideLimit * lens.limit / (p.x * p.x + p.y * p.y), 1.f));
    p = {p.x * inwards, p.y * inwards};
    const Distortion d = distort<Fisheye>(lens, p);
    const Float ex = d.moved.x - target.x, ey = d.moved.y - target.y;
    if (step == kMaxIterations - 1 || !any(ex * ex + ey * ey > kSquaredTolerance)) break;
    const Float radial_rate = d.scale + 2.f * d.slope * (p.x * p.x + p.y * p.y);
    const Float along = 2.f * d.slope * (p.x * ex + p.y * ey) / radial_rate;
    const Float per_scale = 1.f / d.scale;
    p = {p.x - (ex - along * p.x) * per_scale, p.y - (ey - along * p.y) * per_scale};
  }
  if constexpr (Fisheye) {
    const Float angle = max(sqrt(p.x * p.x + p.y * p.y), 1e-12f);
    const Phasor turn = unit_phasor(angle * (0.5f / kPi));
    return {p.x * turn.im / angle, p.y * turn.im / angle, turn.re};
  } else {
    return lift(p);
  }
}

}  // namespace ffx::FFX_BACKEND
