#pragma once

#include "core/view.h"

namespace ffx {

// A pixel's descriptor is one byte in each of eight planes.
constexpr int kCensusPlanes = 6;   // the 48 comparisons of a 7 × 7 window
constexpr int kGradientPlane = 6;  // the horizontal gradient, about 128
constexpr int kLevelPlane = 7;     // the grey level from 1 to 255, or 0 if the pixel was not seen
constexpr int kDescriptorPlanes = 8;

// A cost and a penalty are each at most 127, so that any two of them add up within a byte.
constexpr int kMostGradientCost = 15;
constexpr int kMostPriorCost = 64;
constexpr int kMostPenalty = 127;
constexpr int kUnseenCost = 20;  // between a good match and a bad one

// How often the pixel's own cost enters its total, whatever the number of paths.
constexpr int kOwnCostWeight = 2;

constexpr int kDisparityStep = 64;  // the number of disparities is a multiple of this
constexpr int kMostDisparities = 512;

struct Census {
  Plane<const float> grey;
  View<uint8_t, 3> descriptors;  // (8, H, W)
};

// The cost of each candidate in each cell, given hints in that cell and the eight around it.
struct HintCosts {
  Plane<const float> candidate, spread, weight;  // (h, w); a hint is a candidate ± spread
  float strength;                                // the cost of a candidate that no hint supports
  View<uint8_t, 3> costs;                        // (h, w, D)
};

// Semi-global matching. Candidate i of left's column x is right's column x + i.
struct Sgm {
  View<const uint8_t, 3> left;   // (8, H, W)
  View<const uint8_t, 3> right;  // (8, H, W + D − 1)
  View<const uint8_t, 3> prior;  // (⌈H / 2^cell_bits⌉, ⌈W / 2^cell_bits⌉, D), optional
  int cell_bits;
  int height, width, count;  // H, W, D
  int paths;                 // 4 or 8
  int step_penalty;          // for a change of one candidate
  int jump_penalty;          // for a larger one, on a flat grey
  int edge_relief;           // how much each grey level of contrast lowers that
  uint8_t* scratch;
  Plane<int32_t> claims;   // (H, W + D − 1) scratch: the best left pixel for each right one
  Plane<float> candidate;  // the winner, to a fraction
  Plane<float> margin;     // its lead, from 0 to 1; 0 where another pixel has a better claim

  FFX_SHARED_INLINE int64_t cells() const { return int64_t{height} * width * count; }
  // One for each row, column and diagonal, for each of the CPU's two sweeps.
  FFX_SHARED_INLINE int64_t lines() const { return 2 * 3 * (int64_t{height} + width); }

  FFX_SHARED_INLINE int64_t scratch_bytes(Backend backend) const {
    if (backend >= Backend::cuda) return cells() * (1 + paths / 2);
    return cells() * (paths / 4) + lines() * (count + 2);
  }
};

// Gives pixels without weight the lesser of the nearest disparities to their left and right.
struct FillBackground {
  Plane<const float> disparity, weight;
  int reach;
  Plane<float> filled;
};

}  // namespace ffx
