// A convolution as a matrix product, with lanes along the rows. A task stages a stretch of each
// tap's input in the cache, and multiplies that by the weights.
#pragma once

#include "dense/layer.h"

namespace ffx::FFX_BACKEND {

class Direct : Layer {
 public:
  explicit Direct(const Convolve& params)
      : Layer(params), side(p.weight.size[2]), depth(channels * side * side) {
    const int widest =
        max(kStagedFloats / (depth + blocks * kBlockOutputs) / kBlockWidth, 1) * kBlockWidth;
    stretch = ceil_div(ceil_div(width, ceil_div(width, widest)), kBlockWidth) * kBlockWidth;
  }

  void run(const Launch& launch) const {
    parallel_for(launch, blocks, 16, [&](int block) { arrange(block); });
    const int stretches = ceil_div(width, stretch), tasks = p.result.size[0] * height * stretches;
    parallel_for(launch, tasks, ceil_div(tasks, 16 * launch.threads), [&](int task) {
      work(task / stretches / height, task / stretches % height, task % stretches * stretch);
    });
  }

 private:
  int side, depth, stretch;

  // As (block, depth, output), the order in which they are read.
  void arrange(int block) const {
    for (int n = 0; n < kBlockOutputs; ++n) {
      const float* filter = p.weight.row(min(block * kBlockOutputs + n, outputs - 1));
      float* to = p.arranged + block * depth * kBlockOutputs + n;
      for (int i = 0; i < depth; ++i) to[i * kBlockOutputs] = filter[i];
    }
  }

  // Stages one tap's input, in blocks of columns that lie `depth` apart. Beyond the image it is
  // zero.
  FFX_INLINE void stage(const float* plane, int y, int left, int count, float* to) const {
    const float* row =
        plane && y >= 0 && y < input_height ? plane + int64_t{y} * input_width : nullptr;
    const int columns = input_width, stride = p.stride, pitch = depth * kBlockWidth;
    const Float floor = splat(input_floor);
    const auto fetch = [&](int at) FFX_LAMBDA {
      if (row && at >= 0 && at + kLanes <= columns) return max(floor, load(row + at));
      const Int column = at + lane_index();
      const Float values = row ? load_clamped(row, at, columns) : Float{};
      return (column >= 0) & (column < columns) ? max(floor, values) : 0.f;
    };
    for (int x = 0; x < count; x += kBlockWidth, to += pitch) {
      FFX_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        if (v && x + v * kLanes >= count) break;
        const int at = left + (x + v * kLanes) * stride;
        write(to + v * kLanes,
              stride == 1 ? fetch(at) : shuffle<EveryOther<0>>(fetch(at), fetch(at + kLanes)));
      }
    }
  }

  // Prefetches a block's results, and its share of the rows that the next task adds.
  FFX_INLINE void look_ahead(const float* const* planes, int b, int block, int y, int x) const {
    const int output = block * kBlockOutputs, share = ceil_div(channels, blocks);
    for (int n = output; n < min(output + kBlockOutputs, outputs); ++n) {
      prefetch_result(b, n, y, x, kBlockWidth);
    }
    const int64_t next = y * p.stride - p.padding + (side - 1) * p.dilation + 1;
    for (int c = block * share; c < min((block + 1) * share, channels); ++c) {
      for (int r = 0; r < p.stride; ++r) {
        const int64_t at = (next + r) * input_width + x * p.stride - p.padding;
        prefetch_floats(planes[c], at, kBlockWidth * p.stride);
      }
    }
  }

  void work(int b, int y, int first) const {
    float *sums = workspace(), *staged = sums + blocks * kBlockOutputs * stretch;
    const int count = min(stretch, width - first);
    const float* planes[kMaxChannels];
    for (int c = 0; c < channels; ++c) planes[c] = plane(b, c);
    // A pointwise filter can read the rows in place, if their last lanes have a row to run on into.
    const bool in_place = side == 1 && p.stride == 1 && p.padding == 0 && !p.relu_before &&
                          y + 1 < height && width >= kLanes;
    const int top = y * p.stride - p.padding, left = first * p.stride - p.padding;
    for (int c = 0, i = 0; c < channels && !in_place; ++c) {
      for (int dy = 0; dy < side; ++dy) {
        for (int dx = 0; dx < side; ++dx, ++i) {
          stage(planes[c], top + dy * p.dilation, left + dx * p.dilation, count,
                staged + i * kBlockWidth);
        }
      }
    }
    for (int x = 0; x < count; x += kBlockWidth) {
      const auto multiply = [&](auto vectors, const auto& row) FFX_LAMBDA {
        for (int block = 0; block < blocks; ++block) {
          look_ahead(planes, b, block, y, first + x);
          float* to = sums + block * kBlockOutputs * stretch + x;
          multiply_block<vectors()>(p.arranged + block * depth * kBlockOutputs, depth, row,
                                    [&](int n, int v, Float sum)
                                        FFX_LAMBDA { write(to + n * stretch + v * kLanes, sum); });
        }
      };
      with_constant<1, 2, 3>(min(ceil_div(count - x, kLanes), kBlockVectors), [&](auto vectors) {
        const float* from = staged + x * depth;
        const int64_t at = int64_t{y} * width + first + x;
        if (in_place)
          return multiply(vectors, [&](int64_t i) FFX_LAMBDA { return planes[i] + at; });
        multiply(vectors, [&](int64_t i) FFX_LAMBDA { return from + i * kBlockWidth; });
      });
    }
    for (int n = 0; n < outputs; ++n) store(b, n, y, first, count, sums + n * stretch);
  }
};

}  // namespace ffx::FFX_BACKEND
