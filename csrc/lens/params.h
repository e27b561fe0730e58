// The parameters of the kernels that resample between a camera and its rectified view.
#pragma once

#include "core/view.h"

namespace ffx {

// The layout of the float32 vector that ffx.geometry.lens packs.
struct Lens {
  float pixel_from_distorted[9];  // K times the sensor's tilt
  float distorted_from_pixel[9];
  float radial[6];      // k1 to k6; a fisheye has four
  float tangential[2];  // p1, p2
  float prism[4];       // s1 to s4
  float limit;          // the squared radius (fisheye: angle) at which the model folds back
};

// The unit rays of a block of pixels, whose first lies at (left, top).
struct PixelRays {
  const Lens* lens;
  bool fisheye;
  float left, top;
  View<float, 3> rays;  // (3, H, W)
};

// Samples a camera's image, bilinearly, as a pinhole view from the same place would see it.
struct Rectify {
  View<const uint8_t, 3> image;  // (H, W, 1 | 3 | 4)
  const Lens* lens;
  bool fisheye;
  const float* ray_from_view;  // 3 × 3: the view's pixels to rays in the camera's frame
  View<uint8_t, 3> rectified;  // the border is repeated where the camera saw nothing
  Plane<bool> seen;
};

// Turns a rectified view's inverse depth into depth on the camera's own pixels.
struct Unrectify {
  Plane<const float> inverse_depth;
  Plane<const float> view_confidence;
  const Lens* lens;
  bool fisheye;
  const float* view_from_ray;  // 3 × 3, with a last row of unit length
  float step;                  // inverse depths further apart than this are not blended
  Plane<float> depth;
  Plane<float> confidence;
};

}  // namespace ffx
