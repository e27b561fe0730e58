#pragma once

#include "lens/corners.h"

namespace ffx::FFX_BACKEND {

template <bool Fisheye>
struct UnrectifyKernel : Unrectify {
  static FFX_INLINE Float nearest(const Cell& cell, const Float (&corners)[4]) {
    const Mask right = cell.across > 0.5f;
    return cell.below > 0.5f ? (right ? corners[3] : corners[2]) : (right ? corners[1] : corners[0]);
  }

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Ray ray = unproject<Fisheye>(*lens, {to_float(at.columns()), splat(at.y)});
    const Ray in_view = transform(view_from_ray, ray);
    const Cell cell(flatten(in_view), inverse_depth.size[0], inverse_depth.size[1]);
    Float values[4], confidences[4];
    fetch_corners(inverse_depth, cell, values);
    fetch_corners(view_confidence, cell, confidences);

    // Blending across a depth edge would leave points floating between the two surfaces.
    const Float anchor = nearest(cell, values);
    FFX_UNROLL
    for (int i = 0; i < 4; ++i) values[i] = abs(values[i] - anchor) <= step ? values[i] : anchor;
    const Float blended = lerp(lerp(values[0], values[1], cell.across),
                               lerp(values[2], values[3], cell.across), cell.below);

    const Mask ahead = (ray.z > 0.f) & (in_view.z > 0.f) & (blended > 0.f);
    at.store(depth.row(at.y), ahead ? ray.z / (in_view.z * blended) : kNaN);
    at.store(confidence.row(at.y), ahead & cell.inside ? nearest(cell, confidences) : 0.f);
  }
};

template <>
void run(const Unrectify& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    for_each_pixel(launch, p.depth.size[0], p.depth.size[1], 0, UnrectifyKernel<fisheye() == 1>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
