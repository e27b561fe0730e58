// Each pixel first guesses its wrap alone, and then settles it given its neighbours' guesses.
// ffx/reference/tof.py explains the costs.
#pragma once

#include "tof/smooth.h"

namespace ffx::FFX_BACKEND {

constexpr float kSeparation = 6.f, kFarCost = 3.f;
enum GuessPlane { kGuess, kTrust, kMisfit, kEnergy };

FFX_SHARED_INLINE View<const float, 3> input(View<float, 3> v) {
  return {v.data, {v.size[0], v.size[1], v.size[2]}};
}

// The weighted least-squares distance near a given one, and half its χ².
template <int F>
class PhaseFit {
 public:
  struct Result {
    Float distance, misfit;
  };

  FFX_INLINE PhaseFit(const TofUnwrap& p, const Signal<F>& signal, Float floor_variance)
      : range_(p.wraps * p.periods[p.finest]), step_(p.periods[p.finest]) {
    FFX_UNROLL
    for (int f = 0; f < F; ++f) {
      per_period_[f] = 1.f / p.periods[f];
      turns_[f] = atan2(signal.im[f], signal.re[f]) * (0.5f / kPi);
      weight_[f] = 4 * kPi * kPi * signal.energy(f) / (1.f + floor_variance * signal.energy(f));
      information += weight_[f] * square(per_period_[f]);
      nearest_ += (turns_[f] - floor(turns_[f])) * (f == p.finest ? step_ : 0.f);
    }
    per_information_ = 1.f / max(information, kTiny);
  }

  FFX_INLINE Result near(Float distance) const {
    Float pull{}, squares{};
    FFX_UNROLL
    for (int f = 0; f < F; ++f) {
      Float residual = turns_[f] - distance * per_period_[f];
      residual -= round(residual);
      pull += weight_[f] * residual * per_period_[f];
      squares += weight_[f] * residual * residual;
    }
    distance += pull * per_information_;
    return {distance < 0.f ? distance + range_ : distance,
            0.5f * (squares - pull * pull * per_information_)};
  }

  FFX_INLINE Result wrap(int k) const { return near(nearest_ + k * step_); }
  FFX_INLINE Float cost(Result r) const { return r.misfit + r.distance * (kFarCost / range_); }

  Float information{};  // 1 / m²

 private:
  float range_, step_, per_period_[F];
  Float turns_[F], weight_[F], nearest_{}, per_information_;
};

struct Cheapest {
  Float distance{}, cost = splat(1e9f), rival = splat(1e9f);

  FFX_INLINE void offer(Float new_distance, Float new_cost) {
    distance = new_cost < cost ? new_distance : distance;
    rival = min(max(new_cost, cost), rival);
    cost = min(new_cost, cost);
  }

  FFX_INLINE Float lead() const { return min((rival - cost) * (1 / kSeparation), 1.f); }
};

template <int F>
struct GuessKernel : TofUnwrap {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const PhaseFit<F> fit(*this, Signal<F>(at, input(smoother), at.y), splat(phase_floor));
    Cheapest cheapest;
    Float misfit = splat(kHuge);
    for (int k = 0; k < wraps; ++k) {
      const auto result = fit.wrap(k);
      cheapest.offer(result.distance, fit.cost(result));
      misfit = min(result.misfit, misfit);
    }
    at.store(guesses.row(kGuess, at.y), cheapest.distance);
    at.store(guesses.row(kTrust, at.y), square(cheapest.lead()));
    at.store(guesses.row(kMisfit, at.y), misfit);
    at.store(guesses.row(kEnergy, at.y), Signal<F>(at, phasors, at.y, 0, 1.f / *noise).energy());
  }
};

template <int F>
struct SettleKernel : TofUnwrap {
  static constexpr int kRings = 4, kTaps = 8 * kRings, kReach = 27;

  template <class At>
  FFX_INLINE void operator()(At at) const {
    const float per_step = 1.f / periods[finest];
    Float guess[kTaps], trust[kTaps], misfit{}, energy{};
    const auto read = [&](int plane, int tap) FFX_LAMBDA {
      const int ring = tap / 8, spacing = ring == 0 ? 1 : ring == 1 ? 3 : ring == 2 ? 9 : kReach;
      const int place = tap % 8 + (tap % 8 >= 4), dx = (place % 3 - 1) * spacing;
      const int y = clamp(at.y + (place / 3 - 1) * spacing, 0, guesses.size[1] - 1);
      return at.load(guesses.row(plane, y), dx);
    };
    // With all four planes' loads in flight at once, a GPU would have registers for few threads.
    FFX_NO_UNROLL
    for (int ring = 0; ring < kRings; ++ring) {
      FFX_UNROLL
      for (int i = 0; i < 8; ++i) {
        misfit += read(kMisfit, 8 * ring + i);
        energy += read(kEnergy, 8 * ring + i);
      }
    }
    FFX_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      guess[tap] = read(kGuess, tap) * per_step;
      trust[tap] = read(kTrust, tap);
    }
    const Float own_energy = at.load(guesses.row(kEnergy, at.y));
    const Float glare = clamp(misfit * (1 / (0.3f * kTaps)), 0.f, 1.f) * (0.0625f / kTaps) *
                        energy / max(own_energy, 1.f * F);

    const PhaseFit<F> fit(*this, Signal<F>(at, input(smoother), at.y), phase_floor + glare);
    Cheapest cheapest;
    FFX_NO_UNROLL
    for (int k = 0; k < wraps; ++k) {
      const auto result = fit.wrap(k);
      const Float steps = result.distance * per_step;
      Float support[2] = {};
      FFX_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        support[tap % 2] += trust[tap] * max(1.f - abs(steps - guess[tap]), 0.f);
      }
      const Float loneliness = 1.f / ((support[0] + support[1]) * (1.f / kTaps) + 0.12f);
      cheapest.offer(result.distance, fit.cost(result) + loneliness);
    }

    // The distance itself comes from the less smoothed phasors, which keep more detail.
    const Signal<F> signal(at, input(smooth), at.y);
    const PhaseFit<F> fine(*this, signal, Float{});
    const Mask known = signal.energy() > 0.f;
    const Float strength = square(signal.energy() / (signal.energy() + 15.f * F));
    at.store(distance.row(at.y), known ? fine.near(cheapest.distance).distance : kNaN);
    at.store(sigma.row(at.y), known ? 1.5f / sqrt(fine.information) : kNaN);
    at.store(certainty.row(at.y), own_energy > 0.f ? strength * cheapest.lead() : 0.f);
  }
};

template <>
void run(const TofUnwrap& p, const Launch& launch) {
  with_constant<1, 2, 3, 4>(p.phasors.size[0] / 2, [&](auto frequencies) {
    constexpr int F = decltype(frequencies)::value;
    const auto pass = [&](int reach, const auto& kernel) {
      for_each_pixel(launch, p.phasors.size[1], p.phasors.size[2], reach, kernel);
    };
    pass(1, SmoothKernel<F>{p.phasors, p.noise, 1, p.smoother});
    pass(2, SmoothKernel<F>{input(p.smoother), nullptr, 2, p.smooth});
    pass(4, SmoothKernel<F>{input(p.smooth), nullptr, 4, p.smoother});
    pass(0, GuessKernel<F>{p});
    pass(SettleKernel<F>::kReach, SettleKernel<F>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
