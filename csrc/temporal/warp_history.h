// Reverse reprojection of a history, and the evidence of what has changed since.
#pragma once

#include "image/bilinear.h"
#include "lens/model.h"
#include "temporal/innovation.h"

namespace ffx::FFX_BACKEND {

// Under a small motion, neighbouring lanes mostly read neighbouring pixels. A plain load of those
// is several times quicker than a gather.
FFX_INLINE bool is_consecutive(Int index) { return !any(index != lane(index, 0) + lane_index()); }

// The grid has a row for each row of cells.
template <bool Fisheye>
struct WarpHistoryKernel : WarpHistory {
  // ffx/reference/temporal.py explains these.
  static constexpr float kMinShare = 0.1f, kShareCost = 0.3f, kColourCost = 0.03f;
  static constexpr float kBlurLoss = 0.35f, kEdgeLoss = 4.f, kMinKept = 0.3f;
  static constexpr float kFirstNoise = 0.003f, kConfidenceFloor = 0.1f;
  static constexpr float kCreepDecay = 0.9f, kMaxDrift = 3.f, kMaxParallax = 0.3f;
  static constexpr float kMinSure = 0.3f, kMaxQuietNoise = 0.008f, kMinQuietFrames = 1.5f;

  // Where a pixel's point was in the last frame.
  struct Place {
    Point source;
    Float turned_z;  // its z there, over its z now, if the camera had only turned
  };

  // The four pixels around that place.
  struct Corners {
    Float share[4], inverse_depth[4];
    Int colour[4];
  };

  // The surface among them that the pixel most likely shows.
  struct Surface {
    Int index;  // of its best corner
    Float inverse_depth;
    Float elsewhere;  // the share of the corners that show another surface
  };

  FFX_INLINE Place locate(Int x, int y, Float measured) const {
    const float* m = before_from_now;
    const Ray ray = unproject<Fisheye>(*lens, {to_float(x * stride), to_float(Int{} + y * stride)});
    const Point p = Fisheye ? flatten(ray) : Point{ray.x, ray.y};
    const Float turned_z = m[8] * p.x + m[9] * p.y + m[10];
    const Point source =
        project<Fisheye>(*lens_before, {m[0] * p.x + m[1] * p.y + m[2] + m[3] * measured,
                                        m[4] * p.x + m[5] * p.y + m[6] + m[7] * measured,
                                        turned_z + m[11] * measured});
    return {{source.x * (1.f / stride), source.y * (1.f / stride)}, turned_z};
  }

  // The pixels of parallax for each unit of inverse depth.
  FFX_INLINE float travel() const {
    const float* m = before_from_now;
    return lens->pixel_from_distorted[0] * sqrt(m[3] * m[3] + m[7] * m[7] + m[11] * m[11]) / stride;
  }

  FFX_INLINE Corners fetch(const Cell& cell) const {
    const int height = depth.size[0], width = depth.size[1];
    const Float left = 1.f - cell.across, above = 1.f - cell.below;
    Corners corners{
        {left * above, cell.across * above, left * cell.below, cell.across * cell.below}, {}, {}};
    const Int index = cell.row * width + cell.column;
    if (is_consecutive(index)) {
      FFX_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int first = lane(index, 0) + cell.offset(i);
        corners.inverse_depth[i] = load(history.row(kInverseDepth) + first);
        corners.colour[i] = load(colour_before.data + first);
      }
      return corners;
    }
    fetch_corners({history.row(kInverseDepth), {height, width}}, cell, corners.inverse_depth);
    const auto* bytes = reinterpret_cast<const uint8_t*>(colour_before.data);
    fetch_corners<4>(bytes, height, width, cell, corners.colour);
    return corners;
  }

