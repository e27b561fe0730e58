// What the CPU's two convolutions share: the input's planes, the inner product and the last step.
#pragma once

#include "core/kernel.h"
#include "dense/params.h"

namespace ffx::FFX_BACKEND {

// A block of results is so many output channels by so many vectors. It fills three quarters of the
// registers.
constexpr int kBlockOutputs = kLanes == 16 ? 8 : 4, kBlockVectors = 3;
constexpr int kBlockWidth = kBlockVectors * kLanes;

// Calls take(n, v, sum) with Σᵢ weights[i][n] · row(i)[v], for a block of results.
template <int Vectors, class Row, class Take>
FFX_INLINE void multiply_block(const float* weights, int depth, const Row& row, const Take& take) {
  Float sums[kBlockOutputs][Vectors] = {};
  FFX_UNROLL_TWICE
  for (int i = 0; i < depth; ++i, weights += kBlockOutputs) {
    const float* from = row(i);
    Float values[Vectors];
    FFX_UNROLL
    for (int v = 0; v < Vectors; ++v) values[v] = load(from + v * kLanes);
    FFX_UNROLL
    for (int n = 0; n < kBlockOutputs; ++n) {
      FFX_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[n][v] += weights[n] * values[v];
    }
  }
  FFX_UNROLL
  for (int n = 0; n < kBlockOutputs; ++n) {
    FFX_UNROLL
    for (int v = 0; v < Vectors; ++v) take(n, v, sums[n][v]);
  }
}

// Prefetches `count` floats, which need not be mapped. A layer has far more rows in play than the
// processor's own prefetcher can follow.
FFX_INLINE void prefetch_floats(const float* base, int64_t offset, int count) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset * sizeof(float);
  for (uintptr_t at = first & -64; at < first + count * sizeof(float); at += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
  }
}

class Layer {
 protected:
  explicit Layer(const Convolve& params)
      : p(params),
        channels(p.weight.size[1]),
        outputs(p.weight.size[0]),
        blocks(ceil_div(outputs, kBlockOutputs)),
        height(p.result.size[2]),
        width(p.result.size[3]),
        input_height(p.parts[0].size[2]),
        input_width(p.parts[0].size[3]),
        halving(p.addend.data && (p.addend.size[2] != height || p.addend.size[3] != width)),
        input_floor(p.relu_before ? 0.f : -__builtin_inff()),
        result_floor(p.relu_after ? 0.f : -__builtin_inff()),
        addend_end(p.addend.data + p.addend.count()) {
    for (int part = 0, c = 0; c < channels; ++part) {
      for (int own = 0; own < p.parts[part].size[1]; ++own) sources[c++] = {part, own};
    }
  }

  FFX_INLINE float* workspace() const { return p.workspace.row(thread_index()); }
  FFX_INLINE const View<const float, 4>& part_of(int c) const { return p.parts[sources[c].part]; }
  // It is null beyond a volume's ends, where all is zero.
  FFX_INLINE const float* plane(int b, int c) const {
    if (p.is_volume) b = b * p.stride + sources[c].part - 1;
    return b >= 0 && b < p.parts[0].size[0] ? part_of(c).row(b, sources[c].channel, 0) : nullptr;
  }

  // Adds the bias and the addend to some sums, applies the ReLU, and stores them in a row of the
  // result from an even column x on. `sums` is read up to a whole number of vectors.
  FFX_INLINE void store(int b, int output, int y, int x, int count, const float* sums) const {
    float* result = p.result.row(b, output, y) + x;
    const Float bias = splat(p.bias ? p.bias[output] : 0.f), floor = splat(result_floor);
    const auto finish = [&](auto added) FFX_LAMBDA {
      int i = 0;
      for (; i + kLanes <= count; i += kLanes) {
        write(result + i, max(floor, load(sums + i) + bias + added(i)));
      }
      if (i < count)
        store_up_to(result + i, max(floor, load(sums + i) + bias + added(i)), count - i);
    };
    if (!p.addend.data) return finish([](int) FFX_LAMBDA { return -0.f; });
    const float* addend = p.addend.row(b, output, y >> halving) + (x >> halving);
    const int64_t room = addend_end - addend;
    const auto fetch = [&](int i) FFX_LAMBDA {
      return i + kLanes <= room ? load(addend + i) : load_clamped(addend, i, room);
    };
    if (!halving) return finish(fetch);
    finish([&](int i) FFX_LAMBDA { return shuffle<Twice>(fetch(i / 2), Float{}); });
  }

  FFX_INLINE void prefetch_result(int b, int output, int y, int x, int count) const {
    prefetch_floats(p.result.row(b, output, y), x, count);
    if (!p.addend.data) return;
    prefetch_floats(p.addend.row(b, output, y >> halving), x >> halving, count >> halving);
  }

  const Convolve p;
  const int channels, outputs, blocks, height, width, input_height, input_width;
  const bool halving;
  const float input_floor, result_floor;

 private:
  struct Twice {
    static constexpr int source(int i) { return i / 2; }
  };

  const float* const addend_end;
  struct {
    int part, channel;
  } sources[kMaxChannels];
};

}  // namespace ffx::FFX_BACKEND
