#pragma once

#include "core/kernel.h"
#include "image/params.h"

namespace ffx::FFX_BACKEND {

struct Tap {
  Float value, weight;
  Float affinity;  // how like the centre's its colour is, from just above 0 to 1
};

// Tap `index`, in reading order, of the window of that radius.
template <int Radius, class At>
FFX_INLINE Tap read_tap(const GuidedWindow& p, At at, int index, Int own_colour, float per_colour) {
  constexpr int kSide = 2 * Radius + 1;
  constexpr float kLeastAffinity = 1e-3f;  // so that a pixel unlike any tap is still filled
  const int y = clamp(at.y + (index / kSide - Radius) * p.spacing, 0, p.value.size[0] - 1);
  const int dx = (index % kSide - Radius) * p.spacing;
  const Float unlike = to_float(byte_distance(at.load(p.colour.row(y), dx), own_colour));
  return {at.load(p.value.row(y), dx), at.load(p.weight.row(y), dx),
          falloff(unlike * per_colour) + kLeastAffinity};
}

}  // namespace ffx::FFX_BACKEND
