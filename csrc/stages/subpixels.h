// The full-size stage. Each kernel's grid is the half-size one, with a channel for each pixel of a
// block.
#pragma once

#include "candidates/choice.h"
#include "stages/common.h"

namespace ffx::FFX_BACKEND {

// The first channel of each kind of cue, after the neighbours' differences.
constexpr int kUncertaintyCue = 4, kOwnMatchCue = 8, kColourCue = 16, kUniquenessCue = 32;
constexpr float kSubpixelTolerance = 1.f, kSubpixelCorrection = 0.2f, kOwnMatchPenalty = 2.f;
constexpr float kMaxLogError = 6.f, kSpreadInError = 0.3f, kMaxShape = 4.f;

// The i-th pixel of each block in a row of blocks.
struct SubpixelRow {
  const float* row;
  bool is_odd;

  FFX_INLINE SubpixelRow(Input full_size, int b, int c, int i, int y) {
    row = full_size.row(b, c, 2 * y + i / 2), is_odd = i % 2;
  }

  template <class At>
  FFX_INLINE Float operator()(At at) const {
    const Pair pair = load_pairs(row, 2 * at.x, 2 * at.width);
    return is_odd ? pair.odd : pair.even;
  }
};

struct SubpixelCuesKernel : SubpixelCues {
  FFX_INLINE auto operator()(int b, int i, int y) const {
    const float *own = current.row(b, 0, y), *neighbour = row_near(current, b, 0, y + i / 2);
    const float* unsure = row_near(uncertainty, b, 0, y + i / 2);
    const SubpixelRow filtered(sgm, b, 0, i, y), raw(sgm, b, 1, i, y);
    const SubpixelRow unique(uniqueness, b, 0, i, y);
    const auto compare = [&](int n)
                             FFX_LAMBDA { return unlikeness_in_row(colour, b, 4 * n + i, y); };
    const decltype(compare(0)) colours[] = {compare(0), compare(1), compare(2), compare(3)};
    const int64_t plane = int64_t{cues.size[2]} * cues.size[3];
    float* to = cues.row(b, i, y);
    return [=](auto at) FFX_LAMBDA {
      const Float centre = at.load(own);
      at.store(to, squash(at.load(neighbour, i % 2) - centre));
      at.store(to + kUncertaintyCue * plane, at.load(unsure, i % 2));
      at.store(to + kOwnMatchCue * plane, squash(filtered(at) - centre));
      at.store(to + (kOwnMatchCue + 4) * plane, squash(raw(at) - centre));
      FFX_UNROLL
      for (int n = 0; n < kNeighbours; ++n)
        at.store(to + (kColourCue + 4 * n) * plane, colours[n](at));
      at.store(to + kUniquenessCue * plane, unique(at));
    };
  }
};

struct SelectSubpixelsKernel : SelectSubpixels {
  static constexpr int kCount = kNeighbours + kOwnMatches;

  FFX_INLINE auto operator()(int b, int i, int y) const {
    const float *above = current.row(b, 0, y), *below = row_near(current, b, 0, y + 1);
    const SubpixelRow filtered(sgm, b, 0, i, y), raw(sgm, b, 1, i, y);
    const float *outputs = head.row(b, i, y), *colours = cues.row(b, kColourCue + i, y);
    const float weight = *colour_weight;
    const int64_t step = int64_t{4} * head.size[2] * head.size[3];
    const int row = i * head.size[2] + y;
    float *chosen = disparity.row(b, 0, row), *spreads = spread.row(b, 0, row),
          *errors = error.row(b, 0, row);
    return [=](auto at) FFX_LAMBDA {
      const Float own_matches[] = {filtered(at), raw(at)};
      const auto candidate = [&](int k) FFX_LAMBDA {
        if (k < kNeighbours) return at.load(k < 2 ? above : below, k % 2);
        return k == kNeighbours ? own_matches[0] : own_matches[1];
      };
      const auto logit = [&](int k) FFX_LAMBDA {
        const Float own = at.load(outputs + k * step);
        return k < kNeighbours ? own + weight * at.load(colours + k * step)
                               : own - kOwnMatchPenalty;
      };
      const Choice<kCount> choice(kCount, kSubpixelTolerance, candidate, logit);
      const Float log_error =
          clamp(at.load(outputs + (kCount + 1) * step), -kMaxLogError, kMaxLogError);
      const Float small = exp_of_negative(-abs(log_error)), own_spread = choice.spread();
      at.store(chosen, choice.chosen + kSubpixelCorrection * at.load(outputs + kCount * step));
      at.store(spreads, own_spread);
      at.store(errors, (log_error < 0.f ? small : 1.f / small) + kSpreadInError * own_spread);
    };
  }
};

struct UnstackWithErrorsKernel : UnstackWithErrors {
  FFX_INLINE auto operator()(int b, int i, int y) const {
    const int row = i * shape.size[2] + y, full_row = 2 * y + i / 2, dx = i % 2;
    const float *disparities = disparity.row(b, 0, row), *errors = error.row(b, 0, row);
    const float *spreads = spread.row(b, 0, row), *shapes = shape.row(b, 0, y);
    const float gain = coefficients[0], by_error = coefficients[1], by_spread = coefficients[2];
    const float pixels = unit[b];
    const Float log_unit = logarithm(splat(pixels));
    // An odd side has no room for the last block's second pixel.
    const int end = full_row < full_logit.size[2] ? full_logit.size[3] - dx : 0;
    const int64_t first =
        (int64_t{b} * full_logit.size[2] + (end ? full_row : 0)) * full_logit.size[3] + dx;
    float *to_disparity = full_disparity.data + first, *to_logit = full_logit.data + first,
          *to_shape = full_shape.data + first;
    return [=](auto at) FFX_LAMBDA {
      const Float log_error = logarithm(at.load(errors));
      const Float term =
          at.load(shapes) + by_error * log_error + by_spread * squash(at.load(spreads));
      const Float own_shape = kMaxShape * sigmoid(term);
      store_strided(at, to_disparity, 2, end, at.load(disparities) * pixels);
      store_strided(at, to_logit, 2, end, -gain * log_error - own_shape * log_unit);
      store_strided(at, to_shape, 2, end, own_shape);
    };
  }
};

template <class Kernel>
void for_each_subpixel(const Launch& launch, const int (&half_size)[4], const Kernel& kernel) {
  const int grid[] = {half_size[0], 4, half_size[2], half_size[3]};
  for_each_channel_of(launch, grid, 1, kernel);
}

template <>
void run(const SubpixelCues& p, const Launch& launch) {
  for_each_subpixel(launch, p.current.size, SubpixelCuesKernel{p});
}

template <>
void run(const SelectSubpixels& p, const Launch& launch) {
  for_each_subpixel(launch, p.current.size, SelectSubpixelsKernel{p});
}

template <>
void run(const UnstackWithErrors& p, const Launch& launch) {
  for_each_subpixel(launch, p.shape.size, UnstackWithErrorsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
