// Instance normalisation. A team takes a plane, and sums it row by row, which keeps sums precise.
#pragma once

#include "core/kernel.h"
#include "dense/params.h"

namespace ffx::FFX_BACKEND {

struct InstanceNormKernel : InstanceNorm {
  template <class Term>
  FFX_INLINE float mean_of(const float* row, const Term& term) const {
    const int height = features.size[2], width = features.size[3];
    Float total{};
    for (int y = 0; y < height; ++y, row += width) {
      Float sum{};
      for (int x = team_offset(); x < width; x += kTeamLanes) {
        sum += x + lane_index() < width ? term(load_clamped(row, x, width)) : 0.f;
      }
      total += sum;
    }
    return team_sum(total) / height / width;
  }

  FFX_INLINE void operator()(int index, int) const {
    const float* plane = features.row(index / features.size[1], index % features.size[1], 0);
    const float mean = mean_of(plane, [](Float value) FFX_LAMBDA { return value; });
    const float variance =
        mean_of(plane, [&](Float value) FFX_LAMBDA { return square(value - mean); });
    const float scale = 1.f / sqrt(variance + epsilon);
    const int count = features.size[2] * features.size[3];
    float* to = result.data + (plane - features.data);
    for (int i = team_offset(); i < count; i += kTeamLanes) {
      store_up_to(to + i, (load_clamped(plane, i, count) - mean) * scale, count - i);
    }
  }
};

template <>
void run(const InstanceNorm& p, const Launch& launch) {
  for_each_team_by_rows(launch, p.features.size[0] * p.features.size[1], 1, InstanceNormKernel{p});
}

}  // namespace ffx::FFX_BACKEND
