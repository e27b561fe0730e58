#pragma once

#include "image/window.h"

namespace ffx::FFX_BACKEND {

struct DropUnsupportedKernel : DropUnsupported {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Int own_colour = at.load(colour.row(at.y));
    const Float own = at.load(value.row(at.y));
    const float per_colour = 1.f / colour_scale;
    Float agreeing{}, all{};
    FFX_UNROLL
    for (int i = 0; i < 25; ++i) {
      const Tap tap = read_tap<2>(*this, at, i, own_colour, per_colour);
      agreeing += (tap.weight > 0.f) & (abs(tap.value - own) <= tolerance) ? tap.affinity : 0.f;
      all += tap.affinity;
    }
    at.store(kept.row(at.y), agreeing > least_share * all ? at.load(weight.row(at.y)) : 0.f);
  }
};

template <>
void run(const DropUnsupported& p, const Launch& launch) {
  for_each_pixel(launch, p.kept.size[0], p.kept.size[1], 2 * p.spacing, DropUnsupportedKernel{p});
}

}  // namespace ffx::FFX_BACKEND
