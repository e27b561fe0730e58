// The rays of a block of a camera's pixels.
#pragma once

#include "lens/model.h"

namespace ffx::FFX_BACKEND {

template <bool Fisheye>
struct PixelRaysKernel : PixelRays {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Point pixel{to_float(at.columns()) + left, splat(at.y + top)};
    const Ray ray = normalised(unproject<Fisheye>(*lens, pixel));
    at.store(rays.row(0, at.y), ray.x);
    at.store(rays.row(1, at.y), ray.y);
    at.store(rays.row(2, at.y), ray.z);
  }
};

template <>
void run(const PixelRays& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    for_each_pixel(launch, p.rays.size[1], p.rays.size[2], 0, PixelRaysKernel<fisheye() == 1>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
