#include "core/arguments.h"
#include "patches/params.h"

namespace ffx {
namespace {

Patches parse_patches(const Arguments& a) {
  const auto source_xy = a.tensor<const float>("source_xy", {kAnySize, 2});
  return {a.plane<const float>("source"), a.plane<const float>("target"), source_xy,
          a.tensor<const float>("target_xy", source_xy.size)};
}

}  // namespace

void bind_patches(py::module_& module) {
  def_kernel(module, "score_shifts", [](const Arguments& a) {
    const Patches patches = parse_patches(a);
    const int count = patches.source_xy.size[0];
    const int rows = a.number("rows", 1, 1024), columns = a.number("columns", 1, 1024);
    a.require(int64_t{count} * rows * columns <= kMaxPixels, "scores", "number at most 2^28");
    return ScoreShifts{patches, a.tensor<float>("scores", {count, rows, columns})};
  });

  def_kernel(module, "track_patches", [](const Arguments& a) {
    const Patches patches = parse_patches(a);
    return TrackPatches{patches, a.tensor<float>("tracks", {patches.source_xy.size[0], 6}), {}, {}};
  });

  def_kernel(module, "track_level", [](const Arguments& a) {
    const Patches patches = parse_patches(a);
    const int count = patches.source_xy.size[0];
    return TrackPatches{patches,
                        {},
                        a.tensor<float>("shift", {2, count}),
                        a.tensor<float>("quality", {4, count}),
                        a.number("factor", 1, 1 << 16)};
  });
}

}  // namespace ffx
