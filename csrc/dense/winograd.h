// A 3 × 3 convolution of stride 1 by Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, CVPR 2016), which
// needs a quarter of the multiplications. Lanes run along the tiles.
//
// A band is four rows of the result. All bands are laid end to end, each with its padding, so that
// no lanes are wasted on a narrow image. A task takes a stretch of that line.
#pragma once

#include "dense/layer.h"

namespace ffx::FFX_BACKEND {

template <int Dilation>
class Winograd : Layer {
 public:
  explicit Winograd(const Convolve& params)
      : Layer(params),
        band_length(ceil_div(width + kHalo, kTileSide) * kTileSide),
        length(int64_t{ceil_div(height, kTileSide)} * Dilation * band_length),
        // An odd number of cache lines spreads the planes over the cache's sets.
        weight_pitch((ceil_div(blocks * channels * kBlockOutputs, 16) | 1) * 16) {}

  void run(const Launch& launch) const {
    const int runs = ceil_div(blocks * channels * kBlockOutputs, kLanes);
    parallel_for(launch, runs, 256, [&](int run) { transform_filters(run * kLanes); });
    const int stretches = this->stretches(), tasks = p.result.size[0] * stretches;
    parallel_for(launch, tasks, ceil_div(tasks, 16 * launch.threads), [&](int task) {
      const int64_t first = int64_t{task % stretches} * kStretch;
      const int vectors = ceil_div(min(length - first, int64_t{kStretch}), 4 * kLanes);
      with_constant<1, 2, 3>(vectors, [&](auto n) { work<n()>(task / stretches, first); });
    });
  }

  // How many tiles `transform_all` writes for each channel and plane.
  int64_t tile_count() const { return p.result.size[0] * stretches() * kBlockWidth; }

  // Transforms the whole input to (plane, channel, tile). With `IsGradient`, that input is a
  // result's gradient, and takes the transpose of the result's transform.
  template <bool IsGradient>
  void transform_all(const Launch& launch, float* tiles) const {
    const int64_t count = tile_count();
    parallel_for(launch, channels, 1, [&](int c) {
      for (int64_t task = 0; task < count / kBlockWidth; ++task) {
        const Segments read = segments(task % stretches() * kStretch, kStretch + kHalo);
        transform_input<kBlockVectors, IsGradient>(
            task / stretches(), c, read, tiles + c * count + task * kBlockWidth, channels * count);
      }
    });
  }

 private:
  int stretches() const { return (length + kStretch - 1) / kStretch; }

  static constexpr int kPlanes = kWinogradPlanes, kTileSide = 4 * Dilation, kHalo = 2 * Dilation;
  static constexpr int kStretch = 4 * kBlockWidth, kLine = kStretch + 3 * kLanes;
  // A channel's transformed tiles, with a spare plane. Each product overwrites the plane before its
  // input's, which halves the memory.
  static constexpr int kChannelFloats = (kPlanes + 1) * kBlockWidth;

  const int band_length;
  const int64_t length;
  const int weight_pitch;

  // The part of a task's stretch that lies in one band.
  struct Segment {
    int at, count, x, y;
  };
  struct Segments {
    Segment items[kStretch / 4 + 2];
    int count = 0;

    const Segment* begin() const { return items; }
    const Segment* end() const { return items + count; }
  };

  Segments segments(int64_t first, int count) const {
    Segments found;
    for (int at = 0, band = first / band_length, x = first % band_length; at < count; ++band) {
      const int own = min(band_length - x, count - at);
      found.items[found.count++] = {at, own, x, band / Dilation * kTileSide + band % Dilation};
      at += own, x = 0;
    }
    return found;
  }

  // Lavin and Gray's matrices G, Bᵀ and Aᵀ.
  static FFX_INLINE void filter_transform(Float a, Float b, Float c, Float (&to)[6]) {
    const Float sides = (a + c) * (-1.f / 6), outer = a * (1.f / 24) + c * (1.f / 6);
    to[0] = a * 0.25f, to[5] = c;
    to[1] = sides - b * (1.f / 6), to[2] = sides + b * (1.f / 6);
    to[3] = outer + b * (1.f / 12), to[4] = outer - b * (1.f / 12);
  }

  template <bool IsGradient>
  static FFX_INLINE void input_transform(const Float (&d)[6], Float (&to)[6]) {
    if constexpr (IsGradient) {
      const Float even = d[0] + d[2], odd = d[1] + d[3], near = d[0] + 4.f * d[2],
                  far = 2.f * d[1] + 8.f * d[3];
      to[0] = d[0], to[5] = d[3];
      to[1] = even + odd, to[2] = even - odd, to[3] = near + far, to[4] = near - far;
      return;
    }
    const Float even = d[4] - 4.f * d[2], odd = d[3] - 4.f * d[1];
    const Float near = d[4] - d[2], far = d[3] - d[1];
    to[0] = near + 4.f * (d[0] - d[2]), to[5] = (d[5] - d[3]) - 4.f * far;
    to[1] = even + odd, to[2] = even - odd, to[3] = near + 2.f * far, to[4] = near - 2.f * far;
  }

