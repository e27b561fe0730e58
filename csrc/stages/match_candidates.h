// Tests disparity candidates against the right view.
//
// Most candidates lie near the current disparity. So each pixel's correlation at a window of whole
// columns around that is computed first, and such candidates are interpolated within it.
#pragma once

#include "core/quad.h"
#include "stages/common.h"

namespace ffx::FFX_BACKEND {

constexpr float kHugeDisparity = 1e4f, kSplatRadius = 0.35f;
// A window is so many correlations. In memory, its first column follows them.
constexpr int kWindow = kLocalCues + 1;

// A row of a stage's pixels, and the descriptors to match them with.
struct FeatureRow {
  const float *left, *right;
  int left_step, last;
  float column_step, column_per_unit;

  // The descriptors have `step` times the stage's pixels along each axis.
  FFX_INLINE FeatureRow(const MatchCandidates& p, const FeaturePair& pair, int step, int b, int y)
      : left(pair.left.data ? pair.left.row(b, y * step, 0) : nullptr),
        right(left ? pair.right.row(b, y * step, 0) : nullptr),
        left_step(step * kFeatures),
        last(pair.right.size[2] - 1),
        column_step(step),
        column_per_unit(p.unit[b] * step / -p.stride) {}

  template <class At>
  FFX_INLINE Float column(At at, Float disparity) const {
    const Float own = to_float(at.columns()) * column_step;
    return clamp(own + disparity * column_per_unit, -kFarOutside, kFarOutside);
  }

  // The correlation at a whole column, which is zero beyond the row.
  template <class At>
  FFX_INLINE Float correlation(At at, Float whole) const {
    const Float inside = clamp(whole, 0.f, static_cast<float>(last));
    const Lanes<int32_t> offset(to_int(inside) * kFeatures);
    const Float sum = totals([&](int i) FFX_LAMBDA {
      const float* own =
          left + int64_t{at.is_whole() ? at.x + i : min(at.x + i, at.width - 1)} * left_step;
      return partial_products(own, right + offset[i]);
    });
    return inside == whole ? sum : 0.f;
  }

  template <class At>
  FFX_INLINE Float sample(At at, Float disparity, const float* window, int64_t plane) const {
    const Float wanted = column(at, disparity), offset = wanted - at.load(window + kWindow * plane);
    if (any(!((offset >= 0.f) & (offset <= kWindow - 1.f)))) {
      const Float whole = floor(wanted);
      return lerp(correlation(at, whole), correlation(at, whole + 1.f), wanted - whole);
    }
    Float sum{};
    FFX_UNROLL
    for (int i = 0; i < kWindow; ++i) {
      sum += at.load(window + i * plane) * max(1.f - abs(offset - static_cast<float>(i)), 0.f);
    }
    return sum;
  }

