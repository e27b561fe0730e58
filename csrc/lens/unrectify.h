#pragma once

#include "image/corners.h"
#include "lens/model.h"

namespace ffx::FFX_BACKEND {

template <bool Fisheye>
struct UnrectifyKernel : Unrectify {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Ray ray = unproject<Fisheye>(*lens, {to_float(at.columns()), splat(at.y)});
    const Ray in_view = transform(view_from_ray, ray);
    const Cell cell(flatten(in_view), inverse_depth.size[0], inverse_depth.size[1]);
    const SurfaceSample found = sample_surface(inverse_depth, view_confidence, cell, step);
    const Mask ahead = (ray.z > 0.f) & (in_view.z > 0.f) & (found.value > 0.f);
    at.store(depth.row(at.y), ahead ? ray.z / (in_view.z * found.value) : kNaN);
    at.store(confidence.row(at.y), ahead & cell.inside ? found.weight : 0.f);
  }
};

template <>
void run(const Unrectify& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    for_each_pixel(launch, p.depth.size[0], p.depth.size[1], 0, UnrectifyKernel<fisheye() == 1>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
