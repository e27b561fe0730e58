#include <cmath>

#include "core/arguments.h"
#include "frames/params.h"

namespace ffx {
namespace {

// ffx/ops/fused explains these.
constexpr double kOcclusionCellShare = 0.6, kObjectRadius = 0.2, kMedianSamples = 1000;
// A side or a cell of an image, in pixels.
constexpr int kMaxSide = 1 << 20;

const float* floats(const Arguments& a, const char* name, int count) {
  return a.tensor<const float>(name, {count}).data;
}

Points points(const Arguments& a, const char* name, int count = kAnySize) {
  return a.tensor<const float>(name, {count, 2});
}

ProjectPoints parse_project_points(const Arguments& a) {
  const auto distance = a.tensor<const float>("distance", {kAnySize});
  const int count = distance.size[0];
  // The view's size has given `nearest` its own.
  a.number("width", 1, kMaxSide), a.number("height", 1, kMaxSide);
  const auto result = [&](const char* name) { return a.tensor<float>(name, {count}).data; };
  return {count,
          distance.data,
          floats(a, "sigma", count),
          floats(a, "confidence", count),
          a.tensor<const float>("origin", {3, 1}).data,
          a.tensor<const float>("rays", {3, count}).data,
          a.tensor<const float>("pixel_from_base", {3, 4}).data,
          floats(a, "focal_baseline", 1),
          static_cast<float>(kOcclusionCellShare * a.number("pitch", 1.0, 1e6)),
          a.plane<int32_t>("nearest"),
          a.tensor<float>("xy", {count, 2}).data,
          result("disparity"),
          result("disparity_sigma"),
          result("weight"),
          a.tensor<bool>("any_visible", {1}).data};
}

Rasterise parse_rasterise(const Arguments& a) {
  const Points xy = points(a, "xy");
  const Map values = a.tensor<const float>("values", {kAnySize, xy.size[0]});
  const int rows = a.number("rows", 1, kMaxSide), columns = a.number("columns", 1, kMaxSide);
  a.require(int64_t{rows} * columns <= kMaxPixels, "the grid", "have at most 2^28 cells");
  return {xy,
          floats(a, "inverse_depth", xy.size[0]),
          values,
          a.number("factor", 1, kMaxSide),
          a.tensor<int32_t>("owners", {2, rows, columns}),
          a.tensor<float>("cells", {values.size[0], rows, columns})};
}

LookUpCells parse_look_up_cells(const Arguments& a) {
  const Points xy = points(a, "xy");
  return {a.plane<const float>("plane"), xy, a.number("factor", 1, kMaxSide),
          a.tensor<float>("values", {xy.size[0]}).data};
}

Whitening parse_whitening(const Arguments& a) {
  const Map quality = a.tensor<const float>("quality", {4, kAnySize});
  const int count = quality.size[1];
  return {quality, a.given("sigma_x") ? floats(a, "sigma_x", count) : nullptr,
          a.number("factor", 1, kMaxSide), a.tensor<float>("whitening", {3, count})};
}

ExposureGains parse_exposure_gains(const Arguments& a) {
  const auto now = a.plane<const int32_t>("now");
  const Points xy = points(a, "xy");
  return {now,
          a.tensor<const int32_t>("before", now.size),
          xy,
          points(a, "xy_before", xy.size[0]),
          a.number("factor", 1, kMaxSide),
          a.tensor<float>("ratios", {3, xy.size[0]}),
          a.tensor<float>("gains", {3}).data};
}

MergeTof parse_merge_tof(const Arguments& a) {
  const Map matched = a.plane<const float>("matched");
  const auto like = [&](const char* name) { return a.tensor<const float>(name, matched.size); };
  return {matched,
          like("uniqueness"),
          like("tof"),
          like("tof_weight"),
          floats(a, "tof_variance", 1),
          a.tensor<float>("disparity", matched.size),
          a.tensor<float>("confidence", matched.size)};
}

StackMaps parse_stack_maps(const Arguments& a) {
  const Map filtered = a.plane<const float>("filtered");
  const auto like = [&](const char* name) { return a.tensor<const float>(name, filtered.size); };
  const int cell = a.number("cell", 1, kMaxSide),
            stacked[] = {3, filtered.size[0], filtered.size[1]};
  a.require((cell & (cell - 1)) == 0, "cell", "be a power of two");
  const auto cells = [&](const char* name) {
    const int size[] = {ceil_div(filtered.size[0], cell), ceil_div(filtered.size[1], cell)};
    return a.given("tof") ? a.tensor<const float>(name, size) : Map{};
  };
  return {filtered,
          like("filtered_confidence"),
          like("raw"),
          like("uniqueness"),
          cells("tof"),
          cells("tof_weight"),
          __builtin_ctz(cell),
          a.tensor<float>("disparities", stacked),
          a.tensor<float>("confidences", stacked)};
}

RelativeProbability parse_relative_probability(const Arguments& a) {
  const Map disparity = a.plane<const float>("disparity");
  return {disparity,
          a.tensor<const float>("logit", disparity.size),
          a.tensor<const float>("shape", disparity.size),
          a.given("uncertainty") ? floats(a, "uncertainty", 1) : nullptr,
          a.number("share", 1e-6f, 1.f),
          a.tensor<float>("probability", disparity.size)};
}

CompareHints parse_compare_hints(const Arguments& a) {
  const Points xy = points(a, "xy");
  const Map coarse = a.plane<const float>("coarse");
  const int step = a.number("step", 1, 1 << 20), probe_step = a.number("probe_step", 1, 1 << 10);
  const int count = xy.size[0], samples = ceil_div(count, step),
            probes[] = {ceil_div(samples, probe_step), 2};
  return {xy,
          floats(a, "disparity", count),
          floats(a, "confidence", count),
          coarse,
          a.number("factor", 1, kMaxSide),
          a.number("low", -1e9f, 1e9f),
          a.number("high", -1e9f, 1e9f),
          step,
          probe_step,
          a.tensor<float>("samples", {4, samples}),
          a.tensor<float>("row_counts", {coarse.size[0]}).data,
          a.tensor<float>("values", {5}).data,
          a.tensor<float>("probe_xy", probes),
          a.tensor<float>("probe_guess", probes)};
}

MedianShifts parse_median_shifts(const Arguments& a) {
  const Points xy = points(a, "xy");
  const int count = xy.size[0];
  return {xy,
          a.tensor<const float>("shift", {2, count}),
          a.tensor<const float>("quality", {4, count}),
          a.number("width", 1, kMaxSide),
          a.number("height", 1, kMaxSide),
          a.tensor<float>("values", {9}).data,
          a.tensor<float>("halves", {2, 4, count})};
}

JudgeChanges parse_judge_changes(const Arguments& a) {
  const auto evidence = a.tensor<const float>("evidence", {kEvidencePlanes, kAnySize, kAnySize});
  a.require(evidence.count() <= kMaxPixels, "evidence", "have at most 2^28 values");
  const int rows = evidence.size[1], columns = ceil_div(evidence.size[2], kCellSide);
  const int stride = std::ceil(std::sqrt(rows * columns / kMedianSamples));
  const int radius = std::ceil(kObjectRadius * ceil_div(std::max(rows, columns), kBlock));
  return {evidence,
          a.get<bool>("used_tof"),
          stride,
          radius,
          a.tensor<float>("cells", {kCellPlanes, rows, columns}),
          a.tensor<float>("statistics", {kStatistics}).data,
          a.tensor<float>("limits", {kLimitPlanes, rows, columns}),
          a.tensor<float>("continues", {1}).data};
}

}  // namespace

void bind_frames(py::module_& module) {
  def_kernel(module, "project_points", parse_project_points);
  def_kernel(module, "rasterise", parse_rasterise);
  def_kernel(module, "look_up_cells", parse_look_up_cells);
  def_kernel(module, "whitening", parse_whitening);
  def_kernel(module, "exposure_gains", parse_exposure_gains);
  def_kernel(module, "merge_tof", parse_merge_tof);
  def_kernel(module, "stack_maps", parse_stack_maps);
  def_kernel(module, "relative_probability", parse_relative_probability);
  def_kernel(module, "compare_hints", parse_compare_hints);
  def_kernel(module, "median_shifts", parse_median_shifts);
  def_kernel(module, "judge_changes", parse_judge_changes);
}

}  // namespace ffx
