// Sends a kernel's parameters to the build of it that a Launch asks for.
#pragma once

#include <stdexcept>
#include <vector>

#include "core/view.h"

namespace ffx {

#define FFX_DECLARE_BACKEND(name)         \
  namespace name {                        \
  template <class Params>                 \
  void run(const Params&, const Launch&); \
  }
FFX_DECLARE_BACKEND(baseline)
FFX_DECLARE_BACKEND(avx2)
FFX_DECLARE_BACKEND(avx512)
FFX_DECLARE_BACKEND(cuda)
FFX_DECLARE_BACKEND(emulated)
#undef FFX_DECLARE_BACKEND

// The backends that were built and that this processor can execute. CPU ones come slowest first.
const std::vector<Backend>& usable_backends();

template <class Params>
void dispatch(const Params& params, const Launch& launch) {
  switch (launch.backend) {
    case Backend::baseline:
      return baseline::run(params, launch);
#ifdef FFX_HAS_AVX2
    case Backend::avx2:
      return avx2::run(params, launch);
    case Backend::avx512:
      return avx512::run(params, launch);
#endif
#ifdef FFX_HAS_CUDA
    case Backend::cuda:
      return cuda::run(params, launch);
#endif
#ifdef FFX_HAS_EMULATED
    case Backend::emulated:
    case Backend::emulated_reversed:
      return emulated::run(params, launch);
#endif
    default:
      throw std::invalid_argument("this backend was not built");
  }
}

}  // namespace ffx
