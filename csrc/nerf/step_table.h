#pragma once

#include "core/group.h"
#include "core/quad.h"
#include "nerf/params.h"

namespace ffx::FFX_BACKEND {

struct StepTableKernel : StepTable {
  static constexpr int kEntries = 4096;

  FFX_INLINE void operator()(const Group& group) const {
    const int begin = group.index * kEntries;
    group.each_run(min(kEntries, entries - begin), [&](int item) {
      const int64_t first = begin + item;
      const auto part = [&](int i) { return square(load(grad + 4 * first + i * kLanes)); };
      const Float now = 0.25f * pair_sums(pair_sums(part(0), part(1)), pair_sums(part(2), part(3)));
      const Mask touched = (now > kTiny) & (now <= kHuge);
      if (!any(touched)) return;

      const Float before = load(squares + first);
      const Float after = before > 0.f ? lerp(now, before, splat(memory)) : now;
      store_up_to(squares + first, touched ? after : before, kLanes);
      const Float scale = touched ? rate / sqrt(after) : Float{};
      const Float kept = touched ? splat(1.f - rate * decay) : splat(1.f);
      FFX_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        float* entry = table + 4 * (first + i);
        const Quad finite = each_finite(load_quad(grad + 4 * (first + i)));
        store_quad(entry, lane(kept, i) * load_quad(entry) - lane(scale, i) * finite);
      }
    });
  }

  // Zero times a gradient that was skipped for being NaN must be zero.
  FFX_INLINE static Quad each_finite(Quad quad) {
    return each_part(quad, [](Float x) { return is_finite(x) ? x : Float{}; });
  }
};

template <>
void run(const StepTable& p, const Launch& launch) {
  for_each_group(launch, ceil_div(p.entries, StepTableKernel::kEntries), 0, StepTableKernel{p});
}

}  // namespace ffx::FFX_BACKEND
