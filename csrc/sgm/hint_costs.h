#pragma once

#include "core/kernel.h"
#include "sgm/params.h"

namespace ffx::FFX_BACKEND {

// The grid has a row for each cell and a column for each candidate. At a depth edge the hints
// disagree, and both surfaces stay cheap.
struct HintCostsKernel : HintCosts {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int height = candidate.size[0], width = candidate.size[1];
    const int cell_y = at.y / width, cell_x = at.y % width;
    const Float index = to_float(at.columns());
    Float support{};
    float total = 0.f;
    FFX_UNROLL
    for (int tap = 0; tap < 9; ++tap) {
      const int dy = tap / 3 - 1, dx = tap % 3 - 1;
      const int cell = clamp(cell_y + dy, 0, height - 1) * width + clamp(cell_x + dx, 0, width - 1);
      const float share = (dy ? 0.25f : 0.5f) * (dx ? 0.25f : 0.5f);
      const float trust = share * clamp(weight.data[cell], 0.f, 1.f);
      const Float apart = (index - candidate.data[cell]) * (1.f / spread.data[cell]);
      support += trust * falloff(0.5f * apart * apart);
      total += trust;
    }
    // The root lets a minority of the hints count for much.
    const Float cost = strength * (sqrt(total) - sqrt(support));
    at.store(costs.row(cell_y, cell_x), to_int(max(cost, 0.f) + 0.5f));
  }
};

template <>
void run(const HintCosts& p, const Launch& launch) {
  const int* size = p.costs.size;
  for_each_pixel(launch, size[0] * size[1], size[2], 0, HintCostsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
