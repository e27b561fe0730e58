// A robust Gauss-Newton fit of a camera's motion to tracked points. One group does all of it.
#pragma once

#include "core/group.h"
#include "lens/model.h"
#include "temporal/params.h"

namespace ffx::FFX_BACKEND {

template <bool Fisheye>
struct FitMotionKernel : FitMotion {
  // ffx/reference/odometry.py explains these.
  static constexpr int kIterations = 10;
  static constexpr float kMinScale = 2.f, kMaxScale = 1e6f, kScalePerMedian = 3.f;
  static constexpr float kStillVariance = 1e-7f, kDamping = 1e-5f, kStep = 1.f / 256;

  // The group's memory holds these, and then kArrays arrays of `length` floats.
  static constexpr int kColumns = 7;  // the Jacobian's six, and the residual
  static constexpr int kTwist = 0, kScale = 6, kNormal = 7, kHeader = 64;
  static constexpr int kRay = 0, kInverseDistance = 3, kError = 4, kRows = 5,
                       kArrays = kRows + 2 * kColumns;
  int length = ceil_div(xy.size[1], 32) * 32;  // whole teams

  FFX_INLINE float* array(const Group& group, int index) const {
    return group.memory + kHeader + index * length;
  }

  FFX_INLINE Float input(const float* row, int first) const {
    return load_clamped(row, first, xy.size[1]);
  }

  static FFX_INLINE Ray cross(const float* w, Ray v) {
    return {w[1] * v.z - w[2] * v.y, w[2] * v.x - w[0] * v.z, w[0] * v.y - w[1] * v.x};
  }

  // Rotates to the second order, and translates.
  static FFX_INLINE Ray moved(const float* t, Ray v, Float inverse_distance) {
    const Ray once = cross(t, v), twice = cross(t, once);
    return {v.x + once.x + 0.5f * twice.x + t[3] * inverse_distance,
            v.y + once.y + 0.5f * twice.y + t[4] * inverse_distance,
            v.z + once.z + 0.5f * twice.z + t[5] * inverse_distance};
  }

  FFX_INLINE Ray moved_point(const Group& group, int first) const {
    const Ray ray{load(array(group, kRay) + first), load(array(group, kRay + 1) + first),
                  load(array(group, kRay + 2) + first)};
    return moved(group.memory + kTwist, ray, load(array(group, kInverseDistance) + first));
  }

  FFX_INLINE void lift_points(const Group& group, int first) const {
    const Ray ray = unproject<Fisheye>(*lens, {input(xy.row(0), first), input(xy.row(1), first)});
    store_up_to(array(group, kRay) + first, ray.x, kLanes);
    store_up_to(array(group, kRay + 1) + first, ray.y, kLanes);
    store_up_to(array(group, kRay + 2) + first, ray.z, kLanes);
    store_up_to(array(group, kInverseDistance) + first, ray.z / input(depth, first), kLanes);
  }

