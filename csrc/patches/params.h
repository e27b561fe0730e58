// The parameters of the kernels that match patches between two images, for online calibration.
#pragma once

#include "core/view.h"

namespace ffx {

// Patches of `source`, and where to look for each in `target`. Positions are (x, y).
struct Patches {
  Plane<const float> source, target;          // grey; NaN where unseen
  View<const float, 2> source_xy, target_xy;  // (N, 2)
};

// The ZNCC of 8 × 8 patches at every whole shift; zero if flat or unseen.
struct ScoreShifts : Patches {
  View<float, 3> scores;  // (N, rows, columns), centred on target_xy
};

// Lucas-Kanade tracking of 16 × 16 patches, invariant to gain and bias.
struct TrackPatches : Patches {
  View<float, 2> tracks;  // (N, 6): x, y, correlation, and xx, xy, yy of the structure tensor
  // Or else the results of `track_level`, whose positions are in pixels `factor` times smaller.
  View<float, 2> shift, quality;
  int factor = 1;
};

}  // namespace ffx
