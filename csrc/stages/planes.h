// Fits planes by weighted least squares, from sums of moments, and carries them to a finer grid.
#pragma once

#include "stages/aggregate.h"

namespace ffx::FFX_BACKEND {

constexpr float kRidge = 0.1f;

// Some pixels' position and disparity, measured from the middle of the map and of its range.
struct Centred {
  Float x, y, d;
  float centre;

  template <class At>
  FFX_INLINE Centred(const FitPlanes& p, At at, int b, int row) {
    centre = (p.ranges.row(b, 0)[0] + p.ranges.row(b, 0)[1]) / 2;
    x = to_float(at.columns()) - (at.width - 1) / 2.f;
    y = splat(row - (p.disparity.size[2] - 1) / 2.f);
    d = at.load(p.disparity.row(b, 0, row)) - centre;
  }
};

// A group takes one map.
struct RangesKernel : FitPlanes {
  static FFX_INLINE void find_range(const float* values, int count, float* range) {
    float low = kHuge, high = -kHuge;
    for (int i = 0; i < count; ++i) low = min(values[i], low), high = max(values[i], high);
    range[0] = low, range[1] = high;
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int b = group.index, height = disparity.size[2];
    group.each(height, [&](int y) FFX_LAMBDA {
      find_range(disparity.row(b, 0, y), disparity.size[3], ranges.row(b, 1 + y));
    });
    group.each(1,
               [&](int) FFX_LAMBDA { find_range(ranges.row(b, 1), 2 * height, ranges.row(b, 0)); });
  }
};

struct MomentsKernel : FitPlanes {
  template <class At>
  FFX_INLINE void operator()(At at, int b, int row) const {
    Float weights[kSupports];
    store_supports(*this, at, b, row, weights);
    const Centred own(*this, at, b, row);
    const Float x = own.x, y = own.y, d = own.d;
    const Float moments[kMoments] = {splat(1.f), x, y, d, x * x, x * y, y * y, x * d, y * d, d * d};
    FFX_UNROLL
    for (int c = 0; c < kSupports * kMoments; ++c) {
      at.store(sums.row(b, c, row), weights[c / kMoments] * moments[c % kMoments]);
    }
    for (int c = 0; c < context.size[1]; ++c) {
      const Float value = at.load(context.row(b, c, row));
      at.store(sums.row(b, kSupports * kMoments + c, row), weights[kSupports - 1] * value);
    }
  }
};

struct SolvePlanesKernel : FitPlanes {
  template <class At>
  FFX_INLINE void operator()(At at, int b, int row) const {
    const Centred own(*this, at, b, row);
    Float per_total{};
    const auto mean = [&](int c) FFX_LAMBDA { return at.load(sums.row(b, c, row)) * per_total; };
    FFX_NO_UNROLL
    for (int g = 0; g < kSupports; ++g) {
      const int c = g * kMoments;
      const Float total = at.load(sums.row(b, c, row));
      per_total = 1.f / total;
      const Float x = mean(c + 1), y = mean(c + 2), d = mean(c + 3);
      const Float xx = max(mean(c + 4) - x * x, 0.f) + kRidge, xy = mean(c + 5) - x * y;
      const Float yy = max(mean(c + 6) - y * y, 0.f) + kRidge;
      const Float xd = mean(c + 7) - x * d, yd = mean(c + 8) - y * d, dd = mean(c + 9) - d * d;
      const Float determinant = max(xx * yy - xy * xy, kRidge * kRidge);
      const Float slope_x = (yy * xd - xy * yd) / determinant,
                  slope_y = (xx * yd - xy * xd) / determinant;
      at.store(planes.row(b, g, row),
               own.centre + d + slope_x * (own.x - x) + slope_y * (own.y - y));
      at.store(planes.row(b, kSupports + g, row), slope_x * (1.f / stride));
      at.store(planes.row(b, 2 * kSupports + g, row), slope_y * (1.f / stride));
      at.store(cues.row(b, g, row), squash(sqrt(max(dd - slope_x * xd - slope_y * yd, 0.f))));
      at.store(cues.row(b, kSupports + g, row), 0.25f * logarithm(total) - 1.f);
      at.store(cues.row(b, 2 * kSupports + g, row), at.load(support.row(b, g, row)));
    }
    for (int c = 0; c < context.size[1]; ++c) {
      at.store(cues.row(b, 3 * kSupports + c, row), mean(kSupports * kMoments + c));
    }
  }
};

// The grid's channels are those of all four parts.
struct UpsamplePlanesKernel : UpsamplePlanes {
  static constexpr int kPlanes = 2, kFirstCue = kPlanes + 3 * kSupports;

  FFX_INLINE auto operator()(int b, int channel, int y) const {
    const int part = channel < kFirstCue ? min(channel, kPlanes) : 3;
    const int c = channel - (part < 3 ? part : kFirstCue);
    const bool is_disparity = part == 0 || (part == kPlanes && c < kSupports);
    const float* from = coarse[part].row(b, c, y / 2);
    const float* slope_x = is_disparity ? coarse[kPlanes].row(b, kSupports + c, y / 2) : nullptr;
    const float* slope_y =
        is_disparity ? coarse[kPlanes].row(b, 2 * kSupports + c, y / 2) : nullptr;
    const float across = stride, down = y % 2 * stride;
    float* to = fine[part].row(b, c, y);
    return [=](auto at) FFX_LAMBDA {
      Float value = load_coarser(at, from);
      if (is_disparity) {
        value += load_coarser(at, slope_x) * (to_float(at.columns() & 1) * across) +
                 load_coarser(at, slope_y) * down;
      }
      at.store(to, value);
    };
  }
};

template <>
void run(const FitPlanes& p, const Launch& launch) {
  for_each_group(launch, p.disparity.size[0], 0, RangesKernel{p});
  for_each_pixel_in(launch, p.disparity.size, MomentsKernel{p});
  aggregate(p, launch);
  for_each_pixel_in(launch, p.disparity.size, SolvePlanesKernel{p});
}

template <>
void run(const UpsamplePlanes& p, const Launch& launch) {
  const auto [batch, cues, height, width] = p.fine[3].size;
  const int grid[] = {batch, UpsamplePlanesKernel::kFirstCue + cues, height, width};
  for_each_channel_of(launch, grid, 0, UpsamplePlanesKernel{p});
}

}  // namespace ffx::FFX_BACKEND
