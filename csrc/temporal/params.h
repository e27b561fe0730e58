// The parameters of the kernels that steady a stream's depth. Their references explain the
// method.
#pragma once

#include "core/view.h"
#include "lens/params.h"

namespace ffx {

// The planes of a history, of the evidence and of the limits, as in ffx/layouts/history.py.
enum HistoryPlane { kInverseDepth, kWeight, kConfidence, kNoise, kTrend, kCreep, kHistoryPlanes };
enum EvidencePlane {
  kColourChange,
  kBrightening,
  kContrast,
  kResamplingError,
  kDrift,
  kOutliers,
  kSurprise,
  kVotes,
  kOutlierVotes,
  kEvidencePlanes
};
enum LimitPlane { kMemory, kHold, kLimitPlanes };
constexpr int kCellBits = 2, kCellSide = 1 << kCellBits;

// The points of a fit must fit in a CUDA block's shared memory.
constexpr int kMaxMotionPoints = 512;

// Fits a camera's motion to points of known depth that were tracked in its images.
struct FitMotion {
  Plane<const float> xy, xy_before;  // (2, N)
  const float* depth;                // (N,)
  Plane<const float> whitening;      // (3, N)
  const Lens *lens, *lens_before;
  bool fisheye;
  const float* start;  // optional
  float* twist;
  float* before_from_now;  // 3 × 4
  Plane<float> predicted;  // (2, N)
};

// A frame's own result.
struct Measured {
  Plane<const float> depth, confidence;
};

// Carries a history to this frame's pixels, and compares the two.
struct WarpHistory : Measured {
  View<const float, 3> history;
  Plane<const int32_t> colour, colour_before;
  const Lens *lens, *lens_before;
  bool fisheye;
  int stride;                    // the lenses' pixels from one pixel of the planes to the next
  const float* before_from_now;  // 3 × 4
  const float* gains;            // of red, green and blue, from before to now
  View<float, 3> predicted;
  View<float, 3> evidence;  // (kEvidencePlanes, ⌈H / kCellSide⌉, W): means over a cell's rows
};

// Adds a frame to the history that was predicted for it.
struct UpdateHistory : Measured {
  View<const float, 3> predicted;
  View<const float, 3> limits;  // (kLimitPlanes, ⌈H / kCellSide⌉, ⌈W / kCellSide⌉)
  View<float, 3> history;
  Plane<float> steady_depth, steady_confidence;
};

// Applies what filtering did to every stride-th pixel to the pixels between them.
struct SpreadCorrection : Measured {
  Plane<const float> sampled_depth, depth_ratio, confidence_change;
  int stride;
  Plane<float> steady_depth, steady_confidence;
};

}  // namespace ffx
