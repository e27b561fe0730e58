// One step of the recursive filter: a weighted mean of inliers, and a vote on outliers.
#pragma once

#include "temporal/innovation.h"

namespace ffx::FFX_BACKEND {

struct UpdateHistoryKernel : UpdateHistory {
  // ffx/reference/temporal.py explains these.
  static constexpr float kLoyalty = 3.f, kMinConfidenceGain = 0.25f, kMaxCreep = 48.f;
  static constexpr float kMinNoiseGain = 0.15f, kMaxNoiseGain = 0.5f, kMinNoise = 3e-4f;
  static constexpr float kChangeNoiseGain = 0.05f, kMaxConfidenceRatio = 1.25f;

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const auto load_predicted = [&](int plane)
                                    FFX_LAMBDA { return at.load(predicted.row(plane, at.y)); };
    const Int cell = min(at.columns(), at.width - 1) >> kCellBits;
    const Float memory = gather(limits.row(kMemory, at.y >> kCellBits), cell);
    const Float hold = gather(limits.row(kHold, at.y >> kCellBits), cell);
    const Float own_depth = at.load(depth.row(at.y)), measured = inverse_of(own_depth);
    const Float own_confidence = at.load(confidence.row(at.y));
    const Float sure = clamp(own_confidence, 0.f, 1.f), own_vote = vote(sure);
    const Float expected = load_predicted(kInverseDepth), was_sure = load_predicted(kConfidence);
    const Float noise = load_predicted(kNoise), trend = load_predicted(kTrend);
    const Float frames = load_predicted(kWeight) / vote(was_sure);
    const Innovation innovation(measured, expected, noise);

    const Float weight = min(frames, memory) * vote(was_sure);
    const Float defence = min(kLoyalty * weight, hold * vote(was_sure));
    const Mask is_held = innovation.is_outlier & (defence > own_vote);
    const Mask is_new = (innovation.is_outlier & !is_held) | !(weight > 0.f) | !(measured > 0.f);
    const Float gain = is_held ? 0.f : own_vote / (weight + own_vote);
    const Float steady = is_new ? measured : lerp(expected, measured, gain);
    const Float steady_sure = is_new ? sure : lerp(was_sure, sure, max(gain, kMinConfidenceGain));
    const Float left = is_held ? (defence - own_vote) * (1.f / kLoyalty) : weight + own_vote;

    const Float deviation =
        innovation.is_outlier ? innovation.gate : abs(innovation.relative - trend);
    const Float noise_gain =
        memory > 0.f ? clamp(1.f / (frames + 1.f), kMinNoiseGain, kMaxNoiseGain) : kChangeNoiseGain;
    const Mask known = (frames > 0.f) & (measured > 0.f);
    at.store(history.row(kInverseDepth, at.y), steady);
    at.store(history.row(kWeight, at.y), measured > 0.f ? (is_new ? own_vote : left) : 0.f);
    at.store(history.row(kConfidence, at.y), steady_sure);
    at.store(history.row(kNoise, at.y),
             known ? max(lerp(noise, deviation, noise_gain), kMinNoise) : 0.f);
    at.store(history.row(kTrend, at.y), known ? innovation.next_trend(trend) : 0.f);
    at.store(history.row(kCreep, at.y),
             known ? clamp(load_predicted(kCreep), -kMaxCreep, kMaxCreep) : 0.f);
    at.store(steady_depth.row(at.y), is_new ? own_depth : 1.f / steady);
    at.store(steady_confidence.row(at.y),
             is_new ? own_confidence : min(steady_sure, kMaxConfidenceRatio * sure));
  }
};

template <>
void run(const UpdateHistory& p, const Launch& launch) {
  for_each_pixel(launch, p.depth.size[0], p.depth.size[1], 0, UpdateHistoryKernel{p});
}

}  // namespace ffx::FFX_BACKEND
