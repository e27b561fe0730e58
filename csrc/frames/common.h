// Cells of a grid, and the sums and medians of short lists, which one team computes.
#pragma once

#include "core/group.h"
#include "frames/params.h"

namespace ffx::FFX_BACKEND {

// The row-major index of the cell that holds a pixel; −1 outside the grid.
FFX_INLINE int cell_of(const float* xy, int rows, int columns, float side) {
  const float x = floor((xy[0] + 0.5f) / side), y = floor((xy[1] + 0.5f) / side);
  if (!(x >= 0 && x < columns && y >= 0 && y < rows)) return -1;
  return static_cast<int>(y) * columns + static_cast<int>(x);
}

FFX_INLINE float value_at(Map plane, const float* xy, int factor) {
  const int cell = cell_of(xy, plane.size[0], plane.size[1], factor);
  return cell < 0 ? kNaN : plane.data[cell];
}

// Maps a float's bits to an integer of the same order, and back.
FFX_INLINE int32_t ordered(int32_t bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

// Within `for_each_serially`.
FFX_INLINE void keep_least(int32_t* least, int32_t value) {
#ifdef FFX_GPU_SOURCE
  atomicMin(least, value);
#else
  *least = min(*least, value);
#endif
}

// The sum of term(value) over a list. Lanes beyond its end give the term of NaN.
template <class Term>
FFX_INLINE float sum_over(const float* values, int count, const Term& term) {
  Float sum{};
  int i = team_offset();
  for (; i + kLanes <= count; i += kTeamLanes) sum += term(load(values + i));
  if (i < count) sum += term(i + lane_index() < count ? load_clamped(values, i, count) : kNaN);
  return team_sum(sum);
}

template <class Test>
FFX_INLINE float count_if(const float* values, int count, const Test& test) {
  return sum_over(values, count,
                  [&](Float value) FFX_LAMBDA { return test(value) ? splat(1.f) : 0.f; });
}

FFX_INLINE float sum_of(const float* values, int count) {
  return sum_over(values, count,
                  [](Float value) FFX_LAMBDA { return value == value ? value : 0.f; });
}

// As torch.nanmedian: the lower median of key(value), leaving out NaN. It bisects the float's bits.
template <class Key>
FFX_INLINE float median_of(const float* values, int count, const Key& key) {
  const auto at_most = [&](int64_t rank) FFX_LAMBDA {
    const float limit = bit_cast<float>(ordered(static_cast<int32_t>(rank)));
    return count_if(values, count, [&](Float value) FFX_LAMBDA { return key(value) <= limit; });
  };
  constexpr int64_t kInfinity = 0x7f800000;
  int64_t low = -kInfinity - 1, high = kInfinity;
  const float known = at_most(high);
  if (known == 0) return kNaN;
  FFX_NO_UNROLL
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    2 * at_most(middle) >= known ? high = middle : low = middle + 1;
  }
  return bit_cast<float>(ordered(static_cast<int32_t>(low)));
}

FFX_INLINE float median_of(const float* values, int count) {
  return median_of(values, count, [](Float value) FFX_LAMBDA { return value; });
}

// Stores a team's result.
FFX_INLINE void put(float* to, float value) {
  if (team_offset() == 0) *to = value;
}

FFX_INLINE float or_else(float value, float fallback) { return value == value ? value : fallback; }

}  // namespace ffx::FFX_BACKEND
