#include "core/arguments.h"
#include "volumes/params.h"

namespace ffx {
namespace {

VolumeInputs parse_volume_inputs(const Arguments& a) {
  const auto left = a.planes("left");
  const int channels = left.size[1], groups = a.number("groups", 0, channels);
  a.require(groups == 0 || channels % groups == 0, "groups", "divide the channels");
  const auto shifts = a.planes_like<const int32_t>("shifts", left.size, kAnySize);
  a.require(left.count() / left.size[3] * shifts.size[1] <= kMaxPixels, "the volume",
            "have at most 2^28 rows");
  return {left, a.tensor<const float>("right", left.size), shifts, groups,
          a.get<bool>("mask_left")};
}

template <class T>
T* parse_volume(const Arguments& a, const char* name, const VolumeInputs& m) {
  const int* size = m.shifts.size;
  return a.tensor<T>(name, {size[0], m.planes(), size[1], size[2], size[3]}).data;
}

}  // namespace

void bind_volumes(py::module_& module) {
  def_kernel(module, "soft_argmin", [](const Arguments& a) {
    const auto logits = a.planes("logits");
    return SoftArgmin{logits, a.number("count", 1, 4096), a.get<bool>("align_corners"),
                      a.planes_like<float>("mean", logits.size, 1),
                      a.planes_like<float>("deviation", logits.size, 1)};
  });

  def_kernel(module, "cost_volume", [](const Arguments& a) {
    const VolumeInputs inputs = parse_volume_inputs(a);
    return CostVolume{inputs, parse_volume<float>(a, "volume", inputs)};
  });
  def_kernel(module, "cost_volume_backward", [](const Arguments& a) {
    const VolumeInputs inputs = parse_volume_inputs(a);
    return CostVolumeBackward{inputs, parse_volume<const float>(a, "grad", inputs),
                              a.tensor<float>("left_grad", inputs.left.size),
                              a.tensor<float>("right_grad", inputs.left.size)};
  });
}

}  // namespace ffx
