// The logarithm and the sigmoid, over lanes.
#pragma once

#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

FFX_INLINE Float sigmoid(Float x) {
  const Float small = exp_of_negative(-abs(x));
  return (x < 0.f ? small : splat(1.f)) / (1.f + small);
}

// For a normal x > 0, to about 2e-7: its power of two, and the series of artanh for the rest.
FFX_INLINE Float logarithm(Float x) {
  // This is the bit pattern of √½, so the rest lies between √½ and √2.
  const Int bits = bit_cast<Int>(abs(x)), exponent = (bits - 0x3f3504f3) >> 23;
  const Float rest = bit_cast<Float>(Unsigned(bits) - (Unsigned(exponent) << 23));
  const Float t = (rest - 1.f) / (rest + 1.f), s = t * t;
  const Float series = 1.f + s * (1.f / 3 + s * (1.f / 5 + s * (1.f / 7 + s * (1.f / 9))));
  return to_float(exponent) * 0.693147181f + 2.f * t * series + (x - x);  // which keeps NaN
}

}  // namespace ffx::FFX_BACKEND
