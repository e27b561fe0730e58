// Sums over each pixel's support: gated scans down the columns, along the rows and down again.
#pragma once

#include "core/group.h"
#include "stages/common.h"

namespace ffx::FFX_BACKEND {

constexpr float kLogitScale = 2.f, kMinWeight = 1e-4f;

// Stores the supports of some pixels, and gives their weights.
template <class At>
FFX_INLINE void store_supports(const Aggregation& p, At at, int b, int y,
                               Float (&weights)[kSupports]) {
  FFX_UNROLL
  for (int c = 0; c < 3 * kSupports; ++c) {
    Float value = sigmoid(kLogitScale * at.load(p.head.row(b, c, y)));
    if (c < kSupports) weights[c] = value += kMinWeight;
    at.store(p.support.row(b, c, y), value);
  }
}

// A group takes one plane, which stays in its cache. A scan works in place: given the sums s from
// one side, the whole sums follow from the other side as t[i] = s[i] + g · (t[i + 1] − g · s[i])
// (Yang, CVPR 2012).
struct AggregateKernel : Aggregation {
  // A thread scans so many rows together, since each step has to wait for the last.
  static constexpr int kRows = kLanes > 1 ? 4 : 1;

  FFX_INLINE void scan_columns(const Group& group, float* plane, const float* gates) const {
    const int width = sums.size[3];
    const int64_t end = int64_t{sums.size[2]} * width;
    group.each_run(width, [&](int x) FFX_LAMBDA {
      const int room = width - x;
      const auto fetch = [&](const float* row) FFX_LAMBDA { return load_clamped(row, x, width); };
      Float sum = fetch(plane);
      FFX_NO_UNROLL
      for (int64_t row = width; row < end; row += width) {
        sum = fetch(plane + row) + sum * fetch(gates + row - width);
        store_up_to(plane + row + x, sum, room);
      }
      FFX_NO_UNROLL
      for (int64_t row = end - 2 * width; row >= 0; row -= width) {
        const Float gate = fetch(gates + row), own = fetch(plane + row);
        sum = (own - gate * gate * own) + gate * sum;
        store_up_to(plane + row + x, sum, room);
      }
    });
  }

  template <int Rows>
  FFX_INLINE void scan_rows(float* values, const float* gates) const {
    const int64_t width = sums.size[3];
    float sum[Rows];
    FFX_UNROLL
    for (int r = 0; r < Rows; ++r) sum[r] = values[r * width];
    for (int x = 1; x < width; ++x) {
      FFX_UNROLL
      for (int r = 0; r < Rows; ++r) {
        values[r * width + x] = sum[r] = values[r * width + x] + sum[r] * gates[r * width + x - 1];
      }
    }
    for (int x = width - 2; x >= 0; --x) {
      FFX_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const float gate = gates[r * width + x], own = values[r * width + x];
        values[r * width + x] = sum[r] = (own - gate * gate * own) + gate * sum[r];
      }
    }
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int b = group.index / sums.size[1], c = group.index % sums.size[1], own = c >= shared;
    const int height = sums.size[2], whole = height / kRows;
    float* plane = sums.row(b, c, 0);
    const float *right = support.row(b, kSupports + own, 0),
                *down = support.row(b, 2 * kSupports + own, 0);
    scan_columns(group, plane, down);
    group.each(whole + height % kRows, [&](int i) FFX_LAMBDA {
      const int64_t first = int64_t{i < whole ? i * kRows : whole * (kRows - 1) + i} * sums.size[3];
      i < whole ? scan_rows<kRows>(plane + first, right + first)
                : scan_rows<1>(plane + first, right + first);
    });
    scan_columns(group, plane, down);
  }
};

inline void aggregate(const Aggregation& p, const Launch& launch) {
  for_each_group(launch, p.sums.size[0] * p.sums.size[1], 0, AggregateKernel{p});
}

}  // namespace ffx::FFX_BACKEND
