// A team takes one pixel, with its lanes along the channels.
#pragma once

#include "correlation/between.h"

namespace ffx::FFX_BACKEND {

// `Slim` fixes 16 channels and a radius of 0, for which the loops' own work would dominate.
template <class T, bool Slim>
struct Row {
  int b, y, channels, radius;
  int64_t plane;
  const T *own, *others;
  const float* columns;

  FFX_INLINE Row(const Sampling& p, int row, int x)
      : b(row / p.left.size[1]),
        y(row % p.left.size[1]),
        channels(Slim ? kChannelStep : p.left.size[3]),
        radius(Slim ? 0 : p.radius),
        plane(int64_t{p.left.size[1]} * p.left.size[2]),
        own(p.left.as<T>().row(b, y, x)),
        others(p.right.as<T>().row(b, y, 0)),
        columns(p.columns.row(b, 0, y) + x) {}
};

// A team would spend most of its time on summing so few channels, so here a lane takes a pixel.
struct SlimSampleKernel : SampleCorrelation {
  template <class At>
  FFX_INLINE void operator()(At at, int k) const {
    const int b = at.y / left.size[1], y = at.y % left.size[1], last = right.size[2] - 1;
    const float *owns = left.as<float>().row(b, y, at.x), *others = right.as<float>().row(b, y, 0);
    const Float column = clamp(at.load(columns.row(b, k, y)), -2.f, last + 2.f);
    const Int first = to_int(floor(column));
    // Two neighbours that lie within the row, whose weights are zero if they are not the right two.
    const Int start = clamp(first, 0, last - 1), offset = start * kChannelStep;
    const Float weight[2] = {max(1.f - abs(column - to_float(start)), 0.f),
                             max(1.f - abs(column - to_float(start + 1)), 0.f)};
    const int pixels = at.is_whole() ? kLanes : at.width - at.x;
    const auto products = [&](int i) __attribute__((always_inline)) {
      const float *own = owns + min(i, pixels - 1) * kChannelStep,
                  *other = others + lane(offset, i);
      Float sums[2] = {};
      FFX_UNROLL
      for (int c = 0; c < 2 * kChannelStep; c += kLanes) {
        const Float product = load(own + c % kChannelStep) * load(other + c);
        sums[c / kChannelStep] = c % kChannelStep ? sums[c / kChannelStep] + product : product;
      }
      return lane(weight[0], i) * sums[0] + lane(weight[1], i) * sums[1];
    };
    at.store(samples.row(b, k, y), totals(products));
  }
};

template <class T>
struct SampleKernel : SampleCorrelation {
  FFX_INLINE void operator()(int row, int x) const {
    const Row<T, false> r(*this, row, x);
    const auto product = [&](int column) {
      Float sum{};
      if (static_cast<unsigned>(column) >= static_cast<unsigned>(right.size[2])) return sum;
      const T* other = r.others + int64_t{column} * r.channels;
      for (int c = team_offset(); c < r.channels; c += kTeamLanes) {
        sum += decode<T>(load(r.own + c)) * decode<T>(load(other + c));
      }
      return sum;
    };

    float* out = samples.row(r.b, 0, r.y) + x;
    for (int k = 0; k < columns.size[1]; ++k) {
      const Between place(r.columns[k * r.plane]);
      Float before = product(place.first - r.radius);
      for (int tap = 0; tap <= 2 * r.radius; ++tap, out += r.plane) {
        const Float after = product(place.first - r.radius + tap + 1);
        const float sample = team_sum(lerp(before, after, splat(place.share)));
        if (team_offset() == 0) *out = sample;
        before = after;
      }
    }
  }
};

template <class T, bool Slim>
struct SampleBackwardKernel : SampleCorrelationBackward {
  // The channels that a lane holds at once.
  static constexpr int kHeld = kTeamLanes < kChannelStep ? kChannelStep / kTeamLanes : 1;

  FFX_INLINE void operator()(int row, int x) const {
    const Row<T, Slim> r(*this, row, x);
    const int taps = 2 * r.radius + 1;
    const float* grads = grad_samples.row(r.b, 0, r.y) + x;
    float* grad_others = grad_right.row(r.b, r.y, 0);
    for (int c = team_offset(); c < r.channels; c += kHeld * kTeamLanes) {
      Float own[kHeld], grad_own[kHeld] = {};
      FFX_UNROLL
      for (int i = 0; i < kHeld; ++i) own[i] = decode<T>(load(r.own + c + i * kTeamLanes));
      for (int k = 0; k < columns.size[1]; ++k) {
        const Between place(r.columns[k * r.plane]);
        const auto spread = [&](int other, float weight) {
          if (static_cast<unsigned>(other) >= static_cast<unsigned>(right.size[2])) return;
          FFX_UNROLL
          for (int i = 0; i < kHeld; ++i) {
            const int64_t at = int64_t{other} * r.channels + c + i * kTeamLanes;
            grad_own[i] += weight * decode<T>(load(r.others + at));
            accumulate(grad_others + at, weight * own[i]);
          }
        };
        float before = grads[k * taps * r.plane];
        spread(place.first - r.radius, before * (1.f - place.share));
        FFX_NO_UNROLL
        for (int tap = 1; tap < taps; ++tap) {
          const float after = grads[(k * taps + tap) * r.plane];
          spread(place.first - r.radius + tap, lerp(after, before, place.share));
          before = after;
        }
        spread(place.first + r.radius + 1, before * place.share);
      }
      FFX_UNROLL
      for (int i = 0; i < kHeld; ++i) {
        store_up_to(grad_left.row(r.b, r.y, x) + c + i * kTeamLanes, grad_own[i], kLanes);
      }
    }
  }
};

inline bool is_slim(const Sampling& p) {
  return p.left.precision == Precision::single && p.left.size[3] == kChannelStep && p.radius == 0;
}

template <>
void run(const SampleCorrelation& p, const Launch& launch) {
  if (is_slim(p) && p.right.size[2] > 1 && p.right.size[2] < 1 << 24) {
    return for_each_channel_of(launch, p.columns.size, SlimSampleKernel{p});
  }
  with_precision(p.left.precision, [&](auto zero) {
    const int* size = p.left.size;
    for_each_team_by_rows(launch, size[0] * size[1], size[2], SampleKernel<decltype(zero)>{p});
  });
}

template <>
void run(const SampleCorrelationBackward& p, const Launch& launch) {
  const int rows = p.left.size[0] * p.left.size[1], width = p.left.size[2];
  clear(launch, p.grad_right.data, p.grad_right.count() * sizeof(float));
  if (is_slim(p))
    return for_each_team_by_rows(launch, rows, width, SampleBackwardKernel<float, true>{p});
  with_precision(p.left.precision, [&](auto zero) {
    for_each_team_by_rows(launch, rows, width, SampleBackwardKernel<decltype(zero), false>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