  // Each point's two whitened rows of the Jacobian and the residual, and its squared error.
  FFX_INLINE void linearise(const Group& group, int first) const {
    const Ray q = moved_point(group, first);
    const Float inverse_distance = load(array(group, kInverseDistance) + first);
    const Float xx = input(whitening.row(0), first), skew = input(whitening.row(1), first);
    const Float yy = input(whitening.row(2), first);
    const Point pixel = project<Fisheye>(*lens_before, q);
    const auto towards = [&](Point p, float factor) FFX_LAMBDA {
      const Float x = (p.x - pixel.x) * factor, y = (p.y - pixel.y) * factor;
      return Point{xx * x + skew * y, yy * y};
    };
    const Point dx = towards(project<Fisheye>(*lens_before, {q.x + kStep, q.y, q.z}), 1 / kStep);
    const Point dy = towards(project<Fisheye>(*lens_before, {q.x, q.y + kStep, q.z}), 1 / kStep);
    const Point dz = towards(project<Fisheye>(*lens_before, {q.x, q.y, q.z + kStep}), 1 / kStep);
    const Point r = towards({input(xy_before.row(0), first), input(xy_before.row(1), first)}, 1.f);
    const Mask usable =
        is_finite(r.x + r.y + dx.x + dy.x + dz.x) & (first + lane_index() < xy.size[1]);
    store_up_to(array(group, kError) + first, usable ? r.x * r.x + r.y * r.y : kNaN, kLanes);
    FFX_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      const Float x = axis ? dx.y : dx.x, y = axis ? dy.y : dy.x, z = axis ? dz.y : dz.x;
      const Float row[kColumns] = {q.y * z - q.z * y,    q.z * x - q.x * z,    q.x * y - q.y * x,
                                   x * inverse_distance, y * inverse_distance, z * inverse_distance,
                                   axis ? r.y : r.x};
      FFX_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        store_up_to(array(group, kRows + 2 * i + axis) + first, usable ? row[i] : 0.f, kLanes);
      }
    }
  }

  FFX_INLINE float count_within(const Group& group, float limit) const {
    Float count{};
    FFX_NO_UNROLL
    for (int i = team_offset(); i < length; i += kTeamLanes) {
      count += kScalePerMedian * load(array(group, kError) + i) <= limit ? splat(1.f) : 0.f;
    }
    return team_sum(count);
  }

  // The loss's scale follows the median error, to within a factor of two.
  FFX_INLINE void find_scale(const Group& group) const {
    const float usable = count_within(group, kHuge);
    float scale = kMinScale;
    while (scale < kMaxScale && 2.f * count_within(group, scale) < usable) scale *= 2.f;
    if (team_offset() == 0) group.memory[kScale] = scale;
  }

  FFX_INLINE void weigh(const Group& group, int first) const {
    const float scale = group.memory[kScale];
    const Float root_weight = max(scale / (scale + load(array(group, kError) + first)), 0.f);
    FFX_NO_UNROLL
    for (int i = 0; i < 2 * kColumns; ++i) {
      float* values = array(group, kRows + i) + first;
      store_up_to(values, root_weight * load(values), kLanes);
    }
  }

  FFX_INLINE void sum_normal_entry(const Group& group, int entry) const {
    const float* a = array(group, kRows + 2 * (entry / kColumns));
    const float* b = array(group, kRows + 2 * (entry % kColumns));
    Float sum{};
    FFX_NO_UNROLL
    for (int i = team_offset(); i < 2 * length; i += kTeamLanes) sum += load(a + i) * load(b + i);
    const float total = team_sum(sum);
    if (team_offset() == 0) group.memory[kNormal + entry] = total;
  }

  // Adds the prior, solves the normal equations by Gauss-Jordan elimination, and takes the step.
  FFX_INLINE void solve(const Group& group) const {
    float *t = group.memory + kTwist, *normal = group.memory + kNormal;
    float variance = kStillVariance;
    for (int i = 0; i < 6; ++i) variance += t[i] * t[i];
    FFX_NO_UNROLL
    for (int i = 0; i < 6; ++i) {
      float* row = normal + i * kColumns;
      row[i] += kDamping * row[i] + 1.f / variance;
      row[6] -= t[i] / variance;
    }
    FFX_NO_UNROLL
    for (int k = 0; k < 6; ++k) {
      FFX_NO_UNROLL
      for (int i = 0; i < 6; ++i) {
        const float factor = i == k ? 0.f : normal[i * kColumns + k] / normal[k * kColumns + k];
        for (int j = k; j < kColumns; ++j)
          normal[i * kColumns + j] -= factor * normal[k * kColumns + j];
      }
    }
    FFX_NO_UNROLL
    for (int i = 0; i < 6; ++i) t[i] += normal[i * kColumns + 6] / normal[i * kColumns + i];
  }

  FFX_INLINE void operator()(const Group& group) const {
    const int count = xy.size[1];
    group.each(6, [&](int i) { group.memory[kTwist + i] = start ? start[i] : 0.f; });
    group.each_run(length, [&](int first) { lift_points(group, first); });
    FFX_NO_UNROLL
    for (int step = 0; step < kIterations; ++step) {
      group.each_run(length, [&](int first) { linearise(group, first); });
      group.each_team(1, [&](int) { find_scale(group); });
      group.each_run(length, [&](int first) { weigh(group, first); });
      group.each_team(6 * kColumns, [&](int entry) { sum_normal_entry(group, entry); });
      group.each(1, [&](int) { solve(group); });
    }

    group.each(6, [&](int i) { twist[i] = group.memory[kTwist + i]; });
    // The transform's columns are where the three axes and the origin go.
    group.each(4, [&](int column) {
      const auto unit = [&](int axis) FFX_LAMBDA { return splat(column == axis ? 1.f : 0.f); };
      const Ray to = moved(group.memory + kTwist, {unit(0), unit(1), unit(2)}, unit(3));
      before_from_now[column] = lane(to.x, 0);
      before_from_now[4 + column] = lane(to.y, 0);
      before_from_now[8 + column] = lane(to.z, 0);
    });
    group.each_run(count, [&](int first) {
      const Point pixel = project<Fisheye>(*lens_before, moved_point(group, first));
      store_up_to(predicted.row(0) + first, pixel.x, count - first);
      store_up_to(predicted.row(1) + first, pixel.y, count - first);
    });
  }
};

template <>
void run(const FitMotion& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    const FitMotionKernel<fisheye() == 1> kernel{p};
    for_each_group(launch, 1, kernel.kHeader + kernel.kArrays * kernel.length, kernel);
  });
}

}  // namespace ffx::FFX_BACKEND
