// The precision of tracks, and the change of exposure along them.
#pragma once

#include "frames/common.h"

namespace ffx::FFX_BACKEND {

struct WhiteningKernel : Whitening {
  static constexpr float kIndependentPixels = 30.f, kMinSigma = 0.1f, kMinPatchNoise = 0.003f;
  static constexpr float kSpuriousOfMean = 0.04f, kSpuriousOfNoise = 0.1f, kMinEigenvalue = 1e-5f;

  // The floors come first in `max`, which then keeps the NaN of a lost track.
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Float xx = at.load(quality.row(1)), xy = at.load(quality.row(2)),
                yy = at.load(quality.row(3));
    const Float noise = max(splat(kMinPatchNoise), 1.f - at.load(quality.row(0)));
    const Float mean = 0.5f * (xx + yy), half_difference = 0.5f * (xx - yy);
    const Float radius = max(splat(1e-9f), sqrt(square(half_difference) + square(xy)));
    const Float spurious = kSpuriousOfMean * mean + kSpuriousOfNoise * noise;
    const auto variance = [&](Float eigenvalue) FFX_LAMBDA {
      const Float structure = max(splat(kMinEigenvalue), eigenvalue - spurious);
      return 2.f * noise / (kIndependentPixels * structure) + kMinSigma * kMinSigma;
    };
    const Float across = variance(mean + radius), along = variance(mean - radius);
    const Float anisotropy = (across - along) / (2.f * radius);
    const Float var_y = 0.5f * (across + along) - anisotropy * half_difference;
    const float per_factor = 1.f / factor;
    const Float sigma = sigma_x ? at.load(sigma_x) * per_factor : Float{};
    const Float x_weight = per_factor / sqrt(across * along / var_y + square(sigma));
    at.store(whitening.row(0), x_weight);
    at.store(whitening.row(1), -x_weight * anisotropy * xy / var_y);
    at.store(whitening.row(2), per_factor / sqrt(var_y));
  }
};

struct ExposureGainsKernel : ExposureGains {
  static constexpr int kDarkest = 16, kBrightest = 250;

  FFX_INLINE float level(Plane<const int32_t> image, const float* pixel, int channel) const {
    const int cell = cell_of(pixel, image.size[0], image.size[1], factor);
    const int value = cell < 0 ? 0 : image.data[cell] >> 8 * channel & 255;
    return value > kDarkest && value < kBrightest ? value : kNaN;
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int count = xy.size[0];
    group.each(count, [&](int i) FFX_LAMBDA {
      for (int c = 0; c < 3; ++c) {
        ratios.row(c)[i] = level(now, xy.row(i), c) / level(before, xy_before.row(i), c);
      }
    });
    group.each_team(3, [&](int c) FFX_LAMBDA {
      put(gains + c, or_else(median_of(ratios.row(c), count), 1.f));
    });
  }
};

template <>
void run(const Whitening& p, const Launch& launch) {
  for_each_pixel(launch, 1, p.quality.size[1], 0, WhiteningKernel{p});
}

template <>
void run(const ExposureGains& p, const Launch& launch) {
  for_each_group(launch, 1, 0, ExposureGainsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
