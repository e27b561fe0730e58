#pragma once

#include "core/view.h"

namespace ffx {

// Averages factor × factor pixels into the two forms that the other kernels read.
struct Shrink {
  View<const uint8_t, 3> image;  // (H, W, 1 | 3 | 4); a fourth channel is ignored
  Plane<const bool> seen;        // (H, W), optional
  int factor;
  Plane<int32_t> colour;  // (⌈H / factor⌉, ⌈W / factor⌉): r + 2⁸ g + 2¹⁶ b
  Plane<float> grey;      // 0 to 255; NaN if any of the pixels was not seen
};

// A colour-weighted median of 5 × 5 taps, then the mean of the taps near that median.
struct GuidedMedian {
  Plane<const float> value;
  Plane<const float> weight;
  Plane<const int32_t> colour;
  int spacing;         // between taps, in pixels
  float colour_scale;  // the summed channel difference at which a tap counts about a third
  float tolerance;     // how far from the median a tap may be and still join the mean
  Plane<float> filtered;
  Plane<float> support;  // the weight of the taps near the median, averaged over all taps
};

}  // namespace ffx
