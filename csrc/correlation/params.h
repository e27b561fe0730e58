// The parameters of the kernels for a correlation volume, as in RAFT-Stereo (Lipson et al., 3DV
// 2021), and for convex upsampling.
#pragma once

#include "core/view.h"

namespace ffx {

constexpr int kChannelStep = 16;  // the floats in the widest vector
// Round limits, above RAFT-Stereo's radius of 4 and its 4 levels.
constexpr int kMaxRadius = 16;
constexpr int kMaxPyramidLevels = 6;

// Levels 1 and up of a row of the volume lie end to end, each half as long as the last.
FFX_SHARED_INLINE int level_start(int columns, int level) {
  int start = 0;
  for (int before = 1; before < level; ++before) start += columns >> before;
  return start;
}

struct Pyramid {
  Floats<4> volume, coarse;  // (B, H, W, W') and (B, H, W, all the other levels' lengths, or 1)
  int levels;
};
struct PoolVolume : Pyramid {};
struct LookUp : Pyramid {
  View<const float, 3> columns;  // (B, H, W)
  int radius;
  View<float, 4> samples;  // (B, H, W, levels × taps)
};
struct LookUpBackward {
  View<float, 4> grad_volume;
  View<const float, 3> columns;
  int levels, radius;
  View<const float, 4> grad_samples;
};

// The ToF term in the correlation volume: each point's weight goes to the eight cells around it.
struct SplatInputs {
  View<const float, 3> points;   // (B, N, 3): row, left column, right column
  View<const float, 2> weights;  // (B, N)
};
struct Splat : SplatInputs {
  View<const float, 4> volume;
  View<float, 4> summed;
};
struct SplatBackward : SplatInputs {
  View<const float, 4> grad_summed;
  View<float, 3> grad_points;
  View<float, 2> grad_weights;
};

// Correlates left features with right ones at given columns, storing no volume.
struct SampleInputs {
  Floats<4> left, right;         // (B, H, W, C) and (B, H, W', C); C is a multiple of 16
  View<const float, 4> columns;  // (B, K, H, W)
  int radius;                    // each column stands for 2 × radius + 1 taps, one pixel apart
};
struct SampleCorrelation : SampleInputs {
  View<float, 4> samples;  // (B, K × taps, H, W)
};
struct SampleCorrelationBackward : SampleInputs {
  View<const float, 4> grad_samples;
  View<float, 4> grad_left, grad_right;
};

// Σ softmax(logits) × taps, for each of S positions within a pixel.
struct BlendInputs {
  View<const float, 4> taps;  // (B, K, H, W)
  Floats<4> logits;           // (B, K × S, H, W)
};
struct SoftmaxBlend : BlendInputs {
  View<float, 4> blended;  // (B, S, H, W)
};
struct SoftmaxBlendBackward : BlendInputs {
  View<const float, 4> grad_blended;
  View<float, 4> grad_taps;
  Floats<4> grad_logits;
};

}  // namespace ffx
