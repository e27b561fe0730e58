// The steps around the convolutions that turn images into descriptors.
#pragma once

#include "stages/common.h"

namespace ffx::FFX_BACKEND {

// The grid is that of the blocks, with one channel for each of the image's.
template <bool IsBytes>
struct PadBlocksKernel : PadBlocks {
  FFX_INLINE auto operator()(int b, int c, int y) const {
    const int (&size)[4] = IsBytes ? bytes.size : floats.size;
    const int height = size[2], width = size[3], inner = half.size[3];
    const int top = clamp(2 * y - 2, 0, height - 1), bottom = clamp(2 * y - 1, 0, height - 1);
    const int64_t first = (int64_t{b} * size[1] + c) * height * width;
    const int64_t plane = int64_t{blocks.size[2]} * blocks.size[3];
    float* block = blocks.row(b, 4 * c, y);
    float* mean = y > 0 && y <= half.size[2] ? half.row(b, c, y - 1) : nullptr;
    const int64_t rows[] = {first + int64_t{top} * width, first + int64_t{bottom} * width};
    return [=, bytes = bytes.data, floats = floats.data](auto at) FFX_LAMBDA {
      Float sum{};
      FFX_UNROLL
      for (int dy = 0; dy < 2; ++dy) {
        const Pair pair = IsBytes ? load_pairs(bytes + rows[dy], 2 * at.x - 2, width)
                                  : load_pairs(floats + rows[dy], 2 * at.x - 2, width);
        at.store(block + 2 * dy * plane, pair.even);
        at.store(block + (2 * dy + 1) * plane, pair.odd);
        sum += pair.even + pair.odd;
      }
      if (!mean) return;
      if (at.x > 0 && at.x + kLanes <= inner + 1)
        return store_up_to(mean + at.x - 1, 0.5f * sum, kLanes);
      for (int i = 0; i < kLanes; ++i) {
        if (at.x + i > 0 && at.x + i <= inner) mean[at.x + i - 1] = 0.5f * lane(sum, i);
      }
    };
  }
};

// Exchanges the lanes and the vectors of a square block, in one round for each bit of their index.
template <int Run = 1>
FFX_INLINE void transpose([[maybe_unused]] Float (&block)[kLanes]) {
#ifndef FFX_GPU_SOURCE
  if constexpr (Run < kLanes) {
    FFX_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & Run) continue;
      const Float a = block[i], b = block[i + Run];
      block[i] = shuffle<Alternate<Run, 0>>(a, b),
      block[i + Run] = shuffle<Alternate<Run, 1>>(a, b);
    }
    transpose<2 * Run>(block);
  }
#endif
}

struct NormaliseDescriptorsKernel : NormaliseDescriptors {
  template <class At>
  FFX_INLINE void operator()(At at, int b, int y) const {
    const int channels = features.size[1];
    const int64_t plane = int64_t{features.size[2]} * at.width;
    const float* from = features.row(b, 0, y);
    Float squared_length = splat(epsilon);
    for (int c = 0; c < channels; ++c) {
      prefetch(from + c * plane + at.x, kPrefetchBytes, 0);
      squared_length += square(at.load(from + c * plane));
    }
    Float scale = 1.f / sqrt(squared_length);
    if (valid.data) {
      const Int seen =
          gather_pixels<1>(valid.row(b, 0, y * stride), own_columns(at) * stride, valid.size[3]);
      scale *= to_float(seen & 255);
    }
    float *row = planes.row(b, 0, y), *pixels = interleaved.row(b, y, 0);
    const int count = min(kLanes, at.width - at.x);
    for (int first = 0; first < channels; first += kLanes) {
      Float values[kLanes];
      FFX_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const int64_t offset = (first + i) * plane;
        prefetch(row + offset + at.x, kPrefetchBytes, 0);
        at.store(row + offset, values[i] = scale * at.load(from + offset));
      }
      transpose(values);
      FFX_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < count)
          store_up_to(pixels + int64_t{at.x + i} * channels + first, values[i], kLanes);
      }
    }
  }
};

struct StackScalesKernel : StackScales {
  FFX_INLINE auto operator()(int b, int c, int y) const {
    const int channels = middle.size[1], width = fine.size[3];
    const float *top = fine.row(b, c, 2 * y), *bottom = row_near(fine, b, c, 2 * y + 1);
    const float *own = middle.row(b, c, y), *coarser = coarse.row(b, c, y / 2);
    float* to = stacked.row(b, c, y);
    const int64_t level = int64_t{channels} * middle.size[2] * middle.size[3];
    return [=](auto at) FFX_LAMBDA {
      const Pair above = load_pairs(top, 2 * at.x, width),
                 below = load_pairs(bottom, 2 * at.x, width);
      at.store(to, 0.25f * ((above.even + above.odd) + (below.even + below.odd)));
      at.store(to + level, at.load(own));
      at.store(to + 2 * level, load_coarser(at, coarser));
    };
  }
};

template <>
void run(const PadBlocks& p, const Launch& launch) {
  const int grid[] = {p.half.size[0], p.half.size[1], p.blocks.size[2], p.blocks.size[3]};
  with_constant<0, 1>(p.bytes.data != nullptr, [&](auto is_bytes) {
    for_each_channel_of(launch, grid, 0, PadBlocksKernel<is_bytes() == 1>{p});
  });
}

template <>
void run(const NormaliseDescriptors& p, const Launch& launch) {
  for_each_pixel_in(launch, p.features.size, NormaliseDescriptorsKernel{p});
}

template <>
void run(const StackScales& p, const Launch& launch) {
  for_each_channel_of(launch, p.middle.size, 0, StackScalesKernel{p});
}

}  // namespace ffx::FFX_BACKEND
