// The gradient of 3 × 3 filters of stride 1, by Winograd's method. In the transformed domain it is
// a sum over the tiles, of the input times the result's gradient.
#pragma once

#include "dense/winograd.h"

namespace ffx::FFX_BACKEND {

// Sums (outputs, channels) of one plane, for a block of outputs. Lanes run along the tiles.
inline void sum_over_tiles(const FilterGradient& p, int64_t count, int plane, int first) {
  const int outputs = p.gradient.size[0], channels = p.gradient.size[1];
  const float* grads[kBlockOutputs];
  for (int n = 0; n < kBlockOutputs; ++n) {
    grads[n] = p.grad_tiles + (plane * outputs + min(first + n, outputs - 1)) * count;
  }
  for (int c = 0; c < channels; c += kBlockVectors) {
    const float* inputs[kBlockVectors];
    for (int v = 0; v < kBlockVectors; ++v) {
      inputs[v] = p.input_tiles + (plane * channels + min(c + v, channels - 1)) * count;
    }
    Float sums[kBlockOutputs][kBlockVectors] = {};
    for (int64_t i = 0; i < count; i += kLanes) {
      Float values[kBlockVectors];
      FFX_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) values[v] = load(inputs[v] + i);
      FFX_UNROLL
      for (int n = 0; n < kBlockOutputs; ++n) {
        const Float grad = load(grads[n] + i);
        FFX_UNROLL
        for (int v = 0; v < kBlockVectors; ++v) sums[n][v] += grad * values[v];
      }
    }
    FFX_UNROLL
    for (int i = 0; i < kBlockOutputs * kBlockVectors; ++i) {
      const int n = i / kBlockVectors, v = i % kBlockVectors;
      if (first + n < outputs && c + v < channels)
        p.sums.row(plane, first + n)[c + v] = team_sum(sums[n][v]);
    }
  }
}

// The transpose of the filters' transform, along one axis.
FFX_INLINE void untransform(const Float (&m)[6], Float (&to)[3]) {
  const Float near = (m[1] + m[2]) * (-1.f / 6), far = m[3] + m[4];
  to[0] = 0.25f * m[0] + near + far * (1.f / 24);
  to[1] = (m[2] - m[1]) * (1.f / 6) + (m[3] - m[4]) * (1.f / 12);
  to[2] = near + far * (1.f / 6) + m[5];
}

inline void untransform_filters(const FilterGradient& p, int output) {
  const int channels = p.gradient.size[1];
  for (int c = 0; c < channels; c += kLanes) {
    Float rows[6][3], m[6], taps[3];
    for (int y = 0; y < 6; ++y) {
      for (int x = 0; x < 6; ++x) m[x] = load_clamped(p.sums.row(6 * y + x, output), c, channels);
      untransform(m, rows[y]);
    }
    for (int x = 0; x < 3; ++x) {
      for (int y = 0; y < 6; ++y) m[y] = rows[y][x];
      untransform(m, taps);
      for (int i = 0; i < min(kLanes, channels - c); ++i) {
        for (int y = 0; y < 3; ++y) p.gradient.row(output, c + i, y)[x] = taps[y][i];
      }
    }
  }
}

template <int Dilation>
void filter_gradient(const FilterGradient& p, const Launch& launch) {
  // A layer that reads the tensor, and whose result has the gradient's size.
  const auto reading = [&](View<const float, 4> planes, int padding) {
    Convolve layer{};
    layer.parts[0] = planes, layer.padding = padding;
    layer.weight.size[0] = 1, layer.weight.size[1] = planes.size[1];
    std::memcpy(layer.result.size, p.grad.size, sizeof p.grad.size);
    return Winograd<Dilation>(layer);
  };
  const auto input = reading(p.planes, p.padding);
  input.template transform_all<false>(launch, p.input_tiles);
  reading(p.grad, 0).template transform_all<true>(launch, p.grad_tiles);
  const int blocks = ceil_div(p.gradient.size[0], kBlockOutputs);
  parallel_for(launch, kWinogradPlanes * blocks, blocks, [&](int task) {
    sum_over_tiles(p, input.tile_count(), task / blocks, task % blocks * kBlockOutputs);
  });
  parallel_for(launch, p.gradient.size[0], 16, [&](int output) { untransform_filters(p, output); });
}

}  // namespace ffx::FFX_BACKEND
