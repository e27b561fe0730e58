// The soft argmin over a volume that is interpolated along its disparities, and never stored.
#pragma once

#include "core/kernel.h"
#include "volumes/params.h"

namespace ffx::FFX_BACKEND {

struct SoftArgminKernel : SoftArgmin {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2], last = logits.size[1] - 1;
    const float* first = logits.row(b, 0, y);
    const int64_t plane = int64_t{logits.size[2]} * at.width;
    const float scale = align_corners ? float(last) / max(count - 1, 1) : (last + 1.f) / count;
    const float offset = align_corners ? 0.f : 0.5f * scale - 0.5f;
    const auto logit = [&](int d) FFX_LAMBDA {
      const float position = clamp(d * scale + offset, 0.f, float(last));
      const int below = position;
      return lerp(at.load(first + below * plane), at.load(first + min(below + 1, last) * plane),
                  splat(position - below));
    };
    Float greatest = splat(-kHuge), peak{};
    for (int d = 0; d < count; ++d) {
      const Float own = logit(d);
      peak = own > greatest ? splat(d) : peak, greatest = max(own, greatest);
    }
    // Moments about the peak keep a narrow distribution's variance precise.
    Float total{}, sum{}, squares{};
    for (int d = 0; d < count; ++d) {
      const Float weight = exp_of_negative(logit(d) - greatest), distance = float(d) - peak;
      total += weight, sum += weight * distance, squares += weight * distance * distance;
    }
    at.store(mean.row(b, 0, y), peak + sum / total);
    at.store(deviation.row(b, 0, y), sqrt(max(Float{}, squares / total - square(sum / total))));
  }
};

template <>
void run(const SoftArgmin& p, const Launch& launch) {
  for_each_pixel_of(launch, p.logits.size, SoftArgminKernel{p});
}

}  // namespace ffx::FFX_BACKEND
