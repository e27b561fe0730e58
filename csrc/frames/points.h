// Scattered points on a grid. A z-buffer holds negated integers, so that clearing it empties it.
#pragma once

#include "frames/common.h"

namespace ffx::FFX_BACKEND {

constexpr float kMinInverseDepthShare = 0.9f, kOutside = -1e4f;

// Until `HideKernel` runs, `disparity` holds the inverse depth.
struct ProjectKernel : ProjectPoints {
  FFX_INLINE void operator()(int i) const {
    float pixel[3];
    FFX_UNROLL
    for (int row = 0; row < 3; ++row) {
      const float* m = pixel_from_base + 4 * row;
      pixel[row] = m[3];
      FFX_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        pixel[row] += m[axis] * (origin[axis] + rays[int64_t{axis} * count + i] * distance[i]);
      }
    }
    const float inverse_depth = disparity[i] = pixel[2] > 0 ? 1.f / pixel[2] : kNaN;
    xy[2 * i] = pixel[0] * inverse_depth, xy[2 * i + 1] = pixel[1] * inverse_depth;
    const int cell = cell_of(xy + 2 * i, nearest.size[0], nearest.size[1], cell_side);
    if (cell >= 0) keep_least(nearest.data + cell, -bit_cast<int32_t>(inverse_depth));
  }
};

struct HideKernel : ProjectPoints {
  FFX_INLINE void operator()(int i) const {
    const int cell = cell_of(xy + 2 * i, nearest.size[0], nearest.size[1], cell_side);
    const bool kept =
        cell >= 0 && disparity[i] > kMinInverseDepthShare * bit_cast<float>(-nearest.data[cell]);
    if (!kept) xy[2 * i] = xy[2 * i + 1] = kOutside;
    disparity[i] = kept ? *focal_baseline * disparity[i] : 0.f;
    disparity_sigma[i] = kept ? disparity[i] * sigma[i] / distance[i] : 0.f;
    weight[i] = kept ? confidence[i] : 0.f;
    if (kept) *any_visible = true;
  }
};

struct EmptyCellsKernel : Rasterise {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    at.store(owners.row(0, at.y), Int{} + 0x7fffffff);
    at.store(owners.row(1, at.y), Int{});
  }
};

// The first pass finds each cell's greatest inverse depth, and the second its last point with that.
template <int Pass>
struct ClaimCellsKernel : Rasterise {
  FFX_INLINE void operator()(int i) const {
    const int cell = cell_of(xy.row(i), owners.size[1], owners.size[2], factor);
    if (cell < 0 || inverse_depth[i] != inverse_depth[i]) return;
    const int32_t rank = ordered(bit_cast<int32_t>(0.f - inverse_depth[i]));
    if (Pass == 0) return keep_least(owners.row(0) + cell, rank);
    if (owners.row(0)[cell] == rank) keep_least(owners.row(1) + cell, -1 - i);
  }
};

struct FillCellsKernel : Rasterise {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Int owner = -1 - at.load(owners.row(1, at.y));
    for (int c = 0; c < values.size[0]; ++c) {
      at.store(cells.row(c, at.y), owner >= 0 ? gather(values.row(c), max(owner, 0)) : kNaN);
    }
  }
};

struct LookUpCellsKernel : LookUpCells {
  FFX_INLINE void operator()(int i) const { values[i] = value_at(plane, xy.row(i), factor); }
};

template <>
void run(const ProjectPoints& p, const Launch& launch) {
  clear(launch, p.nearest.data, p.nearest.count() * sizeof(int32_t));
  clear(launch, p.any_visible, sizeof(bool));
  for_each_serially(launch, p.count, ProjectKernel{p});
  for_each_serially(launch, p.count, HideKernel{p});
}

template <>
void run(const Rasterise& p, const Launch& launch) {
  const int rows = p.cells.size[1], columns = p.cells.size[2];
  for_each_pixel(launch, rows, columns, 0, EmptyCellsKernel{p});
  for_each_serially(launch, p.xy.size[0], ClaimCellsKernel<0>{p});
  for_each_serially(launch, p.xy.size[0], ClaimCellsKernel<1>{p});
  for_each_pixel(launch, rows, columns, 0, FillCellsKernel{p});
}

template <>
void run(const LookUpCells& p, const Launch& launch) {
  for_each_serially(launch, p.xy.size[0], LookUpCellsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
