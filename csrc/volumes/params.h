// The parameters of the cost volumes that networks filter with 3D convolutions.
#pragma once

#include "core/view.h"

namespace ffx {

// Features are (B, C, H, W), and shifts (B, D, H, W). A volume is (B, groups or 2C, D, H, W).
struct VolumeInputs {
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

struct CostVolume : VolumeInputs {
  float* volume;
};

struct CostVolumeBackward : VolumeInputs {
  const float* grad;
  View<float, 4> left_grad, right_grad;
};

// The mean and the standard deviation of a softmax over `count` disparities, whose logits are
// interpolated from fewer.
struct SoftArgmin {
  View<const float, 4> logits;
  int count;
  bool align_corners;
  View<float, 4> mean, deviation;
};

}  // namespace ffx
