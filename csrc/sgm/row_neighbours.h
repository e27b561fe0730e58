#pragma once

#include "core/kernel.h"
#include "sgm/params.h"

namespace ffx::FFX_BACKEND {

struct RowNeighboursKernel : RowNeighbours {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const float *values = value.row(at.y), *weights = weight.row(at.y);
    FFX_UNROLL
    for (int side = 0; side < 2; ++side) {
      Float found = splat(kNaN);
      const int furthest = min(reach, side ? at.width - 1 - at.x : at.x + kLanes - 1);
      for (int step = 0; step <= furthest && any(found != found); ++step) {
        const int x = side ? at.x + step : at.x - step;
        const Mask take = (found != found) & (load_clamped(weights, x, at.width) > 0.f);
        found = take ? load_clamped(values, x, at.width) : found;
      }
      at.store(nearest.row(side, at.y), found);
    }
  }
};

template <>
void run(const RowNeighbours& p, const Launch& launch) {
  for_each_pixel(launch, p.value.size[0], p.value.size[1], 0, RowNeighboursKernel{p});
}

}  // namespace ffx::FFX_BACKEND
