// Carries the filter's corrections from its samples of a large frame to the pixels between them.
#pragma once

#include "image/bilinear.h"
#include "temporal/innovation.h"

namespace ffx::FFX_BACKEND {

struct SpreadCorrectionKernel : SpreadCorrection {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const float per_stride = 1.f / stride;
    const int width = sampled_depth.size[1];
    const Cell cell({to_float(at.columns()) * per_stride, splat(at.y * per_stride)},
                    sampled_depth.size[0], width);
    const Float own = at.load(depth.row(at.y)), own_confidence = at.load(confidence.row(at.y));
    Float samples[4], ratios[4];
    fetch_corners(sampled_depth, cell, samples);
    fetch_corners(depth_ratio, cell, ratios);

    // The sample that measured most nearly the same depth shows the same surface, if any does.
    Float least = splat(kHuge), anchor = splat(1.f);
    Int offset{};
    FFX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Mask is_better = abs(samples[i] - own) < least;
      least = is_better ? abs(samples[i] - own) : least;
      anchor = is_better ? ratios[i] : anchor;
      offset = is_better ? cell.offset(i) : offset;
    }
    FFX_UNROLL
    for (int i = 0; i < 4; ++i) {
      ratios[i] =
          same_surface(samples[i], own) & same_surface(ratios[i], anchor) ? ratios[i] : anchor;
    }
    const Mask found = (least <= kSameSurface * own) & is_finite(own);
    const Float change = gather(confidence_change.data, cell.row * width + cell.column + offset);
    at.store(steady_depth.row(at.y), found ? own * cell.blend(ratios) : own);
    at.store(steady_confidence.row(at.y),
             found ? clamp(own_confidence + change, 0.f, 1.f) : own_confidence);
  }
};

template <>
void run(const SpreadCorrection& p, const Launch& launch) {
  for_each_pixel(launch, p.depth.size[0], p.depth.size[1], 0, SpreadCorrectionKernel{p});
}

}  // namespace ffx::FFX_BACKEND
