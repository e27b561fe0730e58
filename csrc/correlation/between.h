#pragma once

#include "core/precision.h"
#include "correlation/params.h"

namespace ffx::FFX_BACKEND {

// The pixel at or before a position, and how far past it that is, after `level` halvings.
struct Between {
  int first;
  float share;

  FFX_INLINE explicit Between(float position, int level = 0) {
    position = clamp(position * same_bits<float>((127 - level) << 23), -1e6f, 1e6f);
    const float whole = floor(position);
    first = static_cast<int>(whole);
    share = position - whole;
  }
};

}  // namespace ffx::FFX_BACKEND
