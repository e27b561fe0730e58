#pragma once

#include "core/view.h"

namespace ffx {

// Features are (B, C, H, W), and shifts (B, D, H, W). A volume is (B, groups or 2C, D, H, W).
struct Matching {
  View<const float, 4> left, right;
  View<const int32_t, 4> shifts;
  int groups;  // 0 for concatenation
  bool mask_left;

  FFX_SHARED_INLINE int planes() const { return groups ? groups : 2 * left.size[1]; }

  FFX_SHARED_INLINE int64_t volume_row(int batch, int plane, int d, int y) const {
    const int64_t slice = (int64_t{batch} * planes() + plane) * shifts.size[1] + d;
    return (slice * left.size[2] + y) * left.size[3];
  }
};

struct CostVolume : Matching {
  float* volume;
};

struct CostVolumeBackward : Matching {
  const float* grad;
  View<float, 4> left_grad, right_grad;
};

}  // namespace ffx
