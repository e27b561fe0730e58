// Lucas-Kanade tracking (Lucas and Kanade, IJCAI 1981), with the template's own gradients.
#pragma once

#include "patches/params.h"
#include "patches/window.h"

namespace ffx::FFX_BACKEND {

// A team shares one patch. A patch that leaves what was seen gets NaN.
struct TrackKernel : TrackPatches {
  static constexpr int kSide = 16, kArea = kSide * kSide, kParts = kArea / kTeamLanes;
  // ffx/reference/patches.py explains these two.
  static constexpr int kIterations = 6;
  static constexpr float kDamping = 0.02f;
  static constexpr float kFlat = kArea * kFlatVariance;

  static FFX_INLINE const float* part_of(Plane<const float> image, int x, int y, int part) {
    const int i = part * kTeamLanes + team_offset();
    return image.row(y + i / kSide) + x + i % kSide;
  }

  static FFX_INLINE float dot(const Float (&a)[kParts], const Float (&b)[kParts]) {
    Float sum{};
    FFX_UNROLL
    for (int part = 0; part < kParts; ++part) sum += a[part] * b[part];
    return team_sum(sum);
  }

  static FFX_INLINE void remove_mean(Float (&values)[kParts]) {
    Float sum{};
    FFX_UNROLL
    for (int part = 0; part < kParts; ++part) sum += values[part];
    const float mean = team_sum(sum) / kArea;
    FFX_UNROLL
    for (int part = 0; part < kParts; ++part) values[part] -= mean;
  }

  FFX_INLINE void report(int patch, const float (&track)[6]) const {
    if (team_offset() != 0) return;
    FFX_UNROLL
    for (int i = 0; i < 6; ++i) {
      if (tracks.data) {
        tracks.row(patch)[i] = track[i];
      } else if (i < 2) {
        shift.row(i)[patch] = (track[i] - on_level(target_xy.row(patch)[i])) * factor;
      } else {
        quality.row(i - 2)[patch] = track[i];
      }
    }
  }

  FFX_INLINE float on_level(float position) const {
    return factor == 1 ? position : (position + 0.5f) / factor - 0.5f;
  }

  FFX_INLINE void operator()(int patch) const {
    const float lost[6] = {kNaN, kNaN, kNaN, kNaN, kNaN, kNaN};
    const float from[] = {on_level(source_xy.row(patch)[0]), on_level(source_xy.row(patch)[1])};
    const int left = pixel_before(from[0]) - (kSide / 2 - 1);
    const int top = pixel_before(from[1]) - (kSide / 2 - 1);
    if (!window_fits(source, left - 1, top - 1, kSide + 2)) return report(patch, lost);

    Float level[kParts], dx[kParts], dy[kParts];
    FFX_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const float* at = part_of(source, left, top, part);
      level[part] = load(at);
      dx[part] = 0.5f * (load(at + 1) - load(at - 1));
      dy[part] = 0.5f * (load(at + source.size[1]) - load(at - source.size[1]));
    }
    remove_mean(level);
    remove_mean(dx);
    remove_mean(dy);
    const float energy = dot(level, level) + kFlat;
    const float xx = dot(dx, dx), xy = dot(dx, dy), yy = dot(dy, dy);
    const float level_dx = dot(level, dx), level_dy = dot(level, dy);
    // Damping keeps a patch from sliding along a lone edge.
    const float damping = kDamping * (xx + yy) + kFlat;
    const float per_determinant = 1.f / ((xx + damping) * (yy + damping) - xy * xy);

    const float inset_x = from[0] - left, inset_y = from[1] - top;
    float x = on_level(target_xy.row(patch)[0]) - inset_x;
    float y = on_level(target_xy.row(patch)[1]) - inset_y;
    float correlation = 0.f;
    FFX_NO_UNROLL
    for (int step = 0; step < kIterations; ++step) {
      const int column = pixel_before(x), row = pixel_before(y);
      if (!window_fits(target, column, row, kSide + 1)) return report(patch, lost);
      const Float across = splat(x - column), below = splat(y - row);
      Float found[kParts];
      FFX_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const float *at = part_of(target, column, row, part), *under = at + target.size[1];
        found[part] = lerp(lerp(load(at), load(at + 1), across),
                           lerp(load(under), load(under + 1), across), below);
      }
      remove_mean(found);
      const float gain = sqrt(energy / (dot(found, found) + kFlat));
      correlation = gain * dot(found, level) / energy;
      const float ex = gain * dot(found, dx) - correlation * level_dx;
      const float ey = gain * dot(found, dy) - correlation * level_dy;
      x -= ((yy + damping) * ex - xy * ey) * per_determinant;
      y -= ((xx + damping) * ey - xy * ex) * per_determinant;
    }
    if (!(x + y < kHuge)) return report(patch, lost);
    report(patch, {x + inset_x, y + inset_y, correlation, xx / energy, xy / energy, yy / energy});
  }
};

template <>
void run(const TrackPatches& p, const Launch& launch) {
  for_each_team(launch, p.source_xy.size[0], TrackKernel{p});
}

}  // namespace ffx::FFX_BACKEND
