#include "core/arguments.h"
#include "correlation/params.h"

namespace ffx {
namespace {

constexpr int kAnyShape[4] = {kAnySize, kAnySize, kAnySize, kAnySize};

int parse_levels(const Arguments& a, const int (&size)[4]) {
  const int levels = a.number("levels", 1, kMaxPyramidLevels);
  a.require(size[3] >> (levels - 1) > 0, "volume", "have at least 2^(levels - 1) columns");
  a.require(size[2] <= 1 << 15 && size[3] <= 1 << 15, "volume", "be at most 32768 wide");
  a.require(int64_t{size[0]} * size[1] * size[2] <= kMaxPixels, "volume", "have at most 2^28 rows");
  return levels;
}

Pyramid parse_pyramid(const Arguments& a) {
  const auto volume = a.floats("volume", kAnyShape);
  const auto [batch, height, width, columns] = volume.size;
  const int levels = parse_levels(a, volume.size),
            length = std::max(level_start(columns, levels), 1);
  return {volume, a.floats("coarse", {batch, height, width, length}, volume.precision), levels};
}

SplatInputs parse_splat_inputs(const Arguments& a, int batch) {
  const auto points = a.tensor<const float>("points", {batch, kAnySize, 3});
  a.require(points.count() / 3 <= kMaxPixels, "points", "number at most 2^28");
  return {points, a.tensor<const float>("weights", {batch, points.size[1]})};
}

SampleInputs parse_sample_inputs(const Arguments& a) {
  SampleInputs p{};
  p.left = a.floats("left", kAnyShape);
  const auto [batch, height, width, channels] = p.left.size;
  a.require(channels % kChannelStep == 0, "left", "have a multiple of 16 channels");
  p.right = a.floats("right", {batch, height, kAnySize, channels}, p.left.precision);
  p.columns = a.tensor<const float>("columns", {batch, kAnySize, height, width});
  a.require(p.columns.count() <= kMaxPixels, "columns", "number at most 2^28");
  p.radius = a.number("radius", 0, kMaxRadius);
  a.require(p.columns.size[1] <= 4096, "columns", "have at most 4096 planes");
  return p;
}

template <class T>
View<T, 4> parse_samples(const Arguments& a, const char* name, const SampleInputs& p) {
  return a.planes_like<T>(name, p.columns.size, p.columns.size[1] * (2 * p.radius + 1));
}

BlendInputs parse_blend_inputs(const Arguments& a) {
  const auto taps = a.planes_like<const float>("taps", a.planes("taps").size, 9);
  const auto logits = a.floats("logits", {taps.size[0], kAnySize, taps.size[2], taps.size[3]});
  a.require(logits.size[1] % 9 == 0, "logits", "have a multiple of 9 channels");
  return {taps, logits};
}

template <class T>
View<T, 4> parse_blended(const Arguments& a, const char* name, const BlendInputs& p) {
  return a.planes_like<T>(name, p.logits.size, p.logits.size[1] / 9);
}

}  // namespace

void bind_correlation(py::module_& module) {
  def_kernel(module, "pool_volume",
             [](const Arguments& a) { return PoolVolume{parse_pyramid(a)}; });

  def_kernel(module, "look_up", [](const Arguments& a) {
    const Pyramid p = parse_pyramid(a);
    const auto [batch, height, width, columns] = p.volume.size;
    const int radius = a.number("radius", 0, kMaxRadius);
    return LookUp{p, a.tensor<const float>("columns", {batch, height, width}), radius,
                  a.tensor<float>("samples", {batch, height, width, p.levels * (2 * radius + 1)})};
  });

  def_kernel(module, "look_up_backward", [](const Arguments& a) {
    const auto grad_volume = a.tensor<float>("grad_volume", kAnyShape);
    const auto [batch, height, width, columns] = grad_volume.size;
    const int levels = parse_levels(a, grad_volume.size),
              radius = a.number("radius", 0, kMaxRadius);
    return LookUpBackward{
        grad_volume, a.tensor<const float>("columns", {batch, height, width}), levels, radius,
        a.tensor<const float>("grad_samples", {batch, height, width, levels * (2 * radius + 1)})};
  });

  def_kernel(module, "splat_points", [](const Arguments& a) {
    const auto volume = a.tensor<const float>("volume", kAnyShape);
    return Splat{parse_splat_inputs(a, volume.size[0]), volume,
                 a.tensor<float>("summed", volume.size)};
  });

  def_kernel(module, "splat_points_backward", [](const Arguments& a) {
    const auto grad_summed = a.tensor<const float>("grad_summed", kAnyShape);
    const SplatInputs p = parse_splat_inputs(a, grad_summed.size[0]);
    return SplatBackward{p, grad_summed, a.tensor<float>("grad_points", p.points.size),
                         a.tensor<float>("grad_weights", p.weights.size)};
  });

  def_kernel(module, "sample_correlation", [](const Arguments& a) {
    const SampleInputs p = parse_sample_inputs(a);
    return SampleCorrelation{p, parse_samples<float>(a, "samples", p)};
  });

  def_kernel(module, "sample_correlation_backward", [](const Arguments& a) {
    const SampleInputs p = parse_sample_inputs(a);
    return SampleCorrelationBackward{p, parse_samples<const float>(a, "grad_samples", p),
                                     a.tensor<float>("grad_left", p.left.size),
                                     a.tensor<float>("grad_right", p.right.size)};
  });

  def_kernel(module, "softmax_blend", [](const Arguments& a) {
    const BlendInputs p = parse_blend_inputs(a);
    return SoftmaxBlend{p, parse_blended<float>(a, "blended", p)};
  });

  def_kernel(module, "softmax_blend_backward", [](const Arguments& a) {
    const BlendInputs p = parse_blend_inputs(a);
    return SoftmaxBlendBackward{p, parse_blended<const float>(a, "grad_blended", p),
                                a.tensor<float>("grad_taps", p.taps.size),
                                a.floats("grad_logits", p.logits.size, p.logits.precision)};
  });
}

}  // namespace ffx
