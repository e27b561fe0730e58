// Convolution on the CPU. On a GPU, Python calls cuDNN instead.
#pragma once

#include "core/kernel.h"
#include "dense/params.h"

#ifndef FFX_GPU_SOURCE
#include "dense/direct.h"
#include "dense/filter_gradient.h"
#endif

namespace ffx::FFX_BACKEND {

template <>
void run([[maybe_unused]] const Convolve& p, [[maybe_unused]] const Launch& launch) {
#ifdef FFX_GPU_SOURCE
  throw std::invalid_argument("convolve has no GPU kernel");
#else
  if (p.weight.size[2] == 3 && p.stride == 1 && p.dilation <= 2) {
    with_constant<1, 2>(p.dilation, [&](auto dilation) { Winograd<dilation()>(p).run(launch); });
  } else {
    Direct(p).run(launch);
  }
#endif
}

template <>
void run([[maybe_unused]] const FilterGradient& p, [[maybe_unused]] const Launch& launch) {
#ifdef FFX_GPU_SOURCE
  throw std::invalid_argument("convolve_backward has no GPU kernel");
#else
  with_constant<1, 2>(p.dilation, [&](auto dilation) { filter_gradient<dilation()>(p, launch); });
#endif
}

}  // namespace ffx::FFX_BACKEND
