// The CUDA names that the kernels use, for a host compiler. Shuffles take the whole warp.
#pragma once

#include <cstdlib>
#include <cstring>

#include "emulator/fibers.h"

#define __device__
#define __forceinline__ inline
#define threadIdx ffx::emulator::thread_index
#define blockIdx ffx::emulator::block_index

inline void __syncthreads() { ffx::emulator::synchronise_block(); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  static_assert(sizeof(T) == 4);
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  bits = ffx::emulator::exchange(bits, lane);
  std::memcpy(&value, &bits, 4);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, threadIdx.x ^ step);
}

inline unsigned __ballot_sync(unsigned mask, bool holds) {
  unsigned bits = unsigned{holds} << threadIdx.x % 32;
  for (int step = 16; step > 0; step /= 2) bits |= __shfl_xor_sync(mask, bits, step);
  return bits;
}

template <class T>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomicMin(T* address, T value) {
  const T old = *address;
  *address = value < old ? value : old;
  return old;
}

inline int __ffs(unsigned bits) { return __builtin_ffs(static_cast<int>(bits)); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }

inline unsigned __vsadu4(unsigned a, unsigned b) {
  unsigned sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    sum += std::abs(int(a >> shift & 255) - int(b >> shift & 255));
  }
  return sum;
}
