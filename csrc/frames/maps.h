// Pixel by pixel steps on full-size maps of disparity.
#pragma once

#include "core/logarithm.h"
#include "frames/common.h"

namespace ffx::FFX_BACKEND {

FFX_INLINE Float finite_or_zero(Float value) { return is_finite(value) ? value : 0.f; }

struct MergeTofKernel : MergeTof {
  static constexpr float kAgreementWeight = 0.4f, kMatchSigma = 0.2f, kHalfAgreementGap = 2.f;
  static constexpr float kMinFillWeight = 0.02f;

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Float own = at.load(matched.row(at.y)), unique = at.load(uniqueness.row(at.y));
    const Float weight = at.load(tof_weight.row(at.y));
    const Float gap = finite_or_zero(at.load(tof.row(at.y)) - own);
    const Float agreement = weight / (square(square(gap * (1.f / kHalfAgreementGap))) + 1.f);
    const Float precision = agreement / *tof_variance;
    const Float share =
        precision / max(unique * (1.f / (kMatchSigma * kMatchSigma)) + precision, 1e-9f);
    at.store(disparity.row(at.y),
             own + gap * ((unique == 0.f) & (weight > kMinFillWeight) ? 1.f : share));
    at.store(confidence.row(at.y), lerp(unique, agreement, splat(kAgreementWeight)));
  }
};

struct StackMapsKernel : StackMaps {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const auto store = [&](int c, Float disparity, Float confidence) FFX_LAMBDA {
      at.store(disparities.row(c, at.y), finite_or_zero(disparity));
      at.store(confidences.row(c, at.y), finite_or_zero(confidence));
    };
    const Float own = at.load(filtered.row(at.y));
    store(0, own, at.load(filtered_confidence.row(at.y)));
    store(1, at.load(raw.row(at.y)), at.load(uniqueness.row(at.y)));
    if (!tof.data) return store(2, own, Float{});
    const Int cell = min(at.columns(), at.width - 1) >> cell_bits;
    const Float weight = gather(tof_weight.row(at.y >> cell_bits), cell);
    store(2, weight > 0.f ? gather(tof.row(at.y >> cell_bits), cell) : own, weight);
  }
};

struct RelativeProbabilityKernel : RelativeProbability {
  static constexpr float kGaussianOdds = 0.4f;

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Float tolerance = share * at.load(disparity.row(at.y));
    const Float within = at.load(logit.row(at.y)) + at.load(shape.row(at.y)) * logarithm(tolerance);
    const Float small = exp_of_negative(-abs(within));
    const float sigma = uncertainty ? or_else(*uncertainty, 0.f) : 0.f;
    const Float odds =
        (within < 0.f ? 1.f / small : small) + kGaussianOdds * square(sigma / tolerance);
    at.store(probability.row(at.y), 1.f / (1.f + odds));
  }
};

template <>
void run(const MergeTof& p, const Launch& launch) {
  for_each_pixel(launch, p.matched.size[0], p.matched.size[1], 0, MergeTofKernel{p});
}

template <>
void run(const StackMaps& p, const Launch& launch) {
  for_each_pixel(launch, p.filtered.size[0], p.filtered.size[1], 0, StackMapsKernel{p});
}

template <>
void run(const RelativeProbability& p, const Launch& launch) {
  for_each_pixel(launch, p.disparity.size[0], p.disparity.size[1], 0, RelativeProbabilityKernel{p});
}

}  // namespace ffx::FFX_BACKEND
