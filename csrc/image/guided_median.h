#pragma once

#include "core/kernel.h"
#include "image/params.h"

namespace ffx::FFX_BACKEND {

struct GuidedMedianKernel : GuidedMedian {
  static constexpr int kRadius = 2, kSide = 2 * kRadius + 1, kTaps = kSide * kSide;
  static constexpr int kMostHalvings = 12;
  static constexpr float kLeastAffinity = 1e-3f;  // so that a pixel unlike any tap is still filled

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Int own_colour = at.load(colour.row(at.y));
    const float per_colour = 1.f / colour_scale;
    Float values[kTaps], weights[kTaps];
    Float total{}, affinities{}, low = splat(kHuge), high = splat(-kHuge);
    FFX_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const int y = clamp(at.y + (tap / kSide - kRadius) * spacing, 0, value.size[0] - 1);
      const int dx = (tap % kSide - kRadius) * spacing;
      const Float unlike = to_float(byte_distance(at.load(colour.row(y), dx), own_colour));
      const Float affinity = falloff(unlike * per_colour) + kLeastAffinity;
      const Float tap_value = at.load(value.row(y), dx), tap_weight = at.load(weight.row(y), dx);
      const Mask counts = (tap_weight > 0.f) & is_finite(tap_value);
      values[tap] = counts ? tap_value : kNaN;
      weights[tap] = counts ? affinity * tap_weight : 0.f;
      low = min(values[tap], low);
      high = max(values[tap], high);
      total += weights[tap];
      affinities += affinity;
    }

    // The median need only be bracketed to the tolerance: on smooth surfaces it already is.
    FFX_NO_UNROLL
    for (int halving = 0; halving < kMostHalvings; ++halving) {
      const Mask open = high - low > tolerance;
      if (!any(open)) break;
      const Float middle = 0.5f * (low + high);
      Float below[2] = {};
      FFX_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        below[tap % 2] += values[tap] <= middle ? weights[tap] : 0.f;
      }
      const Mask is_lower = below[0] + below[1] >= 0.5f * total;
      high = open & is_lower ? middle : high;
      low = open & !is_lower ? middle : low;
    }

    const Float median = 0.5f * (low + high);
    Float near_weight{}, near_offset{};
    FFX_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const Float offset = values[tap] - median;
      const Mask near = abs(offset) <= tolerance;
      near_weight += near ? weights[tap] : 0.f;
      near_offset += near ? weights[tap] * offset : 0.f;
    }
    const Float mean = median + near_offset / max(near_weight, kTiny);
    at.store(filtered.row(at.y), total > 0.f ? mean : at.load(value.row(at.y)));
    at.store(support.row(at.y), near_weight / affinities);
  }
};

template <>
void run(const GuidedMedian& p, const Launch& launch) {
  const int reach = GuidedMedianKernel::kRadius * p.spacing;
  for_each_pixel(launch, p.value.size[0], p.value.size[1], reach, GuidedMedianKernel{p});
}

}  // namespace ffx::FFX_BACKEND
