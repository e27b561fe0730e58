#include "core/arguments.h"
#include "temporal/params.h"

namespace ffx {
namespace {

constexpr int kMaxStride = 128;  // that of ops.shrink, whose colours go with the samples

Measured parse_measured(const Arguments& a) {
  const auto depth = a.plane<const float>("depth");
  return {depth, a.tensor<const float>("confidence", depth.size)};
}

}  // namespace

void bind_temporal(py::module_& module) {
  def_kernel(module, "fit_motion", [](const Arguments& a) {
    const auto xy = a.tensor<const float>("xy", {2, kAnySize});
    const int count = xy.size[1];
    a.require(count <= kMaxMotionPoints, "xy", "hold at most 512 points");
    return FitMotion{xy,
                     a.tensor<const float>("xy_before", xy.size),
                     a.tensor<const float>("depth", {count}).data,
                     a.tensor<const float>("whitening", {3, count}),
                     a.record<Lens>("lens"),
                     a.record<Lens>("lens_before"),
                     a.get<bool>("fisheye"),
                     a.given("start") ? a.tensor<const float>("start", {6}).data : nullptr,
                     a.tensor<float>("twist", {6}).data,
                     a.tensor<float>("before_from_now", {3, 4}).data,
                     a.tensor<float>("predicted", xy.size)};
  });

  def_kernel(module, "warp_history", [](const Arguments& a) {
    const Measured measured = parse_measured(a);
    const int height = measured.depth.size[0], width = measured.depth.size[1];
    const int stride = a.number("stride", 1, kMaxStride);
    a.require(int64_t{stride} * std::max(height, width) <= kMaxPixels, "stride",
              "keep the image's sides within 2^28");
    return WarpHistory{
        measured,
        a.tensor<const float>("history", {kHistoryPlanes, height, width}),
        a.tensor<const int32_t>("colour", {height, width}),
        a.tensor<const int32_t>("colour_before", {height, width}),
        a.record<Lens>("lens"),
        a.record<Lens>("lens_before"),
        a.get<bool>("fisheye"),
        stride,
        a.tensor<const float>("before_from_now", {3, 4}).data,
        a.tensor<const float>("gains", {3}).data,
        a.tensor<float>("predicted", {kHistoryPlanes, height, width}),
        a.tensor<float>("evidence", {kEvidencePlanes, ceil_div(height, kCellSide), width})};
  });

  def_kernel(module, "update_history", [](const Arguments& a) {
    const Measured measured = parse_measured(a);
    const int height = measured.depth.size[0], width = measured.depth.size[1];
    const int rows = ceil_div(height, kCellSide), columns = ceil_div(width, kCellSide);
    return UpdateHistory{measured,
                         a.tensor<const float>("predicted", {kHistoryPlanes, height, width}),
                         a.tensor<const float>("limits", {kLimitPlanes, rows, columns}),
                         a.tensor<float>("history", {kHistoryPlanes, height, width}),
                         a.tensor<float>("steady_depth", {height, width}),
                         a.tensor<float>("steady_confidence", {height, width})};
  });

  def_kernel(module, "spread_correction", [](const Arguments& a) {
    const Measured measured = parse_measured(a);
    const int height = measured.depth.size[0], width = measured.depth.size[1];
    const int stride = a.number("stride", 1, kMaxStride);
    const int samples[2] = {ceil_div(height, stride), ceil_div(width, stride)};
    return SpreadCorrection{measured,
                            a.tensor<const float>("sampled_depth", samples),
                            a.tensor<const float>("depth_ratio", samples),
                            a.tensor<const float>("confidence_change", samples),
                            stride,
                            a.tensor<float>("steady_depth", {height, width}),
                            a.tensor<float>("steady_confidence", {height, width})};
  });
}

}  // namespace ffx
