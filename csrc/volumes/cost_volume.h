#pragma once

#include "core/kernel.h"
#include "volumes/params.h"

namespace ffx::FFX_BACKEND {

// The right view's pixels for some left ones, at one of the shifts.
struct Partners {
  Int column;
  Mask inside;
  bool together;  // all inside and side by side, so that one load serves

  template <class At>
  FFX_INLINE Partners(const At& at, const int32_t* shifts) {
    column = at.columns() - clamp(at.load(shifts), -at.width, at.width);
    inside = (column >= 0) & (column < at.width) & (at.columns() < at.width);
    together = !any((!inside) | (column != lane(column, 0) + lane_index()));
  }

  FFX_INLINE Float of(const float* row) const {
    if (together) return load(row + lane(column, 0));
    return inside ? gather(row, inside ? column : Int{}) : Float{};
  }

  FFX_INLINE void add_to(float* row, Float values) const {
    if (together) return accumulate(row + lane(column, 0), values);
    for (int i = 0; i < kLanes; ++i) {
      if (lane(inside, i)) accumulate(row + lane(column, i), lane(values, i));
    }
  }
};

struct CostVolumeKernel : CostVolume {
  // The grid has a row for each of the volume's, or for each pair of them in a concatenation.
  FFX_INLINE auto operator()(int row) const {
    const int channels = left.size[1], parts = groups ? groups : channels, depth = shifts.size[1];
    const int y = row % left.size[2], slice = row / left.size[2], d = slice % depth;
    const int part = slice / depth % parts, batch = slice / depth / parts, each = channels / parts;
    const float *owns = left.row(batch, part * each, y), *others = right.row(batch, part * each, y);
    const int32_t* shift = shifts.row(batch, d, y);
    const int64_t plane = int64_t{left.size[2]} * left.size[3];
    float* result = volume + volume_row(batch, part, d, y);
    const bool is_joined = groups == 0, is_masked = mask_left;
    return [=](auto at) FFX_LAMBDA {
      const Partners partners(at, shift);
      if (is_joined) {
        const Float own = at.load(owns);
        at.store(result, !is_masked ? own : partners.inside ? own : Float{});
        return at.store(result + plane * depth * channels, partners.of(others));
      }
      Float sum{};
      for (int c = 0; c < each; ++c)
        sum += at.load(owns + c * plane) * partners.of(others + c * plane);
      at.store(result, sum * (1.f / each));
    };
  }
};

template <>
void run(const CostVolume& p, const Launch& launch) {
  const int* size = p.shifts.size;
  const int rows = size[0] * (p.groups ? p.groups : p.left.size[1]) * size[1] * size[2];
  for_each_row(launch, rows, size[3], 0, CostVolumeKernel{p});
}

struct CostVolumeBackwardKernel : CostVolumeBackward {
  template <class At>
  FFX_INLINE void operator()(const At& at) const {
    const int channels = left.size[1], y = at.y % left.size[2];
    const int c = at.y / left.size[2] % channels, batch = at.y / left.size[2] / channels;
    const int each = groups ? channels / groups : 1;
    const Float own = at.load(left.row(batch, c, y));
    Float total{};
    for (int d = 0; d < shifts.size[1]; ++d) {
      const Partners partners(at, shifts.row(batch, d, y));
      prefetch(grad + volume_row(batch, c / each, d, y) + at.x, 128, 0);
      const Float wanted = at.load(grad + volume_row(batch, c / each, d, y)) * (1.f / each);
      float* other = right_grad.row(batch, c, y);
      if (groups) {
        total += wanted * partners.of(right.row(batch, c, y));
        partners.add_to(other, wanted * own);
      } else {
        total += !mask_left ? wanted : partners.inside ? wanted : Float{};
        partners.add_to(other, at.load(grad + volume_row(batch, channels + c, d, y)));
      }
    }
    at.store(left_grad.row(batch, c, y), total);
  }
};

template <>
void run(const CostVolumeBackward& p, const Launch& launch) {
  const int* size = p.left.size;
  clear(launch, p.right_grad.data, p.right_grad.count() * sizeof(float));
  for_each_pixel(launch, size[0] * size[1] * size[2], size[3], 0, CostVolumeBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
