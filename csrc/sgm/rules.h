// The parts of semi-global matching that do not depend on how the loops are arranged.
#pragma once

#include "core/kernel.h"
#include "sgm/params.h"

namespace ffx::FFX_BACKEND {

// A total and a candidate in one number, ordered by total and then by candidate.
constexpr int kCandidateBits = 9;
static_assert(kMostDisparities == 1 << kCandidateBits);
constexpr int kNoTotal = 0x7fff;

FFX_INLINE int ranking(int total, int candidate) { return total << kCandidateBits | candidate; }

// Depth mostly jumps where the image has an edge.
FFX_INLINE int jump_penalty(const Sgm& p, int level, int previous_level) {
  const int contrast = max(level - previous_level, previous_level - level);
  return max(p.jump_penalty - p.edge_relief * contrast, min(2 * p.step_penalty, p.jump_penalty));
}

// What a path adds to a candidate's cost, from the path's costs at the previous pixel: that
// candidate's, the lesser of its two neighbours' plus the step penalty, and the least of all.
template <class T>
FFX_INLINE T path_penalty(T same, T stepped, T least, T jump) {
  return min(min(same, stepped) - least, jump);
}

struct Winner {
  int candidate;
  int total, before, after;  // its total, and its two neighbours' (kNoTotal at an end)
  int rival;                 // the least total among the others
};

FFX_INLINE void record(const Sgm& p, int y, int x, const Winner& w) {
  // Two lines of opposite slope fit census costs better than a parabola does.
  const int slope = max(max(w.before, w.after) - w.total, 1);
  const bool between = w.before != kNoTotal && w.after != kNoTotal;
  const float fraction = between ? 0.49f * (w.before - w.after) / slope : 0.f;
  p.candidate.row(y)[x] = w.candidate + fraction;

  const int column = x + w.candidate;
  const bool seen = p.left.row(kLevelPlane, y)[x] && p.right.row(kLevelPlane, y)[column];
  p.margin.row(y)[x] = seen ? static_cast<float>(w.rival - w.total) / (w.rival + 1) : 0.f;
  if (!seen) return;
  int32_t* claim = p.claims.row(y) + column;
#ifdef FFX_GPU_SOURCE
  atomicMin(claim, ranking(w.total, w.candidate));
#else
  *claim = min(*claim, ranking(w.total, w.candidate));  // a row is one thread's at a time
#endif
}

struct ResetClaims : Sgm {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    at.store(claims.row(at.y), Int{} + ranking(kNoTotal, 0));
  }
};

// A pixel is occluded if its match is better matched by a pixel of another surface.
struct CheckClaims : Sgm {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Int own = to_int(at.load(candidate.row(at.y)) + 0.5f);
    const Int column = min(at.columns(), width - 1) + own;
    const Int best = gather(claims.row(at.y), column) & (kMostDisparities - 1);
    const Mask holds = (best <= own + 1) & (best >= own - 1);
    at.store(margin.row(at.y), holds ? at.load(margin.row(at.y)) : 0.f);
  }
};

void aggregate(const Sgm& p, const Launch& launch);

template <>
void run(const Sgm& p, const Launch& launch) {
  for_each_pixel(launch, p.height, p.claims.size[1], 0, ResetClaims{p});
  aggregate(p, launch);
  for_each_pixel(launch, p.height, p.width, 0, CheckClaims{p});
}

}  // namespace ffx::FFX_BACKEND
