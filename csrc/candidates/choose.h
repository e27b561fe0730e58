// The op `choose`, and its gradient.
#pragma once

#include "candidates/choice.h"

namespace ffx::FFX_BACKEND {

template <int Capacity>
struct ChooseKernel : Choose {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2];
    const auto choice = choice_at<Capacity>(*this, at);
    at.store(chosen.row(b, 0, y), choice.chosen);
    at.store(spread.row(b, 0, y), choice.spread());
  }
};

template <int Capacity>
struct ChooseBackwardKernel : ChooseBackward {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2];
    const auto choice = choice_at<Capacity>(*this, at);
    const Float scale = at.load(grad_chosen.row(b, 0, y)) / choice.inlier_total;
    FFX_UNROLL
    for (int k = 0; k < Capacity; ++k) {
      if (k >= logits.size[1]) break;
      at.store(grad_logits.row(b, k, y),
               scale * choice.inlier_weight(k) * (choice.value[k] - choice.chosen));
    }
  }
};

template <>
void run(const Choose& p, const Launch& launch) {
  run_choice<ChooseKernel>(p, launch);
}

template <>
void run(const ChooseBackward& p, const Launch& launch) {
  run_choice<ChooseBackwardKernel>(p, launch);
}

}  // namespace ffx::FFX_BACKEND
