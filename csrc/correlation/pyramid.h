// Pooling a stored volume along its rows, and looking up all of its levels at once.
#pragma once

#include "core/group.h"
#include "correlation/linear_tap.h"

namespace ffx::FFX_BACKEND {

// A group takes some rows through all the levels, so that the volume is read from memory once.
template <class T>
struct PoolKernel : PoolVolume {
  static constexpr int kRows = 16;
  int rows;

  FFX_INLINE void operator()(const Group& group) const {
    const int64_t first = int64_t{group.index} * kRows;
    const int count = min(kRows, rows - group.index * kRows), to_stride = coarse.size[3];
    int from_stride = volume.size[3];
    const T* from = volume.as<T>().data + first * from_stride;
    T* to = coarse.as<T>().data + first * to_stride;
    for (int level = 1; level < levels; ++level) {
      const int length = volume.size[3] >> level;
      group.each_team(count, [&](int row) {
        const T* pairs = from + row * from_stride;
        for (int x = team_offset(); x < length; x += kTeamLanes) {
          const Float low = decode<T>(load_clamped(pairs, 2 * x, 2 * length));
          const Float high = decode<T>(load_clamped(pairs, 2 * x + kLanes, 2 * length));
          store_up_to(to + row * to_stride + x, encode<T>(0.5f * pair_sums(low, high)), length - x);
        }
      });
      from = to, from_stride = to_stride, to += length;
    }
  }
};

template <>
void run(const PoolVolume& p, const Launch& launch) {
  with_precision(p.volume.precision, [&](auto zero) {
    using T = decltype(zero);
    if (p.levels == 1) return clear(launch, p.coarse.data, p.coarse.as<T>().count() * sizeof(T));
    const int rows = p.volume.size[0] * p.volume.size[1] * p.volume.size[2];
    for_each_group(launch, ceil_div(rows, PoolKernel<T>::kRows), 0, PoolKernel<T>{p, rows});
  });
}

// A team takes one pixel, with its lanes along the taps. Loads and stores run on into the next
// pixel's values rather than stop short, which would be slower.
// With `Published`, the levels and the radius are RAFT-Stereo's, and the loops are unrolled.
template <class T, bool Published>
struct LookUpKernel : LookUp {
  static constexpr int kAhead = 8;  // how many pixels ahead to prefetch

  FFX_INLINE void operator()(int row, int x) const {
    const int levels = Published ? 4 : LookUp::levels, radius = Published ? 4 : LookUp::radius;
    const int width = volume.size[2], columns_in_row = volume.size[3], taps = 2 * radius + 1;
    const int64_t first_pixel = int64_t{row} * width;
    const float column = columns.data[first_pixel + x];
    float* out = samples.data + (first_pixel + x) * levels * taps;
    const int room = (width - x) * levels * taps;
    for_each_run(levels, taps, [&](int level) FFX_LAMBDA {
      const int stride = level ? coarse.size[3] : columns_in_row, length = columns_in_row >> level;
      const T* slab =
          static_cast<const T*>(level ? coarse.data : volume.data) + first_pixel * stride;
      const LinearTap centre(column, level);
      const int start = clamp(centre.first - radius, -taps - 1, length);
      const int offset = x * stride + level_start(columns_in_row, level) + start;
      // Later pixels look at about the same place in their own rows.
      prefetch(slab + offset, (kAhead * stride + (kAhead >> level)) * sizeof(T), taps * sizeof(T));
      return [=](int tap) FFX_LAMBDA {
        const auto value = [&](int step) FFX_LAMBDA {
          const Int index = start + step + lane_index();
          const Float loaded = decode<T>(load_clamped(slab, offset + step, width * stride));
          return (index >= 0) & (index < length) ? loaded : 0.f;
        };
        const int done = level * taps + tap;
        store_up_to(out + done, lerp(value(tap), value(tap + 1), splat(centre.fraction)),
                    room - done);
      };
    });
  }
};

// A coarse value is the mean of some of the volume's, so its gradient goes straight to those.
struct LookUpBackwardKernel : LookUpBackward {
  FFX_INLINE void operator()(int row, int x) const {
    const int64_t pixel = int64_t{row} * grad_volume.size[2] + x;
    const int taps = 2 * radius + 1;
    float* grads = grad_volume.data + pixel * grad_volume.size[3];
    // Widest first: the processor forwards a wide store to a narrow load, but not the reverse.
    FFX_UNROLL
    for (int level = kMaxPyramidLevels - 1; level >= 0; --level) {
      if (level >= levels) continue;
      const float* given = grad_samples.data + (pixel * levels + level) * taps;
      const LinearTap centre(columns.data[pixel], level);
      const int first = centre.first - radius;
      const int end = min(taps + 1, (grad_volume.size[3] >> level) - first);
      for (int tap = max(-first, 0) + team_offset(); tap < end; tap += kTeamThreads) {
        const float after = tap < taps ? given[tap] : 0.f, before = tap ? given[tap - 1] : 0.f;
        const float grad = lerp(after, before, centre.fraction) * (1.f / (1 << level));
        float* block = grads + ((first + tap) << level);
        for (int i = 0; i < 1 << level; ++i) accumulate(block + i, grad);
      }
    }
  }
};

template <>
void run(const LookUp& p, const Launch& launch) {
  with_precision(p.volume.precision, [&](auto zero) {
    const int* size = p.volume.size;
    with_constant<0, 1>(p.levels == 4 && p.radius == 4, [&](auto published) {
      for_each_team_by_rows(launch, size[0] * size[1], size[2],
                            LookUpKernel<decltype(zero), published() == 1>{p});
    });
  });
}

template <>
void run(const LookUpBackward& p, const Launch& launch) {
  const int* size = p.grad_volume.size;
  clear(launch, p.grad_volume.data, p.grad_volume.count() * sizeof(float));
  for_each_team_by_rows(launch, size[0] * size[1], size[2], LookUpBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
