// A group works through phases on some fast memory: one thread on the CPU, and a block on CUDA.
// Each of its loops ends with a barrier.
#pragma once

#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

#ifdef FFX_GPU_SOURCE

// Whether groups may `accumulate` into the same memory.
constexpr bool kAtomicSums = true;

struct Group {
  int index;
  float* memory;

  template <class Body>
  FFX_INLINE void each(int count, const Body& body) const {
    for (int i = threadIdx.x; i < count; i += kBlockThreads) body(i);
    __syncthreads();
  }

  template <class Body>
  FFX_INLINE void each_run(int count, const Body& body) const {
    each(count, body);
  }

  template <class Body>
  FFX_INLINE void each_team(int count, const Body& body) const {
    for (int i = threadIdx.x / kWarp; i < count; i += kBlockWarps) body(i);
    __syncthreads();
  }

  // Returns what the counter held.
  FFX_INLINE static int add(int* counter, int amount) { return atomicAdd(counter, amount); }
};

template <class Kernel>
struct EachGroup {
  Kernel kernel;

  FFX_INLINE void operator()() const { kernel(Group{int(blockIdx.x), shared_memory<float>()}); }
};

template <class Kernel>
void for_each_group(const Launch& launch, int count, int floats, const Kernel& kernel) {
  launch_blocks(launch, count, floats * sizeof(float), EachGroup<Kernel>{kernel});
}

#else

constexpr bool kAtomicSums = false;

struct Group {
  int index;
  float* memory;

  template <class Body>
  FFX_INLINE void each(int count, const Body& body) const {
    for (int i = 0; i < count; ++i) body(i);
  }

  // Calls body(first item) for runs of lanes.
  template <class Body>
  FFX_INLINE void each_run(int count, const Body& body) const {
    for (int first = 0; first < count; first += kLanes) body(first);
  }

  template <class Body>
  FFX_INLINE void each_team(int count, const Body& body) const {
    each(count, body);
  }

  FFX_INLINE static int add(int* counter, int amount) { return (*counter += amount) - amount; }
};

// Calls kernel(group) for each of `count` groups, with memory for so many floats.
template <class Kernel>
void for_each_group(const Launch& launch, int count, int floats, const Kernel& shared) {
  parallel_for(launch, count, ceil_div(count, 32 * launch.threads), [&](int index) {
    const Kernel kernel = shared;
    void* memory = __builtin_alloca_with_align(floats * sizeof(float) + 1, 512);
    kernel(Group{index, static_cast<float*>(memory)});
  });
}

#endif

}  // namespace ffx::FFX_BACKEND
