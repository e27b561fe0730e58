#pragma once

#include "core/kernel.h"
#include "image/params.h"

namespace ffx::FFX_BACKEND {

template <int Channels>
struct ShrinkKernel : Shrink {
  struct Sum {
    Int channel[3];
    Int seen;

    FFX_INLINE void add(Int pixel) {
      FFX_UNROLL
      for (int c = 0; c < 3; ++c) channel[c] += pixel >> (Channels == 1 ? 0 : 8 * c) & 255;
    }
  };

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int height = image.size[0], width = image.size[1];
    Sum sum{{}, Int{} + 1};
    if (factor == 1) {
      sum.add(at.template load_bytes<Channels>(image.row(at.y)));
      if (seen.data) sum.seen = at.load(seen.row(at.y));
    } else {
      const auto* seen_bytes = reinterpret_cast<const uint8_t*>(seen.data);
      for (int dy = 0; dy < factor; ++dy) {
        const int row = min(at.y * factor + dy, height - 1) * width;
        for (int dx = 0; dx < factor; ++dx) {
          const Int index = row + min(at.columns() * factor + dx, width - 1);
          sum.add(gather_pixels<Channels>(image.data, index, height * width));
          if (seen.data) sum.seen &= gather_pixels<1>(seen_bytes, index, height * width);
        }
      }
    }

    const float share = 1.f / (factor * factor);
    Int packed{};
    FFX_UNROLL
    for (int c = 0; c < 3; ++c) packed |= to_int(to_float(sum.channel[c]) * share + 0.5f) << 8 * c;
    const Float luma = to_float(77 * sum.channel[0] + 150 * sum.channel[1] + 29 * sum.channel[2]);
    at.store(colour.row(at.y), packed);
    at.store(grey.row(at.y), sum.seen != 0 ? luma * (share / 256) : kNaN);
  }
};

template <>
void run(const Shrink& p, const Launch& launch) {
  with_constant<1, 3, 4>(p.image.size[2], [&](auto channels) {
    for_each_pixel(launch, p.grey.size[0], p.grey.size[1], 0, ShrinkKernel<channels()>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
