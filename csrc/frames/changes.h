// Decides how far each cell's history may be trusted, in the steps of ffx/ops/fused/changes.py.
#pragma once

#include "frames/common.h"

namespace ffx::FFX_BACKEND {

constexpr float kMaxMemory = 32.f, kMaxHold = 12.f, kHoldNearMotion = 0.7f, kSmoothedNoise = 3.f;
constexpr float kDriftDeviations = 5.f, kMinDrift = 0.35f, kMaxDrift = 0.8f, kSurpriseShare = 0.05f;
constexpr float kMovingShare = 0.2f, kCutColourShare = 0.5f, kCutVoteShare = 0.4f;
constexpr int kPoolingRadius = 2;

template <class Value>
FFX_INLINE Value exceeds(Value value, Value threshold) {
  return clamp(value / threshold * 2.f - 1.5f, 0.f, 1.f);
}

struct Cells : JudgeChanges {
  FFX_INLINE int rows() const { return cells.size[1]; }
  FFX_INLINE int columns() const { return cells.size[2]; }
  FFX_INLINE const float* near(int plane, int y) const {
    return cells.row(plane, clamp(y, 0, rows() - 1));
  }

  // The maximum over the 3 × 3 cells around each.
  template <class At>
  FFX_INLINE Float dilated(At at, int plane) const {
    Float greatest{};
    FFX_UNROLL
    for (int i = 0; i < 9; ++i)
      greatest = max(at.load(near(plane, at.y + i / 3 - 1), i % 3 - 1), greatest);
    return greatest;
  }
};

// The grid has the rows of all planes.
struct PoolColumnsKernel : Cells {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int width = evidence.size[2];
    const float* row = evidence.row(at.y / rows(), at.y % rows());
    Float parts[kCellSide];
    FFX_UNROLL
    for (int i = 0; i < kCellSide; ++i) {
      const int x = kCellSide * at.x + i * kLanes;
      parts[i] = x + lane_index() < width ? load_clamped(row, x, width) : 0.f;
    }
    const Float sum = pair_sums(pair_sums(parts[0], parts[1]), pair_sums(parts[2], parts[3]));
    at.store(cells.row(at.y / rows(), at.y % rows()), sum * (1.f / kCellSide));
  }
};

struct BoxMeansKernel : Cells {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    constexpr int kSide = 2 * kPoolingRadius + 1;
    for (int plane = 0; plane < 2; ++plane) {
      Float sum{};
      for (int dy = -kPoolingRadius; dy <= kPoolingRadius; ++dy) {
        const float* row = near(plane ? kSurprise : kDrift, at.y + dy);
        FFX_UNROLL
        for (int dx = -kPoolingRadius; dx <= kPoolingRadius; ++dx) sum += at.load(row, dx);
      }
      at.store(cells.row(kMeanDrift + plane, at.y), sum * (1.f / (kSide * kSide)));
    }
  }
};

struct StatisticsKernel : Cells {
  FFX_INLINE void operator()(const Group& group) const {
    const int across = ceil_div(columns(), sample_stride),
              count = ceil_div(rows(), sample_stride) * across;
    group.each(count, [&](int i) FFX_LAMBDA {
      const auto value = [&](int plane) FFX_LAMBDA {
        return cells.row(plane, i / across * sample_stride)[i % across * sample_stride];
      };
      const bool has_contrast = value(kContrast) > 0;
      const float brightening = max(value(kBrightening), -value(kBrightening));
      cells.row(kSamples + kMedianChange)[i] = has_contrast ? value(kColourChange) : kNaN;
      cells.row(kSamples + kMedianBrightening)[i] = has_contrast ? brightening : kNaN;
      cells.row(kSamples + kMedianContrast)[i] = has_contrast ? value(kContrast) : kNaN;
      cells.row(kSamples + kSharedDrift)[i] = value(kMeanDrift);
    });
    group.each_team(kSharedDrift + 1, [&](int n) FFX_LAMBDA {
      const float *samples = cells.row(kSamples + n),
                  median = or_else(median_of(samples, count), 0.f);
      put(statistics + n, median);
      if (n != kSharedDrift) return;
      put(statistics + kDriftDeviation,
          median_of(samples, count, [&](Float drift) FFX_LAMBDA { return abs(drift - median); }));
    });
  }
};

struct TestsKernel : Cells {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const auto own = [&](int plane) FFX_LAMBDA { return at.load(cells.row(plane, at.y)); };
    const auto test = [&](Float value, Statistic median, float of_noise, float levels,
                          float of_contrast, float of_error) FFX_LAMBDA {
      const float noise = min(statistics[median], statistics[kMedianContrast] + kSmoothedNoise);
      return exceeds(value, of_noise * noise + levels + of_contrast * own(kContrast) +
                                of_error * own(kResamplingError));
    };
    at.store(cells.row(kChanged, at.y),
             test(own(kColourChange), kMedianChange, 1.3f, 1.5f, 0.08f, 0.3f));
    const Float creeping = test(abs(own(kBrightening)), kMedianBrightening, 4.5f, 1.f, 0.03f, 6.f);
    const Float surprised = exceeds(own(kMeanSurprise), splat(kSurpriseShare));
    at.store(cells.row(kMoved, at.y), used_tof ? max(creeping, surprised) : creeping);

