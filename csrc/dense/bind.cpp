#include "core/arguments.h"
#include "dense/params.h"

namespace ffx {
namespace {

// Returns how many channels they have in all.
int take_parts(const Arguments& a, Convolve& p) {
  const auto parts = a.get<py::list>("parts");
  a.require(parts.size() > 0 && parts.size() <= kMaxParts, "parts", "number from 1 to 8");
  int channels = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    py::kwargs one;
    one["parts"] = parts[i];
    const Arguments own(a.launch, one);
    p.parts[i] =
        i ? own.planes_like<const float>("parts", p.parts[0].size, kAnySize) : own.planes("parts");
    channels += p.parts[i].size[1];
    a.require(channels <= kMaxChannels, "parts", "have at most 512 channels in all");
  }
  return channels;
}

// Reads the filters, the result and the scratch, once the input and the options are known.
Convolve with_layer(const Arguments& a, Convolve p, int channels, int batch) {
  p.weight = a.tensor<const float>("weight", {kAnySize, channels, kAnySize, kAnySize});
  const int outputs = p.weight.size[0], side = p.weight.size[2];
  const bool has_side = side == 3 || (side == 1 && !p.is_volume);
  a.require(outputs <= 4096 && has_side && p.weight.size[3] == side, "weight",
            "hold at most 4096 filters of 3 x 3, or of 1 x 1 for images");
  if (a.given("bias")) p.bias = a.tensor<const float>("bias", {outputs}).data;
  p.relu_after = a.get<bool>("relu_after");

  const int growth = 2 * p.padding - p.dilation * (side - 1);
  const int height = ceil_div(p.parts[0].size[2] + growth, p.stride);
  const int width = ceil_div(p.parts[0].size[3] + growth, p.stride);
  a.require(height > 0 && width > 0, "parts", "be as large as the filter");
  p.result = a.tensor<float>("result", {batch, outputs, height, width});
  a.require(p.result.count() / outputs <= kMaxPixels, "the result", "have at most 2^28 pixels");
  if (a.given("addend")) {
    p.addend = a.tensor<const float>("addend", {batch, outputs, kAnySize, kAnySize});
    const auto fits = [&](int n) {
      return p.addend.size[2] == ceil_div(height, n) && p.addend.size[3] == ceil_div(width, n);
    };
    a.require(fits(1) || fits(2), "addend", "have the result's size, or half of it");
  }
  const int padded = ceil_div(outputs, kOutputStep) * kOutputStep;
  p.arranged = a.tensor<float>("arranged", {kWinogradPlanes, padded * channels + 32}).data;
  const int tiles = (kWinogradPlanes + 1) * kMaxBlockWidth * std::max(channels, padded);
  p.workspace = a.tensor<float>("workspace", {a.launch.threads, tiles + kStagedFloats});
  return p;
}

Convolve parse_convolve(const Arguments& a) {
  Convolve p{};
  const int channels = take_parts(a, p);
  p.stride = a.number("stride", 1, 2);
  p.padding = a.number("padding", 0, 64);
  p.dilation = a.number("dilation", 1, 64);
  p.relu_before = a.get<bool>("relu_before");
  return with_layer(a, p, channels, p.parts[0].size[0]);
}

Convolve parse_convolve_volume(const Arguments& a) {
  Convolve p{};
  const auto slices = p.parts[0] = p.parts[1] = p.parts[2] = a.planes("slices");
  a.require(slices.size[1] <= kMaxChannels / 3, "slices", "have at most 170 channels");
  p.stride = a.number("stride", 1, 2);
  p.padding = p.dilation = 1;
  p.is_volume = true;
  return with_layer(a, p, 3 * slices.size[1], ceil_div(slices.size[0], p.stride));
}

FilterGradient parse_filter_gradient(const Arguments& a) {
  const auto planes = a.planes("planes");
  const int padding = a.number("padding", 0, 64), dilation = a.number("dilation", 1, 2);
  const auto [batch, channels, rows, columns] = planes.size;
  const int height = rows + 2 * (padding - dilation), width = columns + 2 * (padding - dilation);
  a.require(height > 0 && width > 0, "planes", "be as large as the filter");
  const auto grad = a.tensor<const float>("grad", {batch, kAnySize, height, width});
  const int outputs = grad.size[1], side = 4 * dilation;
  a.require(std::max(channels, outputs) <= kMaxChannels, "planes",
            "have at most 512 channels, and so must grad");
  const int tiles =
      ceil_div(height, side) * ceil_div(width + 2 * dilation, side) * dilation * dilation +
      kMaxBlockWidth;
  return {planes,
          grad,
          padding,
          dilation,
          a.tensor<float>("input_tiles", {kWinogradPlanes, channels, batch, tiles}).data,
          a.tensor<float>("grad_tiles", {kWinogradPlanes, outputs, batch, tiles}).data,
          a.tensor<float>("sums", {kWinogradPlanes, outputs, channels}),
          a.tensor<float>("gradient", {outputs, channels, 3, 3})};
}

}  // namespace

void bind_dense(py::module_& module) {
  def_kernel(module, "convolve", parse_convolve);
  def_kernel(module, "convolve_volume", parse_convolve_volume);
  def_kernel(module, "convolve_backward", parse_filter_gradient);

  def_kernel(module, "instance_norm", [](const Arguments& a) {
    const auto features = a.planes("features");
    a.require(int64_t{features.size[0]} * features.size[1] <= kMaxPixels, "features",
              "have at most 2^28 planes");
    return InstanceNorm{features, a.number("epsilon", 1e-12f, 1e6f),
                        a.tensor<float>("result", features.size)};
  });

  def_kernel(module, "invert_positive", [](const Arguments& a) {
    const auto matrix = a.plane<const double>("matrix");
    a.require(matrix.size[0] == matrix.size[1] && matrix.size[0] <= kMaxInverseSize, "matrix",
              "be square, and at most 32 x 32");
    return InvertPositive{matrix, a.tensor<double>("inverse", matrix.size)};
  });
}

}  // namespace ffx