  static FFX_INLINE void output_transform(const Float (&m)[6], Float (&to)[4]) {
    const Float even = m[1] + m[2], odd = m[1] - m[2], near = m[3] + m[4], far = m[3] - m[4];
    to[0] = m[0] + even + near, to[1] = odd + 2.f * far;
    to[2] = even + 4.f * near, to[3] = odd + 8.f * far + m[5];
  }

  // Two rounds of `Unzip` turn four vectors of pixels into the tiles' four columns, and two of
  // `Zip` turn them back. They stay within a tile's width, where shuffles are cheapest. That
  // permutes the tiles, which does not matter.
  static constexpr int kGroup = kTileSide < kLanes ? kTileSide : kLanes;
  template <int Odd>
  struct Unzip {
    static constexpr int source(int i) {
      const int at = (2 * (i % kGroup / Dilation) + Odd) * Dilation + i % Dilation;
      return i / kGroup * kGroup + at % kGroup + at / kGroup * kLanes;
    }
  };
  template <int Upper>
  struct Zip {
    static constexpr int source(int i) {
      const int item = (i % kGroup + Upper * kGroup) / Dilation;
      return i / kGroup * kGroup + item / 2 * Dilation + i % Dilation + item % 2 * kLanes;
    }
  };

  // As (plane, block, channel, output), the order in which they are read.
  void transform_filters(int first) const {
    // Copying each tap into its lane is quicker than gathering.
    alignas(64) float taps[9][kLanes];
    FFX_UNROLL
    for (int group = 0; group < kLanes / kBlockOutputs; ++group) {
      const int index = first / kBlockOutputs + group, block = index / channels;
      FFX_UNROLL
      for (int n = 0; n < kBlockOutputs; ++n) {
        const int output = min(block * kBlockOutputs + n, outputs - 1);
        const float* filter = p.weight.row(output, index % channels, 0);
        FFX_UNROLL
        for (int i = 0; i < 9; ++i) taps[i][group * kBlockOutputs + n] = filter[i];
      }
    }
    Float columns[3][6], planes[6];
    for (int x = 0; x < 3; ++x) {
      filter_transform(load(taps[x]), load(taps[3 + x]), load(taps[6 + x]), columns[x]);
    }
    for (int y = 0; y < 6; ++y) {
      filter_transform(columns[0][y], columns[1][y], columns[2][y], planes);
      for (int x = 0; x < 6; ++x) write(p.arranged + (6 * y + x) * weight_pitch + first, planes[x]);
    }
  }

  // Transforms one channel's columns, and lays its segments side by side.
  template <bool Relu, bool IsGradient>
  FFX_INLINE void transform_columns(int b, int c, const Segments& all,
                                    float (&lines)[6][kLine]) const {
    static constexpr float kZeros[kLine] = {};
    alignas(64) float copies[6][kLine];
    const float* own = plane(b, c);
    const int64_t before = own ? own - part_of(c).data : 0, after = part_of(c).count() - before;
    for (const Segment s : all) {
      const int columns = input_width, left = s.x - p.padding;
      const float* rows[6];
      FFX_UNROLL
      for (int k = 0; k < 6; ++k) {
        // Loads may run into the neighbouring rows, but not out of the tensor.
        const int64_t y = s.y - p.padding + k * Dilation, at = y * columns + left;
        if (!own || y < 0 || y >= input_height) {
          rows[k] = kZeros;
        } else if (at >= -before && at + s.count + kLanes <= after) {
          rows[k] = own + at;
        } else {
          for (int x = 0; x < s.count; x += kLanes) {
            write(copies[k] + x, load_clamped(own + y * columns, left + x, columns));
          }
          rows[k] = copies[k];
        }
      }
      for (int x = 0; x < s.count; x += kLanes) {
        Float d[6], mixed[6];
        FFX_UNROLL
        for (int k = 0; k < 6; ++k)
          d[k] = Relu ? max(Float{}, load(rows[k] + x)) : load(rows[k] + x);
        input_transform<IsGradient>(d, mixed);
        if (left + x < 0 || left + x + kLanes > columns) {
          const Int column = left + x + lane_index();
          FFX_UNROLL
          for (int k = 0; k < 6; ++k)
            mixed[k] = (column >= 0) & (column < columns) ? mixed[k] : 0.f;
        }
        FFX_UNROLL
        for (int k = 0; k < 6; ++k) write(lines[k] + s.at + x, mixed[k]);
      }
    }
  }

