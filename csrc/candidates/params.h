// The parameters of the kernels with which a pixel chooses among its neighbours' disparities.
#pragma once

#include "core/view.h"

namespace ffx {

// A pixel's candidates are held in registers, which limits their number.
constexpr int kMaxCandidates = 32;
// The channels of an embedding and of a matching feature, as in ffx/layouts/candidates.py.
constexpr int kEmbedding = 8, kFeatures = 16;

// How far ahead to prefetch in each plane: three cache lines.
constexpr int kPrefetchBytes = 192;

// Candidate k of a pixel is the value of map[k], down[k] rows and right[k] columns away.
struct Sources {
  int count;
  int map[kMaxCandidates], down[kMaxCandidates], right[kMaxCandidates];
  int reach;  // the longest step along a row
};

struct Propose {
  View<const float, 4> maps;  // (B, M, H, W)
  Sources sources;
  View<float, 4> candidates, gaps;  // (B, K, H, W)
};

struct Unlikeness {
  View<const float, 4> blocks;  // (B, 12, H, W): 2 × 2 pixels of each colour
  View<float, 4> unlikeness;    // (B, 16, H, W)
};

struct BestMatch {
  View<const float, 4> left, right;  // (B, kFeatures, H, W) and (B, kFeatures, H, W')
  View<const float, 2> span;         // (B, 2): the minimum and the maximum disparity
  View<float, 4> disparity;          // (B, 1, H, W)
};

struct Occlusion {
  View<const float, 4> candidates, nearest;  // (B, K, H, W) and (B, 1, H, W')
  View<const float, 1> scale;                // (B): pixels to a unit of disparity
  View<float, 4> hidden;                     // (B, K, H, W)
};

// Scores each candidate by its source's embedding similarity, plus that source's `trust` logit.
struct AffinityInputs {
  View<const float, 4> embedding, trust;  // (B, kEmbedding, H, W) and (B, M, H, W)
  Sources sources;
};
struct Affinity : AffinityInputs {
  View<float, 4> affinity;  // (B, K, H, W)
};
struct AffinityBackward : AffinityInputs {
  View<const float, 4> grad_affinity;
  View<float, 4> grad_embedding, grad_trust;
};

// The mean of the candidates within about `tolerance` of their softmax-weighted median.
struct ChoiceInputs {
  View<const float, 4> candidates, logits;  // (B, K, H, W)
  float tolerance;
};
struct Choose : ChoiceInputs {
  View<float, 4> chosen, spread;  // (B, 1, H, W)
};
struct ChooseBackward : ChoiceInputs {
  View<const float, 4> grad_chosen;
  View<float, 4> grad_logits;
};

}  // namespace ffx
