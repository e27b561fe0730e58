#pragma once

#include "correlation/between.h"

namespace ffx::FFX_BACKEND {

// Calls body(index, share, slopes) for each of the eight cells about a point that the volume has.
template <class Body>
FFX_INLINE void for_each_corner(const Splatting& p, const int (&size)[4], int item, Body body) {
  const float* point = p.points.data + int64_t{item} * 3;
  const Between place[3] = {Between(point[0]), Between(point[1]), Between(point[2])};
  FFX_UNROLL
  for (int corner = 0; corner < 8; ++corner) {
    int64_t index = item / p.points.size[1];
    float share[3], sign[3];
    bool inside = true;
    FFX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const int step = corner >> axis & 1, cell = place[axis].first + step;
      inside &= cell >= 0 && cell < size[axis + 1];
      index = index * size[axis + 1] + (inside ? cell : 0);
      share[axis] = step ? place[axis].share : 1.f - place[axis].share;
      sign[axis] = step ? 1.f : -1.f;
    }
    const float slopes[3] = {sign[0] * share[1] * share[2], share[0] * sign[1] * share[2],
                             share[0] * share[1] * sign[2]};
    if (inside) body(index, share[0] * share[1] * share[2], slopes);
  }
}

struct SplatKernel : Splat {
  FFX_INLINE void operator()(int item) const {
    for_each_corner(*this, summed.size, item, [&](int64_t index, float share, const float*) {
      accumulate(summed.data + index, share * weights.data[item]);
    });
  }
};

struct SplatBackwardKernel : SplatBackward {
  FFX_INLINE void operator()(int item) const {
    float by_weight = 0.f, by_axis[3] = {};
    for_each_corner(*this, grad_summed.size, item,
                    [&](int64_t index, float share, const float* slopes) {
                      by_weight += share * grad_summed.data[index];
                      FFX_UNROLL
                      for (int axis = 0; axis < 3; ++axis)
                        by_axis[axis] += slopes[axis] * grad_summed.data[index];
                    });
    grad_weights.data[item] = by_weight;
    FFX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      grad_points.data[int64_t{item} * 3 + axis] = by_axis[axis] * weights.data[item];
    }
  }
};

template <>
void run(const Splat& p, const Launch& launch) {
  copy(launch, p.summed.data, p.volume.data, p.volume.count() * sizeof(float));
  for_each_in_turn(launch, static_cast<int>(p.weights.count()), SplatKernel{p});
}

template <>
void run(const SplatBackward& p, const Launch& launch) {
  for_each_item(launch, static_cast<int>(p.weights.count()), SplatBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
