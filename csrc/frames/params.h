// The parameters of the pipeline's fused steps. ffx/ops/fused explains them, and their constants.
#pragma once

#include "temporal/params.h"

namespace ffx {

using Map = Plane<const float>;
using Points = View<const float, 2>;  // (N, 2): x and y

struct ProjectPoints {
  int count;
  const float *distance, *sigma, *confidence, *origin, *rays, *pixel_from_base, *focal_baseline;
  float cell_side;
  Plane<int32_t> nearest;  // scratch
  float *xy, *disparity, *disparity_sigma, *weight;
  bool* any_visible;
};

struct Rasterise {
  Points xy;
  const float* inverse_depth;
  Map values;
  int factor;
  View<int32_t, 3>
      owners;  // scratch: each cell's greatest inverse depth, and the point that has it
  View<float, 3> cells;
};

struct LookUpCells {
  Map plane;
  Points xy;
  int factor;
  float* values;
};

struct Whitening {
  Map quality;
  const float* sigma_x;  // optional
  int factor;
  Plane<float> whitening;
};

struct ExposureGains {
  Plane<const int32_t> now, before;
  Points xy, xy_before;
  int factor;
  Plane<float> ratios;  // scratch
  float* gains;
};

struct MergeTof {
  Map matched, uniqueness, tof, tof_weight;
  const float* tof_variance;
  Plane<float> disparity, confidence;
};

struct StackMaps {
  Map filtered, filtered_confidence, raw, uniqueness;
  Map tof, tof_weight;  // optional
  int cell_bits;
  View<float, 3> disparities, confidences;
};

struct RelativeProbability {
  Map disparity, logit, shape;
  const float* uncertainty;  // optional
  float share;
  Plane<float> probability;
};

struct CompareHints {
  Points xy;
  const float *disparity, *confidence;
  Map coarse;
  int factor;
  float low, high;
  int step, probe_step;
  Plane<float> samples;  // scratch
  float* row_counts;     // scratch
  float* values;
  Plane<float> probe_xy, probe_guess;
};

struct MedianShifts {
  Points xy;
  Map shift, quality;
  int width, height;
  float* values;
  View<float, 3> halves;
};

// Moving objects are found in blocks of so many cells a side.
constexpr int kBlockBits = 2, kBlock = 1 << kBlockBits;

// The scratch planes that follow the pooled evidence. From kSamples on, they hold shorter lists.
enum CellPlane {
  kMeanDrift = kEvidencePlanes,
  kMeanSurprise,
  kChanged,
  kMoved,
  kDrifting,
  kSamples,
  kBlocks = kSamples + 4,
  kCellPlanes
};
enum Statistic {
  kMedianChange,
  kMedianBrightening,
  kMedianContrast,
  kSharedDrift,
  kDriftDeviation,
  kStatistics
};

struct JudgeChanges {
  View<const float, 3> evidence;
  bool used_tof;
  int sample_stride, block_radius;
  View<float, 3> cells;  // scratch
  float* statistics;     // scratch
  View<float, 3> limits;
  float* continues;
};

}  // namespace ffx
