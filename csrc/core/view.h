// What kernels are given: views of memory that Python owns, and where to run.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FFX_SHARED_INLINE __host__ __device__ __forceinline__
#else
// Always inlined, so that no copy built for one instruction set can be linked into another.
#define FFX_SHARED_INLINE inline __attribute__((always_inline))
#endif

namespace ffx {

// A contiguous array. An optional one that was left out has no data.
template <class T, int Rank>
struct View {
  T* data;
  int size[Rank];

  FFX_SHARED_INLINE T* row(int i) const {
    int64_t stride = 1;
    for (int axis = 1; axis < Rank; ++axis) stride *= size[axis];
    return data + i * stride;
  }
  FFX_SHARED_INLINE T* row(int i, int j) const {
    static_assert(Rank == 3);
    return data + (int64_t{i} * size[1] + j) * size[2];
  }
  FFX_SHARED_INLINE T* row(int i, int j, int k) const {
    static_assert(Rank == 4);
    return data + ((int64_t{i} * size[1] + j) * size[2] + k) * size[3];
  }
  FFX_SHARED_INLINE int64_t count() const { return row(size[0]) - data; }
};

enum class Half : uint16_t {};
enum class BFloat : uint16_t {};
enum class Precision { single, half, bfloat };

// A view of float, Half or BFloat.
template <int Rank>
struct Floats {
  void* data;
  int size[Rank];
  Precision precision;

  template <class T>
  FFX_SHARED_INLINE View<T, Rank> as() const {
    View<T, Rank> view{static_cast<T*>(data), {}};
    for (int axis = 0; axis < Rank; ++axis) view.size[axis] = size[axis];
    return view;
  }
};

template <class T>
using Plane = View<T, 2>;  // (height, width)

enum class Backend { baseline, avx2, avx512, cuda, emulated, emulated_reversed };

struct Launch {
  Backend backend;
  int threads;       // CPU
  int device;        // CUDA
  uintptr_t stream;  // CUDA
};

FFX_SHARED_INLINE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

}  // namespace ffx
