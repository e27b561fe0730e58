// Volume rendering, a sample at a time.
#pragma once

#include "core/quad.h"
#include "nerf/params.h"

namespace ffx::FFX_BACKEND {

// A ray stops once less of its light than this is left.
constexpr float kLeastLight = 0.003f;
constexpr float kLargestLogit = 15.f, kExpOfLargest = 3269017.4f;

struct Sample {
  Quad colour;  // the last part is 1
  float density, alpha;

  FFX_INLINE Sample(const float* outputs, const Ray& ray, float step) {
    Quad logits = load_quad(outputs);
    FFX_UNROLL
    for (int i = 0; i < 3; ++i) logits = logits + shading(ray, i) * load_quad(outputs + 4 * i + 4);
    const Quad powers = each_part(logits, [](Float x) {
      return kExpOfLargest * exp_of_negative(clamp(x - kLargestLogit, -2 * kLargestLogit, 0.f));
    });
    colour = powers / (Quad{1.f, 1.f, 1.f, 0.f} + powers);
    density = powers[3];
    alpha = 1.f - lane(exp_of_negative(splat(-density * step)), 0);
  }

  // Density does not depend on the view.
  FFX_INLINE static Quad shading(const Ray& ray, int i) {
    return ray.shade[i] * Quad{1.f, 1.f, 1.f, 0.f};
  }
};

// The sums along a ray so far, with weights w.
struct Blend {
  Quad colour = {};      // and the opacity, Σ w
  float position = 0.f;  // Σ w·s
  float spread = 0.f;    // Σ Σ w·w'·|s − s'|, and a third of a step for each w²
  float ao = 0.f;        // Σ w·α
  float median = kNaN;   // the position at which half of the light is gone
  float light = 1.f;

  FFX_INLINE bool stopped() const { return !(light >= kLeastLight); }

  // Σ w·(s − s') over the samples so far.
  FFX_INLINE float behind(float at) const { return at * colour[3] - position; }

  FFX_INLINE void add(const Sample& sample, float at, float step) {
    const float weight = light * sample.alpha, left = light - weight;
    if (light > 0.5f && left <= 0.5f) median = at + step * ((light - 0.5f) / weight - 0.5f);
    spread += weight * (2.f * behind(at) + weight * step * (1.f / 3));
    colour = colour + weight * sample.colour;
    position += weight * at;
    ao += weight * sample.alpha;
    light = left;
  }

  FFX_INLINE void store(float* totals) const {
    store_quad(totals, colour);
    store_quad(totals + 4, Quad{position, spread, ao, median});
  }
};

}  // namespace ffx::FFX_BACKEND