 private:
  static FFX_INLINE Float partial_products(const float* a, const float* b) {
#ifdef FFX_GPU_SOURCE
    // A thread's loads are 64 bytes from its neighbour's, so wide ones save three in four requests.
    float sum = 0.f;
    FFX_UNROLL
    for (int c = 0; c < kFeatures; c += 4) sum += dot(load_quad(a + c), load_quad(b + c));
#else
    Float sum = load(a) * load(b);
    FFX_UNROLL
    for (int c = kLanes; c < kFeatures; c += kLanes) sum += load(a + c) * load(b + c);
#endif
    return sum;
  }
};

// One row for each item, since its pixels compete for cells.
struct ZBufferKernel : MatchCandidates {
  FFX_INLINE void operator()(int row) const {
    const int b = row / maps.size[2], y = row % maps.size[2], last = z_buffer.size[3] - 1;
    const float *disparity = maps.row(b, 0, y), per_unit = unit[b] / -stride;
    float* cells = z_buffer.row(b, 0, y);
    for (int i = 0; i <= last; ++i) cells[i] = -kHugeDisparity;
    for (int x = 0; x < maps.size[3]; ++x) {
      const float position = (x + disparity[x] * per_unit) + 1.5f;
      for (int side = -1; side <= 1; side += 2) {
        const int cell = clamp(position + side * kSplatRadius, 0.f, static_cast<float>(last));
        cells[cell] = max(disparity[x], cells[cell]);
      }
    }
    cells[0] = kHugeDisparity;
  }
};

// Channel 0 of the grid is the fine descriptors', and channel 1 the coarse ones'.
struct WindowsKernel : MatchCandidates {
  FFX_INLINE auto operator()(int b, int is_coarse, int y) const {
    const FeatureRow row(*this, is_coarse ? coarse : fine, is_coarse ? 1 : stride / kFineStride, b,
                         y);
    const float* current = maps.row(b, 0, y);
    const int64_t plane = int64_t{maps.size[2]} * maps.size[3];
    float *window = windows.row(b, is_coarse * (kWindow + 1), y),
          *local = cues.row(b, cues.size[1] - kLocalCues, y);
    return [=](auto at) FFX_LAMBDA {
      const Float centre = row.column(at, at.load(current)), whole = floor(centre);
      const Float first = whole - static_cast<float>(kLocalRadius);
      at.store(window + kWindow * plane, first);
      Float before{};
      FFX_NO_UNROLL
      for (int i = 0; i < kWindow; ++i) {
        const Float after = row.correlation(at, first + static_cast<float>(i));
        at.store(window + i * plane, after);
        if (i && !is_coarse) at.store(local + (i - 1) * plane, lerp(before, after, centre - whole));
        before = after;
      }
    };
  }
};

struct MatchCandidatesKernel : MatchCandidates {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const int there = y + sources.down[k], right = sources.right[k];
    const float *current = maps.row(b, 0, y), *source = row_near(maps, b, sources.map[k], there);
    const bool is_sloped = k >= sources.count - sloped;
    const float* slopes[] = {is_sloped ? row_near(slope_y, b, 0, there) : nullptr,
                             is_sloped ? row_near(slope_x, b, 0, there) : nullptr};
    const float steps[] = {static_cast<float>(-stride * sources.down[k]),
                           static_cast<float>(-stride * right)};

    const FeatureRow fine_row(*this, fine, stride / kFineStride, b, y),
        coarse_row(*this, coarse, 1, b, y);
    const float *window = windows.row(b, 0, y), *covering = z_buffer.row(b, 0, y);
    const float pixels = unit[b] / stride, last_cell = z_buffer.size[3] - 1.f;

    const int skip = stride / kVolumeStride, score_plane = score.size[2] * score.size[3];
    const float* scores = score.data ? score.row(b, 0, y * skip) : nullptr;
    const float first_channel = scores ? top[b] + 1.f : 0.f, last_channel = score.size[1] - 1.f;
    const float channels_per_unit = unit[b] / kVolumeStride;

    const int64_t plane = int64_t{maps.size[2]} * maps.size[3], kind = sources.count * plane;
    float *offered = candidates.row(b, k, y), *first_cue = cues.row(b, k, y);
    return [=](auto at) FFX_LAMBDA {
      Float candidate = at.load(source, right);
      if (is_sloped) {
        candidate += at.load(slopes[0], right) * steps[0];
        candidate += at.load(slopes[1], right) * steps[1];
      }
      at.store(offered, candidate);
      float* cue = first_cue;
      at.store(cue, squash(candidate - at.load(current)));
      at.store(cue += kind, fine_row.sample(at, candidate, window, plane));
      at.store(cue += kind, occlusion_of(at, candidate, covering, pixels, last_cell));
      if (coarse_row.left) {
        at.store(cue += kind,
                 coarse_row.sample(at, candidate, window + (kWindow + 1) * plane, plane));
      }
      if (scores) {
        const Float channel =
            clamp(first_channel - candidate * channels_per_unit, 0.f, last_channel);
        const Float first = min(floor(channel), last_channel - 1.f);
        const Int index = to_int(first) * score_plane + own_columns(at) * skip;
        at.store(cue + kind,
                 lerp(gather(scores, index), gather(scores + score_plane, index), channel - first));
      }
    };
  }
};

template <>
void run(const MatchCandidates& p, const Launch& launch) {
  const auto [batch, count, height, width] = p.candidates.size;
  for_each_item(launch, batch * height, ZBufferKernel{p});
  const int grid[] = {batch, p.coarse.left.data ? 2 : 1, height, width};
  for_each_channel_of(launch, grid, 0, WindowsKernel{p});
  for_each_channel_of(launch, p.candidates.size, p.sources.reach, MatchCandidatesKernel{p});
}

}  // namespace ffx::FFX_BACKEND
