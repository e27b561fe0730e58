// Four floats that belong together, such as a table's entry: one load on either device.
#pragma once

#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

#ifdef FFX_GPU_SOURCE

struct alignas(16) Quad {
  float part[4];

  FFX_INLINE float operator[](int i) const { return part[i]; }
  FFX_INLINE float& operator[](int i) { return part[i]; }
};

#define FFX_QUAD_OPERATOR(op)                                        \
  FFX_INLINE Quad operator op(Quad a, Quad b) {                      \
    return {a[0] op b[0], a[1] op b[1], a[2] op b[2], a[3] op b[3]}; \
  }                                                                  \
  FFX_INLINE Quad operator op(float a, Quad b) { return Quad{a, a, a, a} op b; }
FFX_QUAD_OPERATOR(+)
FFX_QUAD_OPERATOR(-)
FFX_QUAD_OPERATOR(*)
FFX_QUAD_OPERATOR(/)
#undef FFX_QUAD_OPERATOR

FFX_INLINE Quad load_quad(const float* from) { return *reinterpret_cast<const Quad*>(from); }
FFX_INLINE void store_quad(float* to, Quad quad) { *reinterpret_cast<Quad*>(to) = quad; }

FFX_INLINE void accumulate(float* to, Quad quad) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  atomicAdd(reinterpret_cast<float4*>(to), make_float4(quad[0], quad[1], quad[2], quad[3]));
#else
  FFX_UNROLL
  for (int i = 0; i < 4; ++i) atomicAdd(to + i, quad[i]);
#endif
}

// Applies a function of lanes to each part.
template <class Function>
FFX_INLINE Quad each_part(Quad quad, const Function& function) {
  return {function(quad[0]), function(quad[1]), function(quad[2]), function(quad[3])};
}

#else

using Quad = float __attribute__((vector_size(16)));

FFX_INLINE Quad load_quad(const float* from) { return read<Quad>(from); }
FFX_INLINE void store_quad(float* to, Quad quad) { write(to, quad); }

template <class Function>
FFX_INLINE Quad each_part(Quad quad, const Function& function) {
  const Float lanes = function(Float{quad[0], quad[1], quad[2], quad[3]});
  return read<Quad>(&lanes);
}

#endif

FFX_INLINE float dot(Quad a, Quad b) {
  const Quad product = a * b;
  return (product[0] + product[1]) + (product[2] + product[3]);
}

}  // namespace ffx::FFX_BACKEND
