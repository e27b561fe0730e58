// The statistics by which a frame is compared with a key frame. One group computes each set.
#pragma once

#include "frames/common.h"

namespace ffx::FFX_BACKEND {

struct CompareHintsKernel : CompareHints {
  static constexpr float kMinConfidence = 0.5f, kPixelTolerance = 0.5f, kRelativeTolerance = 0.03f;
  static constexpr float kWrappedShare = 0.6f;
  enum Sample { kDisparity, kWrapped, kAgrees, kCompared };

  FFX_INLINE float count_outside(const float* values, int count) const {
    return count_if(values, count,
                    [&](Float value) FFX_LAMBDA { return (value < low) | (value > high); });
  }

  FFX_INLINE void sample(int n) const {
    const int i = n * step;
    const float own = samples.row(kDisparity)[n] =
        confidence[i] > kMinConfidence ? disparity[i] : kNaN;
    const float stereo = value_at(coarse, xy.row(i), factor),
                error = max(stereo - own, own - stereo);
    const float tolerance = kRelativeTolerance * own + kPixelTolerance * factor;
    samples.row(kWrapped)[n] = stereo + tolerance < kWrappedShare * own;
    samples.row(kAgrees)[n] = error < tolerance;
    samples.row(kCompared)[n] = error >= 0;
    if (n % probe_step) return;
    float *left = probe_xy.row(n / probe_step), *right = probe_guess.row(n / probe_step);
    left[0] = xy.row(i)[0], right[0] = left[0] - own, left[1] = right[1] = xy.row(i)[1];
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int count = samples.size[1], rows = coarse.size[0];
    group.each(count, [&](int n) FFX_LAMBDA { sample(n); });
    group.each_team(rows, [&](int y) FFX_LAMBDA {
      put(row_counts + y, count_outside(coarse.row(y), coarse.size[1]));
    });
    const auto total = [&](Sample kind) FFX_LAMBDA { return sum_of(samples.row(kind), count); };
    group.each_team(1, [&](int) FFX_LAMBDA {
      put(values, sum_of(row_counts, rows));
      put(values + 1, count_outside(samples.row(kDisparity), count));
      put(values + 2, total(kWrapped));
      put(values + 3, total(kAgrees) / total(kCompared));
      put(values + 4, median_of(samples.row(kDisparity), count));
    });
  }
};

struct MedianShiftsKernel : MedianShifts {
  static constexpr float kMinCorrelation = 0.8f, kMinStructure = 0.01f;

  FFX_INLINE void operator()(const Group& group) const {
    const int count = xy.size[0];
    group.each(count, [&](int i) FFX_LAMBDA {
      for (int row = 0; row < 8; ++row) {
        const int axis = row / 4, split = row / 2 % 2;
        const bool is_first = xy.row(i)[split] < 0.5f * (split ? height : width);
        const bool counts = is_first != (row % 2 == 1) && quality.row(0)[i] > kMinCorrelation &&
                            quality.row(1 + 2 * axis)[i] > kMinStructure;
        halves.row(axis, row % 4)[i] = counts ? shift.row(axis)[i] : kNaN;
      }
    });
    const auto is_found = [](Float correlation)
                              FFX_LAMBDA { return correlation > kMinCorrelation; };
    group.each_team(9, [&](int row) FFX_LAMBDA {
      put(values + row, row < 8 ? median_of(halves.row(row / 4, row % 4), count)
                                : count_if(quality.row(0), count, is_found));
    });
  }
};

template <>
void run(const CompareHints& p, const Launch& launch) {
  for_each_group(launch, 1, 0, CompareHintsKernel{p});
}

template <>
void run(const MedianShifts& p, const Launch& launch) {
  for_each_group(launch, 1, 0, MedianShiftsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
