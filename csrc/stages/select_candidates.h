// Scores a stage's candidates, and chooses among them.
#pragma once

#include "candidates/choice.h"
#include "stages/common.h"

namespace ffx::FFX_BACKEND {

constexpr float kCorrectionScale = 0.3f, kGateOffset = 1.5f, kGateScale = 2.f;
constexpr int kLearnedEmbedding = kEmbedding - 3;

// An embedding whose last three channels are colour.
struct EmbeddingRows {
  const float *learned, *colour;
  int64_t plane;

  FFX_INLINE const float* operator()(int c) const {
    return c < kLearnedEmbedding ? learned + c * plane : colour + (c - kLearnedEmbedding) * plane;
  }
};

struct LogitsKernel : SelectCandidates {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const int count = sources.count, height = head.size[2], kinds = cue_kinds;
    const int there = y + sources.down[k], right = sources.right[k];
    const int64_t plane = int64_t{height} * head.size[3];
    const EmbeddingRows own{head.row(b, count, y), colour.row(b, 0, y), plane};
    const EmbeddingRows other{row_near(head, b, count, there), row_near(colour, b, 0, there),
                              plane};
    const float* trust = row_near(head, b, count + kLearnedEmbedding + sources.map[k], there);
    const float *bias = head.row(b, k, y), *gates = head.row(b, head.size[1] - 1 - kinds, y);
    const float* cue = cues.row(b, count + k, y);
    float* result = written_logits.row(b, k, y);
    return [=](auto at) FFX_LAMBDA {
      Float logit = affinity_of(at, own, other, trust, there, height, right) + at.load(bias);
      for (int i = 0; i < kinds; ++i) {
        const Float gate = kGateOffset + kGateScale * at.load(gates + i * plane);
        logit += at.load(cue + i * count * plane) * gate;
      }
      at.store(result, logit);
    };
  }
};

template <int Capacity>
struct SelectKernel : SelectCandidates {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / logits.size[2], y = at.y % logits.size[2];
    const auto choice = choice_at<Capacity>(*this, at);
    const Float correction = at.load(head.row(b, head.size[1] - 1, y)),
                own_spread = choice.spread();
    at.store(disparity.row(b, 0, y), choice.chosen + kCorrectionScale * tolerance * correction);
    at.store(spread.row(b, 0, y), own_spread);
    at.store(uncertainty.row(b, 0, y), squash(own_spread));
  }
};

template <>
void run(const SelectCandidates& p, const Launch& launch) {
  for_each_channel_of(launch, p.logits.size, p.sources.reach, LogitsKernel{p});
  run_choice<SelectKernel>(p, launch);
}

}  // namespace ffx::FFX_BACKEND