    const float shared = statistics[kSharedDrift];
    const float threshold =
        clamp(kDriftDeviations * statistics[kDriftDeviation], kMinDrift, kMaxDrift);
    const Float drift = own(kMeanDrift);
    const Float excess =
        max(abs(drift - shared) / threshold, abs(splat(shared)) * (1.f / kMaxDrift));
    at.store(cells.row(kDrifting, at.y),
             exceeds(min(excess, abs(drift) * (1.f / kMinDrift)), splat(4.f / 3)));
  }
};

// The samples have served, so their planes are free.
constexpr int kMoving = kSamples, kBlockRows = kSamples + 1;

struct MovingKernel : Cells {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    at.store(cells.row(kMoving, at.y), dilated(at, kChanged) * at.load(cells.row(kOutliers, at.y)));
  }
};

// Finds the wide surroundings of the blocks that move, and whether the frame is a cut.
struct ObjectsKernel : Cells {
  FFX_INLINE float block_moves(int top, int left) const {
    const int bottom = min(top + kBlock, rows()), right = min(left + kBlock, columns());
    float sum = 0.f;
    for (int y = top; y < bottom; ++y) {
      for (int x = left; x < right; ++x) sum += cells.row(kMoving, y)[x];
    }
    return exceeds(sum / ((bottom - top) * (right - left)), kMovingShare);
  }

  // The maximum within the radius of the i-th of `count` values that lie `step` apart.
  FFX_INLINE float widest(const float* values, int i, int count, int step) const {
    float greatest = 0.f;
    for (int j = max(i - block_radius, 0); j <= min(i + block_radius, count - 1); ++j) {
      greatest = max(values[j * step], greatest);
    }
    return greatest;
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int down = ceil_div(rows(), kBlock), across = ceil_div(columns(), kBlock);
    float *blocks = cells.row(kBlocks), *along_rows = cells.row(kBlockRows);
    group.each(down * across, [&](int i) FFX_LAMBDA {
      blocks[i] = block_moves(i / across * kBlock, i % across * kBlock);
    });
    group.each(down * across, [&](int i) FFX_LAMBDA {
      along_rows[i] = widest(blocks + i / across * across, i % across, across, 1);
    });
    group.each(down * across, [&](int i) FFX_LAMBDA {
      blocks[i] = widest(along_rows + i % across, i / across, down, across);
    });
    group.each_team(1, [&](int) FFX_LAMBDA {
      const int count = rows() * columns();
      const auto total = [&](int plane) FFX_LAMBDA { return sum_of(cells.row(plane), count); };
      const bool by_colour = total(kChanged) > kCutColourShare * count;
      const bool by_depth = total(kOutlierVotes) > kCutVoteShare * total(kVotes);
      put(continues, !(by_colour || by_depth));
    });
  }
};

struct LimitsKernel : Cells {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const float* blocks = cells.row(kBlocks) + (at.y >> kBlockBits) * ceil_div(columns(), kBlock);
    const Float near_object = gather(blocks, min(at.columns(), at.width - 1) >> kBlockBits);
    const Float near_motion = max(dilated(at, kChanged), near_object);
    const Float own = max(at.load(cells.row(kChanged, at.y)), at.load(cells.row(kDrifting, at.y)));
    const Float kept = 1.f - max(own, floor(dilated(at, kDrifting)));
    at.store(limits.row(kMemory, at.y), kept / (1.f + 1.f / kMaxMemory - kept));
    const Float hold = kMaxHold - (kMaxHold - kHoldNearMotion) * near_motion;
    at.store(limits.row(kHold, at.y), hold * kept * (1.f - dilated(at, kMoved)));
  }
};

template <>
void run(const JudgeChanges& p, const Launch& launch) {
  const int rows = p.cells.size[1], columns = p.cells.size[2];
  for_each_pixel(launch, kEvidencePlanes * rows, columns, 0, PoolColumnsKernel{{p}});
  for_each_pixel(launch, rows, columns, kPoolingRadius, BoxMeansKernel{{p}});
  for_each_group(launch, 1, 0, StatisticsKernel{{p}});
  for_each_pixel(launch, rows, columns, 0, TestsKernel{{p}});
  for_each_pixel(launch, rows, columns, 1, MovingKernel{{p}});
  for_each_group(launch, 1, 0, ObjectsKernel{{p}});
  for_each_pixel(launch, rows, columns, 1, LimitsKernel{{p}});
}

}  // namespace ffx::FFX_BACKEND
