#pragma once

#include "candidates/params.h"
#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

// Places past the last candidate are filled with the first, at no weight.
template <int Capacity>
struct Choice {
  Float value[Capacity], weight[Capacity];
  Float total{}, median = splat(kHuge), near_total{}, chosen;
  float per_tolerance;

  template <class At>
  FFX_INLINE Choice(const Choosing& p, At at, int b, int y) : per_tolerance(1.f / p.tolerance) {
    const int count = p.logits.size[1];
    Float greatest = splat(-kHuge);
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      value[k] = at.load(p.candidates.row(b, k < count ? k : 0, y));
      weight[k] = at.load(p.logits.row(b, k < count ? k : 0, y));
      greatest = max(weight[k], greatest);
      // There are more planes than the processor's own prefetcher follows.
      prefetch(p.candidates.row(b, k < count ? k : 0, y) + at.x, 192, 0);
      prefetch(p.logits.row(b, k < count ? k : 0, y) + at.x, 192, 0);
    }
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      total += weight[k] = k < count ? exp_of_negative(weight[k] - greatest) : Float{};
    }
    Float too_low = splat(-kHuge);
    FFX_NO_UNROLL
    for (int j = 0; j < count; ++j) {
      const Float tried = at.load(p.candidates.row(b, j, y));
      if (!any((tried > too_low) & (tried < median))) continue;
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
      near_total += near(k);
      offset += near(k) * (value[k] - median);
    }
    chosen = median + offset / near_total;
  }

  FFX_INLINE Float near(int k) const {
    return weight[k] * falloff(square((value[k] - median) * per_tolerance));
  }
};

template <int Capacity>
struct ChooseKernel : Choose {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2];
    const Choice<Capacity> choice(*this, at, b, y);
    Float apart{};
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k)
      apart += choice.weight[k] * abs(choice.value[k] - choice.chosen);
    at.store(chosen.row(b, 0, y), choice.chosen);
    at.store(spread.row(b, 0, y), apart / choice.total);
  }
};

template <int Capacity>
struct ChooseBackwardKernel : ChooseBackward {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2];
    const Choice<Capacity> choice(*this, at, b, y);
    const Float scale = at.load(grad_chosen.row(b, 0, y)) / choice.near_total;
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      if (k >= logits.size[1]) break;
      at.store(grad_logits.row(b, k, y),
               scale * choice.near(k) * (choice.value[k] - choice.chosen));
    }
  }
};

template <template <int> class Kernel, class Params>
void run_choice(const Params& p, const Launch& launch) {
  const int count = p.logits.size[1];
  with_constant<6, 24, kMostChoices>(
      count <= 6    ? 6
      : count <= 24 ? 24
                    : kMostChoices,
      [&](auto n) { for_each_pixel_of(launch, p.logits.size, Kernel<n()>{p}); });
}

template <>
void run(const Choose& p, const Launch& launch) {
  run_choice<ChooseKernel>(p, launch);
}

template <>
void run(const ChooseBackward& p, const Launch& launch) {
  run_choice<ChooseBackwardKernel>(p, launch);
}

}  // namespace ffx::FFX_BACKEND
