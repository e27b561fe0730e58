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

Convolve parse_convolve(const Arguments& a) {
  Convolve p{};
  const int channels = take_parts(a, p);
  p.weight = a.tensor<const float>("weight", {kAnySize, channels, kAnySize, kAnySize});
  const int outputs = p.weight.size[0], side = p.weight.size[2];
  a.require(outputs <= 4096 && (side == 1 || side == 3) && p.weight.size[3] == side, "weight",
            "hold at most 4096 filters of 1 x 1 or 3 x 3");
  if (a.given("bias")) p.bias = a.tensor<const float>("bias", {outputs}).data;
  p.stride = a.number("stride", 1, 2);
  p.padding = a.number("padding", 0, 64);
  p.dilation = a.number("dilation", 1, 64);
  p.relu_before = a.get<bool>("relu_before");
  p.relu_after = a.get<bool>("relu_after");

  const int batch = p.parts[0].size[0], growth = 2 * p.padding - p.dilation * (side - 1);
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

}  // namespace

void bind_dense(py::module_& module) {
  def_kernel(module, "convolve", parse_convolve);

  def_kernel(module, "invert_positive", [](const Arguments& a) {
    const auto matrix = a.plane<const double>("matrix");
    a.require(matrix.size[0] == matrix.size[1] && matrix.size[0] <= kMaxInverseSize, "matrix",
              "be square, and at most 32 x 32");
    return InvertPositive{matrix, a.tensor<double>("inverse", matrix.size)};
  });
}

}  // namespace ffx
