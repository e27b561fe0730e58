// The cues by which a pixel judges the disparities that its neighbours offer.
#pragma once

#include "candidates/params.h"
#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

// ffx/layouts/candidates.py and ffx/reference/candidates.py explain these.
constexpr float kGapScale = 3.f;
constexpr float kAffinityScale = 8.f, kOutsideAffinity = -40.f;

// A row of a batch of planes, which is clamped to the image.
FFX_INLINE const float* row_near(View<const float, 4> planes, int b, int channel, int y) {
  return planes.row(b, channel, clamp(y, 0, planes.size[2] - 1));
}

FFX_INLINE Float squash(Float gap) { return 2.f * gap / (abs(gap) + kGapScale); }

// Compares pixel k % 4 of a row of blocks with the first pixel of the k / 4-th block around it.
FFX_INLINE auto unlikeness_in_row(View<const float, 4> blocks, int b, int k, int y) {
  const float *own = blocks.row(b, k % 4, y), *other = row_near(blocks, b, 0, y + k / 8);
  const int64_t colour = int64_t{4} * blocks.size[2] * blocks.size[3];
  return [=](auto at) FFX_LAMBDA {
    Float difference{};
    FFX_UNROLL
    for (int c = 0; c < 3; ++c) {
      difference += abs(at.load(own + c * colour) - at.load(other + c * colour, k / 4 % 2));
    }
    return 2.f * difference / (difference + 1.f);
  };
}

// The embedding of the pixels that lie `right` columns further on, clamped to the row.
struct Embedded {
  Float own[kEmbedding];

  // Takes a function that gives each channel's row.
  template <class Rows, class At>
  FFX_INLINE Embedded(const Rows& row, At at, int right) {
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) own[c] = at.load(row(c), right);
  }

  // A Cauchy kernel: 1 for an equal embedding, and towards 0 for a distant one.
  FFX_INLINE Float similarity(const Embedded& other) const {
    Float squares[4] = {splat(kAffinityScale)};
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) squares[c % 4] += square(own[c] - other.own[c]);
    return kAffinityScale / ((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }
};

// Whether pixels of row y are within the image once they have moved `right`.
template <class At>
FFX_INLINE Mask stays_inside(At at, int y, int height, int right) {
  const Int column = at.columns() + (y >= 0 && y < height ? right : at.width);
  return (column >= 0) & (column < at.width);
}

// The scores of a row's candidates from row `there`, whose source has the logits `trust`.
template <class At, class Rows>
FFX_INLINE Float affinity_of(At at, const Rows& own, const Rows& other, const float* trust,
                             int there, int height, int right) {
  const Float similarity = Embedded(own, at, 0).similarity(Embedded(other, at, right));
  const Float score = kAffinityScale * similarity + at.load(trust, right);
  return stays_inside(at, there, height, right) ? score : kOutsideAffinity;
}

// How far a row of the right view's z-buffer hides candidates, of so many pixels to a unit.
template <class At>
FFX_INLINE Float occlusion_of(At at, Float candidate, const float* covering, float pixels,
                              float last_cell) {
  // 1.5 is a half for rounding, and 1 for the column that stands for all left of the image.
  const Float cell = clamp(to_float(at.columns()) + 1.5f - candidate * pixels, 0.f, last_cell);
  return clamp((gather(covering, to_int(cell)) - candidate) * pixels - 0.5f, 0.f, 1.f);
}

}  // namespace ffx::FFX_BACKEND
