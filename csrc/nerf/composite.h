#pragma once

#include "core/group.h"
#include "nerf/blend.h"
#include "nerf/space.h"

namespace ffx::FFX_BACKEND {

template <class Params>
FFX_INLINE Blend blend_ray(const Params& p, int ray) {
  const Span span = span_of(p.samples, ray);
  Blend blend;
  for (int64_t i = span.begin; i < span.end && !blend.stopped(); ++i) {
    const Sample sample(p.outputs + i * kFieldOutputs, p.samples.rays[ray], p.step);
    blend.add(sample, p.positions[i], p.step);
  }
  return blend;
}

struct CompositeKernel : Composite {
  FFX_INLINE void operator()(int ray) const { blend_ray(*this, ray).store(totals.row(ray)); }
};

template <>
void run(const Composite& p, const Launch& launch) {
  for_each_item(launch, p.totals.size[0], CompositeKernel{p});
}

// A thicker sample takes more of the light that passes it, and leaves less for all behind it.
struct CompositeBackwardKernel : CompositeBackward {
  FFX_INLINE void operator()(int index) const {
    const Ray& ray = samples.rays[index];
    const Span span = span_of(samples, index);
    const Blend whole = blend_ray(*this, index);
    const Quad by_colour = load_quad(grad.row(index));
    const float by_position = grad.row(index)[4], by_spread = grad.row(index)[5];
    // Σ w·∂/∂w over the samples still to come. The spread is of degree two in the weights.
    float to_come = dot(by_colour, whole.colour) + by_position * whole.position +
                    2.f * by_spread * whole.spread;
    Blend blend;
    for (int64_t i = span.begin; i < span.end && !blend.stopped(); ++i) {
      const Sample sample(outputs + i * kFieldOutputs, ray, step);
      const float at = positions[i], weight = blend.light * sample.alpha;
      const float apart = 2.f * blend.behind(at) - whole.behind(at) + weight * step * (1.f / 3);
      const float by_weight =
          dot(by_colour, sample.colour) + by_position * at + 2.f * by_spread * apart;
      blend.add(sample, at, step);
      to_come -= weight * by_weight;

      Quad by_logits = weight * by_colour * sample.colour * (1.f - sample.colour);
      float* to = outputs_grad.data + i * kFieldOutputs;
      FFX_UNROLL
      for (int k = 0; k < 3; ++k) store_quad(to + 4 * k + 4, Sample::shading(ray, k) * by_logits);
      // Behind the last sample there is only rounding, which a large density would magnify.
      const float hidden = blend.stopped() || i + 1 == span.end ? 0.f : to_come;
      by_logits[3] = (blend.light * by_weight - hidden) * sample.density * step;
      store_quad(to, by_logits);
    }
  }
};

template <>
void run(const CompositeBackward& p, const Launch& launch) {
  clear(launch, p.outputs_grad.data, p.outputs_grad.count() * sizeof(float));
  for_each_item(launch, p.grad.size[0], CompositeBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
