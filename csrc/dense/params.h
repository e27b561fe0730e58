// The parameters of the small dense kernels: convolution, normalisation and matrix inversion.
#pragma once

#include "core/view.h"

namespace ffx {

// These bound the arrays that the kernel keeps on its stack.
constexpr int kMaxParts = 8, kMaxChannels = 512;
// The widest backend works on blocks of so many output channels and so many columns.
constexpr int kOutputStep = 8, kMaxBlockWidth = 48;
// Winograd's method turns a 3 × 3 filter into 6 × 6 values.
constexpr int kWinogradPlanes = 36;
// Any other filter's task stages 288 kB if it can, which is meant to stay in a core's L2 cache.
constexpr int kStagedFloats = 72 << 10;

// A 1 × 1 or 3 × 3 convolution of batches (B, C, H, W) that lie side by side in their channels.
struct Convolve {
  View<const float, 4> parts[kMaxParts];
  View<const float, 4> weight;  // (outputs, channels, side, side)
  const float* bias;            // optional
  View<const float, 4> addend;  // optional: of the result's size, or of half of it
  int stride, padding, dilation;
  // Whether the batch is a volume's slices. The three parts are then one tensor, and stand for the
  // slice before a result's own, that slice, and the one after it.
  bool is_volume;
  bool relu_before, relu_after;
  float* arranged;           // scratch for the weights
  View<float, 2> workspace;  // scratch, with a row for each thread
  View<float, 4> result;
};

// The gradient of 3 × 3 filters of stride 1, from their input and their result's gradient.
struct FilterGradient {
  View<const float, 4> planes, grad;
  int padding, dilation;
  float *input_tiles, *grad_tiles;  // scratch
  View<float, 3> sums;              // scratch (kWinogradPlanes, outputs, channels)
  View<float, 4> gradient;
};

struct InstanceNorm {
  View<const float, 4> features;
  float epsilon;
  View<float, 4> result;
};

// One group holds two copies of the matrix, which at this size take 16 kB.
constexpr int kMaxInverseSize = 32;

// The inverse of a symmetric, positive definite matrix.
struct InvertPositive {
  View<const double, 2> matrix;
  View<double, 2> inverse;
};

}  // namespace ffx
