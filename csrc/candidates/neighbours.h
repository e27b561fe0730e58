// The grid has a row for each image row of the batch.
#pragma once

#include "candidates/params.h"
#include "core/kernel.h"

namespace ffx::FFX_BACKEND {

constexpr float kGapScale = 3.f;
constexpr float kMostUnlike = 8.f, kOutsideAffinity = -40.f;

// Some pixels of a batch of planes, moved. Loads are clamped to the image.
struct Moved {
  int b, y, x;
  Mask inside;

  template <class At>
  FFX_INLINE Moved(At at, int height, int down = 0, int right = 0)
      : b(at.y / height), y(at.y % height + down), x(at.x + right) {
    const Int column = y >= 0 && y < height ? at.columns() + right : Int{} - 1;
    inside = (column >= 0) & (column < at.width);
    y = clamp(y, 0, height - 1);
  }

  FFX_INLINE Float operator()(View<const float, 4> planes, int channel) const {
    return load_clamped(planes.row(b, channel, y), x, planes.size[3]);
  }
};

struct ProposeKernel : Propose {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Moved here(at, maps.size[2]);
    const Float own = here(maps, 0);
    for (int k = 0; k < sources.count; ++k) {
      const Moved there(at, maps.size[2], sources.down[k], sources.right[k]);
      const Float value = there(maps, sources.map[k]), gap = value - own;
      at.store(candidates.row(here.b, k, here.y), value);
      at.store(gaps.row(here.b, k, here.y), 2.f * gap / (abs(gap) + kGapScale));
    }
  }
};

struct Embedded {
  Float own[kEmbedding];

  FFX_INLINE Embedded(View<const float, 4> embedding, const Moved& here) {
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) own[c] = here(embedding, c);
  }

  // From 1 for an equal embedding towards 0.
  FFX_INLINE Float likeness(const Embedded& other) const {
    Float squares = splat(kMostUnlike);
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) squares += square(own[c] - other.own[c]);
    return kMostUnlike / squares;
  }
};

struct AffinityKernel : Affinity {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Moved here(at, trust.size[2]);
    const Embedded mine(embedding, here);
    for (int k = 0; k < sources.count; ++k) {
      const Moved there(at, trust.size[2], sources.down[k], sources.right[k]);
      const Float score =
          kMostUnlike * mine.likeness(Embedded(embedding, there)) + there(trust, sources.map[k]);
      at.store(affinity.row(here.b, k, here.y), there.inside ? score : kOutsideAffinity);
    }
  }
};

// Each pixel gathers from its own candidates, and from the pixels whose candidate it is.
struct AffinityBackwardKernel : AffinityBackward {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Moved here(at, trust.size[2]);
    const Embedded mine(embedding, here);
    Float grads[kEmbedding] = {};
    const auto pull = [&](const Moved& other, Float grad) {
      const Embedded theirs(embedding, other);
      const Float strength = 2.f * grad * square(mine.likeness(theirs));
      FFX_UNROLL
      for (int c = 0; c < kEmbedding; ++c) grads[c] += strength * (theirs.own[c] - mine.own[c]);
    };
    for (int m = 0; m < trust.size[1]; ++m) {
      Float grad_own_trust{};
      for (int k = 0; k < sources.count; ++k) {
        if (sources.map[k] != m) continue;
        const Moved source(at, trust.size[2], sources.down[k], sources.right[k]);
        const Moved taker(at, trust.size[2], -sources.down[k], -sources.right[k]);
        const Float taken = taker.inside ? taker(grad_affinity, k) : 0.f;
        pull(source, source.inside ? here(grad_affinity, k) : 0.f);
        pull(taker, taken);
        grad_own_trust += taken;
      }
      at.store(grad_trust.row(here.b, m, here.y), grad_own_trust);
    }
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) at.store(grad_embedding.row(here.b, c, here.y), grads[c]);
  }
};

template <>
void run(const Propose& p, const Launch& launch) {
  for_each_pixel_of(launch, p.maps.size, ProposeKernel{p});
}

template <>
void run(const Affinity& p, const Launch& launch) {
  for_each_pixel_of(launch, p.trust.size, AffinityKernel{p});
}

template <>
void run(const AffinityBackward& p, const Launch& launch) {
  for_each_pixel_of(launch, p.trust.size, AffinityBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
