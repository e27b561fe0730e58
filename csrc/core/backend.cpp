#include "core/backend.h"

namespace ffx {

const std::vector<Backend>& usable_backends() {
  static const std::vector<Backend> usable = [] {
    std::vector<Backend> found{Backend::baseline};
#ifdef FFX_HAS_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      found.push_back(Backend::avx2);
    }
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("avx512vpopcntdq")) {
      found.push_back(Backend::avx512);
    }
#endif
#ifdef FFX_HAS_CUDA
    found.push_back(Backend::cuda);
#endif
#ifdef FFX_HAS_EMULATED
    found.push_back(Backend::emulated);
    found.push_back(Backend::emulated_reversed);
#endif
    return found;
  }();
  return usable;
}

}  // namespace ffx