  FFX_INLINE Surface choose(const Cell& cell, const Corners& corners, Float inverse_depth,
                            Int own_colour) const {
    Float least = splat(kHuge), anchor = corners.inverse_depth[0];
    Int offset{};
    FFX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Float cost = (same_surface(corners.inverse_depth[i], inverse_depth) ? Float{} : 1.f) +
                         kColourCost * to_float(byte_distance(corners.colour[i], own_colour)) -
                         kShareCost * corners.share[i];
      const Mask is_better = (corners.share[i] >= kMinShare) & (cost < least);
      least = is_better ? cost : least;
      offset = is_better ? cell.offset(i) : offset;
      anchor = is_better ? corners.inverse_depth[i] : anchor;
    }
    Float values[4], elsewhere{};
    FFX_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Mask is_same = same_surface(corners.inverse_depth[i], anchor);
      values[i] = is_same ? corners.inverse_depth[i] : anchor;
      elsewhere += is_same ? 0.f : corners.share[i];
    }
    return {cell.row * depth.size[1] + cell.column + offset, cell.blend(values), elsewhere};
  }

  // Adds the evidence of the images, and gives how much brighter the pixel has become.
  FFX_INLINE Float compare_colours(const Cell& cell, const Corners& corners, Int own, Mask known,
                                   Float (&sums)[kEvidencePlanes]) const {
    const Int(&pixels)[4] = corners.colour;
    Float change{}, brightening{};
    FFX_UNROLL
    for (int c = 0; c < 3; ++c) {
      const Float step = to_float(own >> 8 * c & 255) - gains[c] * cell.blend_channel(pixels, c);
      change += abs(step);
      brightening += step;
    }
    const Float contrast =
        to_float(max(byte_distance(pixels[0], pixels[3]), byte_distance(pixels[1], pixels[2])));
    const Float(&share)[4] = corners.share;
    const Float off_grid = 1.f - max(max(share[0], share[1]), max(share[2], share[3]));
    sums[kColourChange] += known ? change : 0.f;
    sums[kContrast] += known ? contrast : 0.f;
    sums[kResamplingError] += known ? contrast * off_grid : 0.f;
    return known ? brightening : 0.f;
  }

  template <class At>
  FFX_INLINE void warp_row(At at, int y, Float (&sums)[kEvidencePlanes]) const {
    const float step_z = before_from_now[11];
    const Float measured = inverse_of(at.load(depth.row(y)));
    const Float sure = clamp(at.load(confidence.row(y)), 0.f, 1.f);
    const Int own_colour = at.load(colour.row(y));
    const Place place = locate(at.columns(), y, measured);
    const Cell cell(place.source, depth.size[0], depth.size[1]);
    const Corners corners = fetch(cell);
    const Surface surface =
        choose(cell, corners, measured / (place.turned_z + step_z * measured), own_colour);
    const Float expected =
        surface.inverse_depth * place.turned_z / (1.f - step_z * surface.inverse_depth);

    const Float blur = cell.across * (1.f - cell.across) + cell.below * (1.f - cell.below);
    const Float kept = max(1.f - kBlurLoss * blur - kEdgeLoss * surface.elsewhere, kMinKept);
    const bool is_run = is_consecutive(surface.index);
    const auto past = [&](int plane) FFX_LAMBDA {
      const float* values = history.row(plane);
      return is_run ? load(values + lane(surface.index, 0)) : gather(values, surface.index);
    };
    const Float weight = kept * past(kWeight);
    const Mask known = cell.inside & (weight > 0.f) & (expected > 0.f) & is_finite(expected);
    const auto carried = [&](int plane) FFX_LAMBDA { return known ? past(plane) : 0.f; };
    const Float was_sure = carried(kConfidence), trend = carried(kTrend), learnt = carried(kNoise);
    const Float noise = learnt > 0.f ? learnt : kFirstNoise / (sure + kConfidenceFloor);
    const Float creep =
        kCreepDecay * carried(kCreep) + compare_colours(cell, corners, own_colour, known, sums);
    at.store(predicted.row(kInverseDepth, y), known ? expected : 0.f);
    at.store(predicted.row(kConfidence, y), was_sure);
    at.store(predicted.row(kNoise, y), noise);
    at.store(predicted.row(kTrend, y), trend);
    at.store(predicted.row(kCreep, y), creep);

    const Innovation innovation(measured, expected, noise);
    const Mask is_outlier = known & innovation.is_outlier;
    const Mask is_uncovered = is_outlier & (travel() * (expected - measured) > kMaxParallax);
    at.store(predicted.row(kWeight, y), is_uncovered ? 0.f : (known ? weight : 0.f));
    const Mask was_quiet = (noise < kMaxQuietNoise) & (weight > kMinQuietFrames * vote(was_sure));
    const Float drift = clamp(innovation.next_trend(trend) / noise, -kMaxDrift, kMaxDrift);
    sums[kBrightening] += creep;
    sums[kDrift] += known ? drift : 0.f;
    sums[kOutliers] += is_outlier ? splat(1.f) : 0.f;
    sums[kSurprise] += is_outlier & was_quiet & (sure > kMinSure) ? splat(1.f) : 0.f;
    sums[kVotes] += known ? vote(sure) : 0.f;
    sums[kOutlierVotes] += is_outlier ? vote(sure) : 0.f;
  }

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int top = at.y * kCellSide, rows = min(depth.size[0] - top, int{kCellSide});
    Float sums[kEvidencePlanes] = {};
    FFX_NO_UNROLL
    for (int y = top; y < top + rows; ++y) warp_row(at, y, sums);
    FFX_UNROLL
    for (int i = 0; i < kEvidencePlanes; ++i)
      at.store(evidence.row(i, at.y), sums[i] * (1.f / rows));
  }
};

template <>
void run(const WarpHistory& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    for_each_pixel(launch, p.evidence.size[1], p.evidence.size[2], 0,
                   WarpHistoryKernel<fisheye() == 1>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
