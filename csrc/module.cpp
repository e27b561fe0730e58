// The extension ffx._native, which only ffx.ops calls.
#include <sys/mman.h>

#include <algorithm>

#include "core/arguments.h"

namespace ffx {

void bind_candidates(py::module_&);
void bind_correlation(py::module_&);
void bind_dense(py::module_&);
void bind_frames(py::module_&);
void bind_image(py::module_&);
void bind_lens(py::module_&);
void bind_nerf(py::module_&);
void bind_patches(py::module_&);
void bind_photometric(py::module_&);
void bind_planted_faults(py::module_&);
void bind_scan(py::module_&);
void bind_scene(py::module_&);
void bind_sgm(py::module_&);
void bind_stages(py::module_&);
void bind_temporal(py::module_&);
void bind_tof(py::module_&);
void bind_volumes(py::module_&);

namespace {

Launch checked_launch(Backend backend, int threads, int device, uintptr_t stream) {
  const auto& usable = usable_backends();
  Arguments::require(std::count(usable.begin(), usable.end(), backend), "backend",
                     "be one that was built and that this processor has");
  Arguments::require(threads > 0, "threads", "be positive");
  return {backend, threads, device, stream};
}

// Faulting a fresh cost volume in 4 kB at a time takes longer than filling it.
void prefer_huge_pages([[maybe_unused]] uintptr_t address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t first = (address + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t last = (address + bytes) & ~(kHugePage - 1);
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

py::dict build_info() {
  py::dict info;
  info["compiler"] = __VERSION__;
  info["openmp"] = false;
  info["cuda"] = py::none();
  info["cuda_architectures"] = py::none();
#ifdef _OPENMP
  info["openmp"] = true;
#endif
#ifdef FFX_HAS_CUDA
  info["cuda"] = FFX_CUDA_VERSION;
  info["cuda_architectures"] = FFX_CUDA_ARCHITECTURES;
#endif
  return info;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::enum_<Backend>(module, "Backend")
      .value("baseline", Backend::baseline)
      .value("avx2", Backend::avx2)
      .value("avx512", Backend::avx512)
      .value("cuda", Backend::cuda)
      .value("emulated", Backend::emulated)
      .value("emulated_reversed", Backend::emulated_reversed);
  py::class_<Launch>(module, "Launch")
      .def(py::init(&checked_launch))
      .def_readonly("threads", &Launch::threads);
  module.def("usable_backends", &usable_backends);
  module.def("prefer_huge_pages", &prefer_huge_pages);
  module.def("build_info", &build_info);

  bind_candidates(module);
  bind_correlation(module);
  bind_dense(module);
  bind_frames(module);
  bind_image(module);
  bind_lens(module);
  bind_nerf(module);
  bind_patches(module);
  bind_photometric(module);
  bind_scan(module);
  bind_scene(module);
  bind_sgm(module);
  bind_stages(module);
  bind_temporal(module);
  bind_tof(module);
  bind_volumes(module);
#ifdef FFX_HAS_EMULATED
  bind_planted_faults(module);
#endif
}

}  // namespace ffx
