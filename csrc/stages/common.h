// Memory access that several of the networks' fused steps need.
#pragma once

#include "candidates/scores.h"
#include "core/logarithm.h"
#include "stages/params.h"

namespace ffx::FFX_BACKEND {

// The pixels' own columns. Lanes beyond the row repeat its last one, so they are safe to gather at.
template <class At>
FFX_INLINE Int own_columns(At at) {
  return min(at.columns(), at.width - 1);
}

struct Pair {
  Float even, odd;
};

// Gathers are slow on many CPUs, so the regular patterns below use shuffles there.
#ifdef FFX_GPU_SOURCE
FFX_INLINE Pair unzip(Float first, Float second) { return {first, second}; }
FFX_INLINE Float repeat_lanes(Float value) { return value; }
#else
struct Twice {
  static constexpr int source(int i) { return i / 2; }
};

FFX_INLINE Pair unzip(Float first, Float second) {
  return {shuffle<EveryOther<0> >(first, second), shuffle<EveryOther<1> >(first, second)};
}
FFX_INLINE Float repeat_lanes(Float value) { return shuffle<Twice>(value, value); }
#endif

// The pairs of pixels from column x of a row on, clamped to it.
template <class T>
FFX_INLINE Pair load_pairs(const T* row, int x, int width) {
  const auto fetch = [&](int first) FFX_LAMBDA {
    if constexpr (std::is_same_v<T, float>) {
      return load_clamped(row, first, width);
    } else {
      return to_float(load_clamped(row, first, width));
    }
  };
  return unzip(fetch(x), fetch(x + kLanes));
}

// A row of a map that has half as many columns.
template <class At>
FFX_INLINE Float load_coarser(At at, const float* row) {
  return repeat_lanes(load_clamped(row, at.x / 2, ceil_div(at.width, 2)));
}

// Stores each pixel's value at `stride` times its column, if that is below `end`.
template <class At>
FFX_INLINE void store_strided(At at, float* row, int stride, int64_t end, Float value) {
  const Lanes<float> lanes(value);
  FFX_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const int64_t to = int64_t{at.x + i} * stride;
    if (to < end) row[to] = lanes[i];
  }
}

// A kernel for `for_each_pixel_of`, whose `pixels` takes the image's number and the row.
template <class Kernel>
struct OfBatch {
  Kernel kernel;
  int height;

  template <class At>
  FFX_INLINE void operator()(At at) const {
    kernel(at, at.y / height, at.y % height);
  }
};

// Calls kernel(pixels, b, y) all over a batch (B, C, H, W).
template <class Kernel>
void for_each_pixel_in(const Launch& launch, const int (&shape)[4], const Kernel& kernel) {
  for_each_pixel_of(launch, shape, OfBatch<Kernel>{kernel, shape[2]});
}

}  // namespace ffx::FFX_BACKEND
