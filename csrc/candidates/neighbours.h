// Takes disparity candidates from a pixel's neighbours, and scores those neighbours.
#pragma once

#include "candidates/scores.h"

namespace ffx::FFX_BACKEND {

struct ProposeKernel : Propose {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const float *own = maps.row(b, 0, y),
                *source = row_near(maps, b, sources.map[k], y + sources.down[k]);
    float *candidate = candidates.row(b, k, y), *squashed = gaps.row(b, k, y);
    const int right = sources.right[k];
    return [=](auto at) FFX_LAMBDA {
      const Float value = at.load(source, right), gap = value - at.load(own);
      at.store(candidate, value);
      at.store(squashed, squash(gap));
    };
  }
};

struct UnlikenessKernel : Unlikeness {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const auto compare = unlikeness_in_row(blocks, b, k, y);
    float* result = unlikeness.row(b, k, y);
    return [=](auto at) FFX_LAMBDA { at.store(result, compare(at)); };
  }
};

// The same row of consecutive planes.
struct PlaneRows {
  const float* first;
  int64_t plane;

  FFX_INLINE const float* operator()(int c) const { return first + c * plane; }
};

struct AffinityKernel : Affinity {
  FFX_INLINE auto operator()(int b, int k, int y) const {
    const int height = trust.size[2], there = y + sources.down[k], right = sources.right[k];
    const int64_t plane = int64_t{height} * trust.size[3];
    const PlaneRows own{embedding.row(b, 0, y), plane},
        other{row_near(embedding, b, 0, there), plane};
    const float* source_trust = row_near(trust, b, sources.map[k], there);
    float* result = affinity.row(b, k, y);
    return [=](auto at) FFX_LAMBDA {
      at.store(result, affinity_of(at, own, other, source_trust, there, height, right));
    };
  }
};

// Each pixel gathers from its own candidates, and from the pixels whose candidate it is.
struct AffinityBackwardKernel : AffinityBackward {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const int height = trust.size[2], b = at.y / height, y = at.y % height;
    const int64_t plane = int64_t{height} * at.width;
    const Embedded mine(PlaneRows{embedding.row(b, 0, y), plane}, at, 0);
    Float grads[kEmbedding] = {};
    const auto add_gradient = [&](int there, int right, Float given) FFX_LAMBDA {
      const Float grad = stays_inside(at, there, height, right) ? given : 0.f;
      const Embedded theirs(PlaneRows{row_near(embedding, b, 0, there), plane}, at, right);
      const Float strength = 2.f * grad * square(mine.similarity(theirs));
      FFX_UNROLL
      for (int c = 0; c < kEmbedding; ++c) grads[c] += strength * (theirs.own[c] - mine.own[c]);
      return grad;
    };
    for (int m = 0; m < trust.size[1]; ++m) {
      Float grad_own_trust{};
      for (int k = 0; k < sources.count; ++k) {
        if (sources.map[k] != m) continue;
        const int down = sources.down[k], right = sources.right[k];
        const float *own = grad_affinity.row(b, k, y),
                    *from_users = row_near(grad_affinity, b, k, y - down);
        prefetch(down > 0 ? own + at.x : from_users + at.x, kPrefetchBytes, 0);
        add_gradient(y + down, right, at.load(own));
        grad_own_trust += add_gradient(y - down, -right, at.load(from_users, -right));
      }
      at.store(grad_trust.row(b, m, y), grad_own_trust);
    }
    FFX_UNROLL
    for (int c = 0; c < kEmbedding; ++c) at.store(grad_embedding.row(b, c, y), grads[c]);
  }
};

template <>
void run(const Propose& p, const Launch& launch) {
  for_each_channel_of(launch, p.gaps.size, p.sources.reach, ProposeKernel{p});
}

template <>
void run(const Unlikeness& p, const Launch& launch) {
  for_each_channel_of(launch, p.unlikeness.size, 1, UnlikenessKernel{p});
}

template <>
void run(const Affinity& p, const Launch& launch) {
  for_each_channel_of(launch, p.affinity.size, p.sources.reach, AffinityKernel{p});
}

template <>
void run(const AffinityBackward& p, const Launch& launch) {
  const int* size = p.trust.size;
  for_each_pixel(launch, size[0] * size[2], size[3], p.sources.reach, AffinityBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
