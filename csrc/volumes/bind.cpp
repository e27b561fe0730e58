#include "core/arguments.h"
#include "volumes/params.h"

namespace ffx {
namespace {

Matching matching_of(const Arguments& a) {
  const auto left = a.planes("left");
  const int channels = left.size[1], groups = a.number("groups", 0, channels);
  a.require(groups == 0 || channels % groups == 0, "groups", "divide the channels");
  const auto shifts = a.planes_like<const int32_t>("shifts", left.size, kAnySize);
  a.require(left.count() / left.size[3] * shifts.size[1] <= kMostPixels, "the volume",
            "have at most 2^28 rows");
  return {left, a.tensor<const float>("right", left.size), shifts, groups,
          a.get<bool>("mask_left")};
}

template <class T>
T* volume_of(const Arguments& a, const char* name, const Matching& m) {
  const int* size = m.shifts.size;
  return a.tensor<T>(name, {size[0], m.planes(), size[1], size[2], size[3]}).data;
}

}  // namespace

void bind_volumes(py::module_& module) {
  def_kernel(module, "cost_volume", [](const Arguments& a) {
    const Matching matching = matching_of(a);
    return CostVolume{matching, volume_of<float>(a, "volume", matching)};
  });
  def_kernel(module, "cost_volume_backward", [](const Arguments& a) {
    const Matching matching = matching_of(a);
    return CostVolumeBackward{matching, volume_of<const float>(a, "grad", matching),
                              a.tensor<float>("left_grad", matching.left.size),
                              a.tensor<float>("right_grad", matching.left.size)};
  });
}

}  // namespace ffx
