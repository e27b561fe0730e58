// The softmax-weighted mean of those candidates that lie near their weighted median.
#pragma once

#include "candidates/params.h"
#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

// Slots past the last candidate are filled with the first, at no weight.
template <int Capacity>
struct Choice {
  Float value[Capacity], weight[Capacity];
  Float total{}, median = splat(kHuge), inlier_total{}, chosen;
  float per_tolerance;

  // Takes functions that give the k-th candidate and its logit.
  template <class Candidate, class Logit>
  FFX_INLINE Choice(int count, float tolerance, const Candidate& candidate, const Logit& logit)
      : per_tolerance(1.f / tolerance) {
    Float max_logit = splat(-kHuge);
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      value[k] = candidate(k < count ? k : 0), weight[k] = logit(k < count ? k : 0);
      max_logit = max(weight[k], max_logit);
    }
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      total += weight[k] = k < count ? exp_of_negative(weight[k] - max_logit) : Float{};
    }
    // The weighted median is the smallest candidate with half of the weight at or below it.
    Float too_low = splat(-kHuge);
    FFX_NO_UNROLL
    for (int j = 0; j < count; ++j) {
      const Float tried = candidate(j);
      // A mispredicted branch costs more than a few candidates' sum.
      if (Capacity > 6 && !any((tried > too_low) & (tried < median))) continue;
      Float below[4] = {};
      FFX_UNROLL
      for (int k = 0; k < Capacity; ++k) below[k % 4] += value[k] <= tried ? weight[k] : 0.f;
      const Mask enough = (below[0] + below[1]) + (below[2] + below[3]) >= 0.5f * total;
      median = enough ? min(tried, median) : median;
      too_low = enough ? too_low : max(tried, too_low);
    }
    Float offset{};
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      inlier_total += inlier_weight(k);
      offset += inlier_weight(k) * (value[k] - median);
    }
    chosen = median + offset / inlier_total;
  }

  FFX_INLINE Float inlier_weight(int k) const {
    return weight[k] * falloff(square((value[k] - median) * per_tolerance));
  }

  // The weighted mean distance of all candidates from the choice.
  FFX_INLINE Float spread() const {
    Float deviation{};
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) deviation += weight[k] * abs(value[k] - chosen);
    return deviation / total;
  }
};

// The choice at some pixels of a grid that has a row for each row of the batch.
template <int Capacity, class At>
FFX_INLINE Choice<Capacity> choice_at(const ChoiceInputs& p, At at) {
  const int b = at.y / p.logits.size[2], y = at.y % p.logits.size[2];
  const int64_t plane = int64_t{p.logits.size[2]} * at.width;
  const auto reader = [&](const float* first) FFX_LAMBDA {
    return [=](int k) FFX_LAMBDA {
      // There are more planes than the processor's own prefetcher follows.
      prefetch(first + k * plane + at.x, kPrefetchBytes, 0);
      return at.load(first + k * plane);
    };
  };
  return Choice<Capacity>(p.logits.size[1], p.tolerance, reader(p.candidates.row(b, 0, y)),
                          reader(p.logits.row(b, 0, y)));
}

// Runs Kernel<capacity>{p} over the pixels. 6 and 24 hold the candidates of the networks' two
// largest stages.
template <template <int> class Kernel, class Params>
void run_choice(const Params& p, const Launch& launch) {
  const int count = p.logits.size[1], capacity = count <= 6 ? 6 : count <= 24 ? 24 : kMaxCandidates;
  with_constant<6, 24, kMaxCandidates>(
      capacity, [&](auto n) { for_each_pixel_of(launch, p.logits.size, Kernel<n()>{p}); });
}

}  // namespace ffx::FFX_BACKEND
