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
  int candidate, total;
  int rival;  // the least total of the candidates that are not next to it
};

FFX_INLINE void record(const Sgm& p, int y, int x, const Winner& w, const uint8_t* costs) {
  // The fraction comes from the pixel's own costs, since the totals' penalties pull it to zero.
  // Two lines of opposite slope fit census costs better than a parabola does.
  const int before = costs[max(w.candidate - 1, 0)], own = costs[w.candidate];
  const int after = costs[min(w.candidate + 1, p.count - 1)], slope = max(before, after) - own;
  const float fraction = 0.5f * (before - after) / max(slope, 2);
  p.candidate.row(y)[x] = w.candidate + clamp(fraction, -0.49f, 0.49f);
  // On a blank surface the lead is only what the paths have brought along.
  const float trust = own + min(before, after) == 0 ? 0.1f : 1.f;

  const int column = x + w.candidate;
  const bool seen = p.left.row(kLevelPlane, y)[x] && p.right.row(kLevelPlane, y)[column];
  p.margin.row(y)[x] = seen ? trust * (w.rival - w.total) / (w.rival + 1) : 0.f;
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
