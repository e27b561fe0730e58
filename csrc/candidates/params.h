#pragma once

#include "core/view.h"

namespace ffx {

constexpr int kMostChoices = 32;
constexpr int kEmbedding = 8, kFeatures = 16;

// Candidate k of a pixel is the value of map[k], down[k] rows and right[k] columns away.
struct Sources {
  int count;
  int map[kMostChoices], down[kMostChoices], right[kMostChoices];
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
  View<const float, 2> span;         // (B, 2): the least and the greatest disparity
  View<float, 4> disparity;          // (B, 1, H, W)
};

struct Occlusion {
  View<const float, 4> candidates, nearest;  // (B, K, H, W) and (B, 1, H, W')
  View<const float, 1> scale;                // (B): pixels to a unit of disparity
  View<float, 4> hidden;                     // (B, K, H, W)
};

// How much each pixel is like its candidates' sources, plus how far those are to be trusted.
struct Comparing {
  View<const float, 4> embedding, trust;  // (B, kEmbedding, H, W) and (B, M, H, W)
  Sources sources;
};
struct Affinity : Comparing {
  View<float, 4> affinity;  // (B, K, H, W)
};
struct AffinityBackward : Comparing {
  View<const float, 4> grad_affinity;
  View<float, 4> grad_embedding, grad_trust;
};

// The mean of the candidates within about `tolerance` of their softmax-weighted median.
struct Choosing {
  View<const float, 4> candidates, logits;  // (B, K, H, W)
  float tolerance;
};
struct Choose : Choosing {
  View<float, 4> chosen, spread;  // (B, 1, H, W)
};
struct ChooseBackward : Choosing {
  View<const float, 4> grad_chosen;
  View<float, 4> grad_logits;
};

}  // namespace ffx
