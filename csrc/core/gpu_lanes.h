// Lanes on CUDA: each thread is one. See cpu_lanes.h for what the functions do.
#pragma once

#include <math.h>

#include "core/view.h"

#ifdef __CUDACC__
#define FFX_UNROLL _Pragma("unroll")
#define FFX_NO_UNROLL _Pragma("unroll 1")
#else
#include "emulator/cuda.h"
#define FFX_UNROLL
#define FFX_NO_UNROLL
#endif
#define FFX_LAMBDA
#define FFX_INLINE __device__ __forceinline__

namespace ffx::FFX_BACKEND {

constexpr int kLanes = 1;
constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

using Float = float;
using Int = int32_t;
using Unsigned = uint32_t;
using Mask = bool;

template <class T>
using LanesOf = std::conditional_t<std::is_same_v<T, float>, Float, Int>;

FFX_INLINE Int lane_index() { return 0; }
FFX_INLINE Float to_float(Int x) { return static_cast<float>(x); }
FFX_INLINE Int to_int(Float x) { return static_cast<int32_t>(x); }
FFX_INLINE Float abs(Float x) { return fabsf(x); }
FFX_INLINE Float sqrt(Float x) { return sqrtf(x); }
FFX_INLINE Float floor(Float x) { return floorf(x); }
FFX_INLINE bool any(Mask mask) { return mask; }
FFX_INLINE uint32_t team_bits(Mask mask) { return __ballot_sync(kWholeWarp, mask); }
FFX_INLINE int lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }
FFX_INLINE Int byte_distance(Int a, Int b) { return __vsadu4(a, b); }

template <class T>
FFX_INLINE LanesOf<T> load(const T* from) {
  return static_cast<LanesOf<T>>(*from);
}

FFX_INLINE void prefetch(const void*, size_t, size_t) {}

template <class T>
FFX_INLINE void store_up_to(T* to, LanesOf<T> value, int /*room*/) {
  *to = static_cast<T>(value);
}

FFX_INLINE void accumulate(float* to, Float value) { atomicAdd(to, value); }

template <class T>
FFX_INLINE T pair_sums(T low, T high) {
  return low + high;
}

template <class Part>
FFX_INLINE Float totals(const Part& part) {
  return part(0);
}

template <class T>
FFX_INLINE T lane(T value, int /*i*/) {
  return value;
}

template <class T>
struct Lanes {
  T value;

  FFX_INLINE explicit Lanes(T own) : value(own) {}
  FFX_INLINE T operator[](int /*i*/) const { return value; }
};

template <class T>
FFX_INLINE LanesOf<T> load_clamped(const T* row, int x, int width) {
  return load(row + (x < 0 ? 0 : x < width ? x : width - 1));
}

template <class T>
FFX_INLINE LanesOf<T> gather(const T* base, Int index) {
  return base[index];
}

template <int Size>
FFX_INLINE Int gather_pixels(const uint8_t* pixels, Int index, int /*count*/) {
  uint32_t pixel = 0;
  FFX_UNROLL
  for (int i = 0; i < Size; ++i) pixel |= uint32_t{pixels[index * Size + i]} << 8 * i;
  return static_cast<Int>(pixel);
}

template <int Size>
FFX_INLINE Int load_items(const uint8_t* from) {
  return gather_pixels<Size>(from, 0, 1);
}

constexpr int kTeamLanes = kWarp, kTeamThreads = kWarp;
FFX_INLINE int team_offset() { return threadIdx.x % kWarp; }

template <class Body>
FFX_INLINE void for_each_run(int groups, int items, const Body& body) {
  for (int i = team_offset(); i < groups * items; i += kWarp) body(i / items)(i % items);
}

FFX_INLINE float team_sum(Float x) {
  FFX_UNROLL
  for (int step = kWarp / 2; step > 0; step /= 2) x += __shfl_xor_sync(kWholeWarp, x, step);
  return x;
}

FFX_INLINE int team_min(int x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kWholeWarp, x);
#else
  FFX_UNROLL
  for (int step = kWarp / 2; step > 0; step /= 2) {
    const int other = __shfl_xor_sync(kWholeWarp, x, step);
    x = other < x ? other : x;
  }
  return x;
#endif
}

}  // namespace ffx::FFX_BACKEND
