// How a frame's depth differs from its prediction.
#pragma once

#include "core/kernel.h"
#include "temporal/params.h"

namespace ffx::FFX_BACKEND {

// ffx/reference/temporal.py explains these.
constexpr float kSameSurface = 0.03f, kGatePerNoise = 4.f, kMaxGate = 0.3f;
constexpr float kMinVote = 0.02f, kTrendGain = 0.3f;

FFX_INLINE Float vote(Float confidence) { return square(confidence) + kMinVote; }

FFX_INLINE Float inverse_of(Float depth) {
  return (depth > 0.f) & is_finite(depth) ? 1.f / depth : kNaN;
}

FFX_INLINE Mask same_surface(Float value, Float anchor) {
  return abs(value - anchor) <= kSameSurface * anchor;
}

struct Innovation {
  Float relative, gate;
  Mask is_outlier;

  // No initialiser list: nvcc also compiles that for the host, where `max` does not exist.
  FFX_INLINE Innovation(Float measured, Float predicted, Float noise) {
    relative = (measured - predicted) / max(measured, predicted);
    gate = clamp(kGatePerNoise * noise, kSameSurface, kMaxGate);
    is_outlier = abs(relative) > gate;
  }

  FFX_INLINE Float next_trend(Float trend) const {
    return trend + kTrendGain * ((is_outlier ? 0.f : relative) - trend);
  }
};

}  // namespace ffx::FFX_BACKEND
