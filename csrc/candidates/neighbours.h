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
  FFX_INLINE void operator()(At at, int k) const {
    const Moved here(at, maps.size[2]), there(at, maps.size[2], sources.down[k], sources.right[k]);
    const Float value = there(maps, sources.map[k]);
    const Float gap = value - at.load(maps.row(here.b, 0, here.y));
    at.store(candidates.row(here.b, k, here.y), value);
    at.store(gaps.row(here.b, k, here.y), 2.f * gap / (abs(gap) + kGapScale));
  }
};

// Channel 4·n + i compares pixel i of each block with the first of the n-th block around it.
struct UnlikenessKernel : Unlikeness {
  template <class At>
  FFX_INLINE void operator()(At at, int k) const {
    const Moved here(at, blocks.size[2]), there(at, blocks.size[2], k / 8, k / 4 % 2);
    Float apart{};
    FFX_UNROLL
    for (int c = 0; c < 3; ++c) {
      apart += abs(at.load(blocks.row(here.b, 4 * c + k % 4, here.y)) - there(blocks, 4 * c));
    }
    at.store(unlikeness.row(here.b, k, here.y), 2.f * apart / (apart + 1.f));
  }
};

struct Embedded {
  Float own[kEmbedding];

  FFX_INLINE Embedded(View<const float, 4> embedding, const Moved& here) {
    const float* first = embedding.row(here.b, 0, here.y);
    const int64_t plane = int64_t{embedding.size[2]} * embedding.size[3];
    if (here.x >= 0 && here.x + kLanes <= embedding.size[3]) {
      FFX_UNROLL
      for (int c = 0; c < kEmbedding; ++c) own[c] = load(first + c * plane + here.x);
    } else {
      FFX_UNROLL
      for (int c = 0; c < kEmbedding; ++c) own[c] = here(embedding, c);
    }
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
  FFX_INLINE void operator()(At at, int k) const {
    const Moved here(at, trust.size[2]),
        there(at, trust.size[2], sources.down[k], sources.right[k]);
    const Float likeness = Embedded(embedding, here).likeness(Embedded(embedding, there));
    const Float score = kMostUnlike * likeness + there(trust, sources.map[k]);
    at.store(affinity.row(here.b, k, here.y), there.inside ? score : kOutsideAffinity);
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
  for_each_channel_of(launch, p.gaps.size, ProposeKernel{p});
}

template <>
void run(const Unlikeness& p, const Launch& launch) {
  for_each_channel_of(launch, p.unlikeness.size, UnlikenessKernel{p});
}

template <>
void run(const Affinity& p, const Launch& launch) {
  for_each_channel_of(launch, p.affinity.size, AffinityKernel{p});
}

template <>
void run(const AffinityBackward& p, const Launch& launch) {
  for_each_pixel_of(launch, p.trust.size, AffinityBackwardKernel{p});
}

}  // namespace ffx::FFX_BACKEND
