// The heart of convex upsampling. The grid has a row for each image row of the batch.
#pragma once

#include "core/precision.h"
#include "correlation/params.h"

namespace ffx::FFX_BACKEND {

constexpr int kBlendTaps = 9;

template <class T>
struct Blend {
  Float weight[kBlendTaps], value{};

  template <class At>
  FFX_INLINE Blend(const Blending& p, At at, int b, int y, int s, const Float (&taps)[kBlendTaps]) {
    const int positions = p.logits.size[1] / kBlendTaps;
    Float greatest = splat(-kHuge), total{};
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) {
      weight[k] = decode<T>(at.load(p.logits.as<T>().row(b, k * positions + s, y)));
      greatest = max(weight[k], greatest);
    }
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) total += weight[k] = exp_of_negative(weight[k] - greatest);
    const Float per_total = 1.f / total;
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) {
      weight[k] *= per_total;
      value += weight[k] * taps[k];
    }
  }
};

template <class T>
struct BlendKernel : SoftmaxBlend {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / taps.size[2], y = at.y % taps.size[2];
    Float values[kBlendTaps];
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) values[k] = at.load(taps.row(b, k, y));
    for (int s = 0; s < blended.size[1]; ++s) {
      at.store(blended.row(b, s, y), Blend<T>(*this, at, b, y, s, values).value);
    }
  }
};

template <class T>
struct BlendBackwardKernel : SoftmaxBlendBackward {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / taps.size[2], y = at.y % taps.size[2], positions = grad_blended.size[1];
    Float values[kBlendTaps], grads[kBlendTaps] = {};
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) values[k] = at.load(taps.row(b, k, y));
    for (int s = 0; s < positions; ++s) {
      const Blend<T> blend(*this, at, b, y, s, values);
      const Float grad = at.load(grad_blended.row(b, s, y));
      FFX_UNROLL
      for (int k = 0; k < kBlendTaps; ++k) {
        grads[k] += grad * blend.weight[k];
        at.store(grad_logits.as<T>().row(b, k * positions + s, y),
                 encode<T>(grad * blend.weight[k] * (values[k] - blend.value)));
      }
    }
    FFX_UNROLL
    for (int k = 0; k < kBlendTaps; ++k) at.store(grad_taps.row(b, k, y), grads[k]);
  }
};

template <template <class> class Kernel, class Params>
void run_blend(const Params& p, const Launch& launch) {
  with_precision(p.logits.precision, [&](auto zero) {
    for_each_pixel_of(launch, p.taps.size, Kernel<decltype(zero)>{p});
  });
}

template <>
void run(const SoftmaxBlend& p, const Launch& launch) {
  run_blend<BlendKernel>(p, launch);
}

template <>
void run(const SoftmaxBlendBackward& p, const Launch& launch) {
  run_blend<BlendBackwardKernel>(p, launch);
}

}  // namespace ffx::FFX_BACKEND