  // The planes are written `pitch` apart.
  template <int Vectors, bool IsGradient = false>
  FFX_INLINE void transform_input(int b, int c, const Segments& all, float* to,
                                  int64_t pitch = kBlockWidth) const {
    alignas(64) float lines[6][kLine];
    p.relu_before ? transform_columns<true, IsGradient>(b, c, all, lines)
                  : transform_columns<false, IsGradient>(b, c, all, lines);
    for (int v = 0; v < Vectors; ++v) {
      for (int k = 0; k < 6; ++k) {
        const float* from = lines[k] + 4 * v * kLanes;
        const auto halves = [&](auto order, int shift, int pair) FFX_LAMBDA {
          const float* first = from + shift + 2 * pair * kLanes;
          return shuffle<decltype(order)>(load(first), load(first + kLanes));
        };
        const Float even[] = {halves(Unzip<0>{}, 0, 0), halves(Unzip<0>{}, 0, 1)};
        const Float odd[] = {halves(Unzip<1>{}, 0, 0), halves(Unzip<1>{}, 0, 1)};
        const Float d[] = {
            shuffle<Unzip<0>>(even[0], even[1]),
            shuffle<Unzip<0>>(odd[0], odd[1]),
            shuffle<Unzip<1>>(even[0], even[1]),
            shuffle<Unzip<1>>(odd[0], odd[1]),
            shuffle<Unzip<1>>(halves(Unzip<0>{}, kHalo, 0), halves(Unzip<0>{}, kHalo, 1)),
            shuffle<Unzip<1>>(halves(Unzip<1>{}, kHalo, 0), halves(Unzip<1>{}, kHalo, 1))};
        Float mixed[6];
        input_transform<IsGradient>(d, mixed);
        FFX_UNROLL
        for (int x = 0; x < 6; ++x) write(to + (6 * k + x) * pitch + v * kLanes, mixed[x]);
      }
    }
  }

  template <int Vectors>
  FFX_INLINE void transform_output(int b, int output, const Segments& all,
                                   const float* from) const {
    alignas(64) float lines[4][kLine];
    for (int v = 0; v < Vectors; ++v) {
      Float columns[6][4], m[6], d[4];
      for (int x = 0; x < 6; ++x) {
        FFX_UNROLL
        for (int k = 0; k < 6; ++k) m[k] = load(from + (6 * k + x) * kBlockWidth + v * kLanes);
        output_transform(m, columns[x]);
      }
      for (int r = 0; r < 4; ++r) {
        FFX_UNROLL
        for (int x = 0; x < 6; ++x) m[x] = columns[x][r];
        output_transform(m, d);
        const Float even[] = {shuffle<Zip<0>>(d[0], d[2]), shuffle<Zip<1>>(d[0], d[2])};
        const Float odd[] = {shuffle<Zip<0>>(d[1], d[3]), shuffle<Zip<1>>(d[1], d[3])};
        FFX_UNROLL
        for (int pair = 0; pair < 2; ++pair) {
          float* to = lines[r] + (4 * v + 2 * pair) * kLanes;
          write(to, shuffle<Zip<0>>(even[pair], odd[pair]));
          write(to + kLanes, shuffle<Zip<1>>(even[pair], odd[pair]));
        }
      }
    }
    for (const Segment s : all) {
      for (int r = 0; r < 4 && s.y + r * Dilation < height; ++r) {
        store(b, output, s.y + r * Dilation, s.x, min(s.count, width - s.x), lines[r] + s.at);
      }
    }
  }

  // Prefetches the i-th of all channels' input rows, and of all outputs' result rows.
  FFX_INLINE void prefetch_input(int b, int i, const Segments& all) const {
    for (const Segment s : all) {
      const int64_t y = s.y - p.padding + i % 6 * Dilation;
      prefetch_floats(plane(b, i / 6), y * input_width + s.x - p.padding, s.count);
    }
  }

  FFX_INLINE void prefetch_output(int b, int i, const Segments& all) const {
    for (const Segment s : all) {
      prefetch_result(b, i / 4, min(s.y + i % 4 * Dilation, height - 1), s.x, s.count);
    }
  }

  template <int Vectors>
  void work(int b, int64_t first) const {
    float* tiles = workspace();
    const Segments read = segments(first, 4 * Vectors * kLanes + kHalo);
    const Segments written = segments(first, 4 * Vectors * kLanes);
    for (int c = 0; c < channels; ++c) {
      transform_input<Vectors>(b, c, read, tiles + c * kChannelFloats + kBlockWidth);
    }
    // The products hide the wait for the results' memory, and for the next task's input.
    const Segments next = segments(first + kStretch, kStretch + kHalo);
    const int products = kPlanes * blocks;
    for (int k = 0, depth = channels, done = 0, input = 0, output = 0; k < kPlanes; ++k) {
      const float *weights = p.arranged + k * weight_pitch, *from = tiles + (k + 1) * kBlockWidth;
      for (int block = 0; block < blocks; ++block, weights += depth * kBlockOutputs) {
        ++done;
        for (; input * products < 6 * depth * done; ++input) prefetch_input(b, input, next);
        for (; output * products < 4 * outputs * done; ++output)
          prefetch_output(b, output, written);
        float* to = tiles + block * kBlockOutputs * kChannelFloats + k * kBlockWidth;
        multiply_block<Vectors>(
            weights, depth, [&](int64_t c) FFX_LAMBDA { return from + c * kChannelFloats; },
            [&](int n, int v, Float sum)
                FFX_LAMBDA { write(to + n * kChannelFloats + v * kLanes, sum); });
      }
    }
    for (int output = 0; output < outputs; ++output) {
      transform_output<Vectors>(b, output, written, tiles + output * kChannelFloats);
    }
  }
};

}  // namespace ffx::FFX_BACKEND
