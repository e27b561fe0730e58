// Tests of a left pixel against the right view: the best correlation, and occlusion.
#pragma once

#include "candidates/scores.h"

namespace ffx::FFX_BACKEND {

// Winner-takes-all over the feature correlation, with a parabola for the sub-pixel offset.
struct BestMatchKernel : BestMatch {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int b = at.y / left.size[2], y = at.y % left.size[2], width = right.size[3];
    const int64_t plane = int64_t{right.size[2]} * width;
    const float* others = right.row(b, 0, y);
    Float own[kFeatures];
    FFX_UNROLL
    for (int c = 0; c < kFeatures; ++c) own[c] = at.load(left.row(b, c, y));

    const auto score = [&](int d) {
      const int x = at.x - d;
      Float sums[4] = {};
      if (x >= 0 && x + kLanes <= width) {
        FFX_UNROLL
        for (int c = 0; c < kFeatures; ++c) sums[c % 4] += own[c] * load(others + c * plane + x);
      } else if (x > -kLanes && x < width) {
        const Mask inside = (x + lane_index() >= 0) & (x + lane_index() < width);
        FFX_UNROLL
        for (int c = 0; c < kFeatures; ++c) {
          sums[c % 4] += inside ? own[c] * load_clamped(others + c * plane, x, width) : 0.f;
        }
      }
      return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    };

    const float widest = max(at.width, width);
    const int min_disparity = floor(clamp(span.row(b)[0], -widest, widest));
    const int max_disparity =
        max(static_cast<int>(-floor(-clamp(span.row(b)[1], -widest, widest))), min_disparity);
    Float peak = splat(-kHuge), best{}, before{}, after{}, earlier{}, last{};
    FFX_NO_UNROLL
    for (int d = min_disparity - 1; d <= max_disparity + 1; ++d) {
      const Float next = score(d);
      if (d > min_disparity) {
        const Mask wins = last > peak;
        peak = wins ? last : peak;
        best = wins ? splat(d - 1) : best;
        before = wins ? earlier : before;
        after = wins ? next : after;
      }
      earlier = last;
      last = next;
    }
    const Float fraction = (after - before) / max(2.f * (2.f * peak - before - after), 1e-6f);
    at.store(disparity.row(b, 0, y), best + clamp(fraction, -0.5f, 0.5f));
  }
};

struct OcclusionKernel : Occlusion {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const float *offered = candidates.row(b, k, y), *covering = nearest.row(b, 0, y);
    const float pixels = scale.data[b], last = nearest.size[3] - 1.f;
    float* result = hidden.row(b, k, y);
    return [=](auto at) FFX_LAMBDA {
      at.store(result, occlusion_of(at, at.load(offered), covering, pixels, last));
    };
  }
};

template <>
void run(const BestMatch& p, const Launch& launch) {
  for_each_pixel_of(launch, p.left.size, BestMatchKernel{p});
}

template <>
void run(const Occlusion& p, const Launch& launch) {
  for_each_channel_of(launch, p.hidden.size, 0, OcclusionKernel{p});
}

}  // namespace ffx::FFX_BACKEND
