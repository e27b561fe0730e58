#include "core/arguments.h"
#include "lens/params.h"

namespace ffx {

void bind_lens(py::module_& module) {
  def_kernel(module, "pixel_rays", [](const Arguments& a) {
    const auto rays = a.tensor<float>("rays", {3, kAnySize, kAnySize});
    a.require(rays.count() / 3 <= kMaxPixels, "the rays", "number at most 2^28");
    return PixelRays{a.record<Lens>("lens"), a.get<bool>("fisheye"), a.number("left", -1e6f, 1e6f),
                     a.number("top", -1e6f, 1e6f), rays};
  });

  def_kernel(module, "rectify", [](const Arguments& a) {
    const auto image = a.image("image");
    const auto seen = a.plane<bool>("seen");
    return Rectify{image,
                   a.record<Lens>("lens"),
                   a.get<bool>("fisheye"),
                   a.tensor<const float>("ray_from_view", {3, 3}).data,
                   a.tensor<uint8_t>("rectified", {seen.size[0], seen.size[1], image.size[2]}),
                   seen};
  });

  def_kernel(module, "unrectify", [](const Arguments& a) {
    const auto inverse_depth = a.plane<const float>("inverse_depth");
    const auto depth = a.plane<float>("depth");
    return Unrectify{inverse_depth,
                     a.tensor<const float>("view_confidence", inverse_depth.size),
                     a.record<Lens>("lens"),
                     a.get<bool>("fisheye"),
                     a.tensor<const float>("view_from_ray", {3, 3}).data,
                     a.number("step", 0.f, 1e9f),
                     depth,
                     a.tensor<float>("confidence", depth.size)};
  });
}

}  // namespace ffx
