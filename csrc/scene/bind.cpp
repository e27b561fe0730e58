#include "core/arguments.h"
#include "scene/params.h"

namespace ffx {

void bind_scene(py::module_& module) {
  def_kernel(module, "cast_rays", [](const Arguments& a) {
    const auto textures = a.image("textures");
    const auto patterns = a.plane<const float>("patterns");
    a.require(textures.size[1] == kTile && textures.size[2] == 4, "textures", "be (n, 256, 4)");
    a.require(patterns.size[1] == kTile, "patterns", "be 256 wide");
    const auto depth = a.plane<float>("depth");
    return CastRays{a.tensor<const float>("shapes", {kAnySize, kShapeFloats}),
                    textures,
                    patterns,
                    a.record<Lens>("lens"),
                    a.get<bool>("fisheye"),
                    a.tensor<float>("colour", {3, depth.size[0], depth.size[1]}),
                    depth};
  });
}

}  // namespace ffx
