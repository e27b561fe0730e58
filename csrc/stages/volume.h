// Correlates descriptors over a range of disparities, aggregates that, and finds its peaks.
//
// Until it is final, `score` holds the correlation, then the logits, and then their exponentials.
#pragma once

#include "stages/aggregate.h"

namespace ffx::FFX_BACKEND {

constexpr float kOwnWeight = 3.f, kAggregatedWeight = 8.f, kTofWeight = 2.f;

struct SupportsKernel : MatchVolume {
  template <class At>
  FFX_INLINE void operator()(At at, int b, int y) const {
    Float weights[kSupports];
    store_supports(*this, at, b, y, weights);
    FFX_UNROLL
    for (int g = 0; g < kSupports; ++g) at.store(sums.row(b, g * shared, y), weights[g]);
  }
};

struct CorrelateKernel : MatchVolume {
  FFX_INLINE auto operator()(int b, int d, int y) const {
    const int channels = left.size[1], width = right.size[3];
    const int shift = d - static_cast<int>(clamp(top[b], -kFarOutside, kFarOutside));
    const int64_t plane = int64_t{left.size[2]} * left.size[3],
                  right_plane = int64_t{left.size[2]} * width;
    const float *own = left.row(b, 0, y), *other = right.row(b, 0, y),
                *weights = support.row(b, 0, y);
    float *correlation = score.row(b, 1 + d, y), *weighted = sums.row(b, 1 + d, y);
    const int64_t next_support = shared * plane;
    return [=](auto at) FFX_LAMBDA {
      const int x = at.x + shift;
      Float even{}, odd{};
      const auto add_products = [&](const auto& fetch) FFX_LAMBDA {
        for (int c = 0; c < channels; c += 2) {
          even += at.load(own + c * plane) * fetch(other + c * right_plane);
          odd += at.load(own + (c + 1) * plane) * fetch(other + (c + 1) * right_plane);
        }
      };
      if (x >= 0 && x + kLanes <= width) {
        add_products([&](const float* row) FFX_LAMBDA { return load(row + x); });
      } else if (x > -kLanes && x < width) {
        add_products([&](const float* row) FFX_LAMBDA { return load_clamped(row, x, width); });
      }
      const Int column = x + lane_index();
      const Float sum = (column >= 0) & (column < width) ? even + odd : 0.f;
      at.store(correlation, sum);
      FFX_UNROLL
      for (int g = 0; g < kSupports; ++g)
        at.store(weighted + g * next_support, sum * at.load(weights + g * plane));
    };
  }
};

struct PeaksKernel : MatchVolume {
  // Leaves the exponentials in `score`, and gives their sum.
  template <class At>
  FFX_INLINE Float softmax(At at, int b, int y, float* values, int64_t plane) const {
    const auto gain = [&](int i) FFX_LAMBDA {
      return 1.f + kLogitScale / 2 * at.load(head.row(b, 3 * kSupports + i, y));
    };
    const Float own_weight = kOwnWeight * gain(0);
    const Float tof_weight = kTofWeight * gain(1) * at.load(maps.row(b, 2, y));
    const Float tof_channel = top[b] - at.load(maps.row(b, 1, y)) * (1.f / kVolumeStride);
    const float* aggregated = sums.row(b, 0, y);
    Float weights[kSupports], greatest = splat(-kHuge), total{};
    FFX_UNROLL
    for (int g = 0; g < kSupports; ++g) {
      weights[g] = kAggregatedWeight * gain(2 + g) / at.load(aggregated + g * shared * plane);
    }
    for (int d = 1; d <= count; ++d) {
      prefetch(values + d * plane + at.x, kPrefetchBytes, 0);
      Float logit = own_weight * at.load(values + d * plane);
      FFX_UNROLL
      for (int g = 0; g < kSupports; ++g) {
        const float* row = aggregated + (g * shared + d) * plane;
        prefetch(row + at.x, kPrefetchBytes, 0);
        logit += weights[g] * at.load(row);
      }
      logit += tof_weight * max(1.f - abs(tof_channel - (d - 1.f)), 0.f);
      at.store(values + d * plane, logit);
      greatest = max(logit, greatest);
    }
    for (int d = 1; d <= count; ++d) {
      const Float value = exp_of_negative(at.load(values + d * plane) - greatest);
      at.store(values + d * plane, value);
      total += value;
    }
    return total;
  }

  template <class At>
  FFX_INLINE void operator()(At at, int b, int y) const {
    const int64_t plane = int64_t{score.size[2]} * at.width;
    float* values = score.row(b, 0, y);
    const Float scale = static_cast<float>(has_right[b]) / softmax(at, b, y, values, plane);
    at.store(values, Float{});
    at.store(values + (count + 1) * plane, Float{});

    Float taken = splat(-kHuge);
    FFX_UNROLL
    for (int k = 0; k < kPeaks; ++k) {
      Float highest = splat(-1.f), best{}, near{}, moment{}, before{},
            own = at.load(values + plane);
      for (int d = 1; d <= count; ++d) {
        const Float after = at.load(values + (d + 1) * plane), channel = splat(d);
        const Float offered = abs(channel - taken) > 1.f ? own : 0.f;
        const Mask wins = offered > highest;
        highest = wins ? offered : highest, best = wins ? channel : best;
        near = wins ? before + own + after : near, moment = wins ? after - before : moment;
        if (k == kPeaks - 1) at.store(values + d * plane, 2.f * sqrt(own * scale));
        before = own, own = after;
      }
      taken = best, near *= scale;
      const Float peak = (top[b] + 1.f - (best + moment * scale / max(near, 1e-9f))) *
                         static_cast<float>(kVolumeStride);
      at.store(peaks.row(b, k, y), has_right[b] ? peak : at.load(maps.row(b, 0, y)));
      at.store(peak_probability.row(b, k, y), near);
    }
  }
};

template <>
void run(const MatchVolume& p, const Launch& launch) {
  for_each_pixel_in(launch, p.left.size, SupportsKernel{p});
  const int grid[] = {p.left.size[0], p.count, p.left.size[2], p.left.size[3]};
  for_each_channel_of(launch, grid, 0, CorrelateKernel{p});
  aggregate(p, launch);
  for_each_pixel_in(launch, p.left.size, PeaksKernel{p});
}

}  // namespace ffx::FFX_BACKEND
