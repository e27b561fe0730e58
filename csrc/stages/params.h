// The parameters of the networks' fused steps. ffx/ops/fused explains them, and their constants.
#pragma once

#include "candidates/params.h"

namespace ffx {

using Input = View<const float, 4>;
using Output = View<float, 4>;

constexpr int kFineStride = 2, kVolumeStride = 4, kLocalRadius = 2, kLocalCues = 5, kPeaks = 2;
constexpr int kSupports = 2, kMoments = 10;
// The full-size stage's candidates, cues and outputs.
constexpr int kNeighbours = 4, kOwnMatches = 2, kSubpixelCues = 36, kSubpixelHead = 32;

struct PadBlocks {
  View<const uint8_t, 4> bytes;  // the image is one of these two
  Input floats;
  Output blocks, half;
};

struct NormaliseDescriptors {
  Input features;
  View<const uint8_t, 4> valid;  // optional
  int stride;
  float epsilon;
  Output planes, interleaved;
};

struct StackScales {
  Input fine, middle, coarse;
  Output stacked;
};

// Interleaved descriptors (B, h, w, kFeatures).
struct FeaturePair {
  Input left, right;
};

struct MatchCandidates {
  Input maps;
  Sources sources;
  const float* unit;
  int stride;
  FeaturePair fine, coarse;  // the coarse ones are optional
  Input slope_x, slope_y;    // if `sloped` is above 0
  int sloped;
  Input score;  // optional
  const float* top;
  Output z_buffer, windows;  // scratch
  Output candidates, cues;
};

struct SelectCandidates : ChoiceInputs {
  Input cues, head, colour;
  Sources sources;
  int cue_kinds;
  Output disparity, spread, uncertainty, written_logits;
};

struct SubpixelCues {
  Input current, uncertainty, sgm, uniqueness, colour;
  Output cues;
};

struct SelectSubpixels {
  Input current, sgm, cues, head;
  const float* colour_weight;
  Output disparity, spread, error;
};

struct UnstackWithErrors {
  Input disparity, error, spread, shape;
  const float *coefficients, *unit;
  Output full_disparity, full_logit, full_shape;
};

// Sums over supports, in place. The first `shared` channels of `sums` belong to the first support,
// and the rest to the second.
struct Aggregation {
  Input head;
  Output support, sums;  // scratch: the weights, the gates to the right and those downwards
  int shared;
};

struct FitPlanes : Aggregation {
  Input disparity, context;
  View<float, 3>
      ranges;  // scratch (B, 1 + h, 2): the least and the greatest of a map, and of each row
  int stride;
  Output planes, cues;
};

struct UpsamplePlanes {
  // The current disparity, its uncertainty, the planes and their cues.
  Input coarse[4];
  int stride;
  Output fine[4];
};

struct MatchVolume : Aggregation {
  Input left, right, maps;
  const float* top;
  const uint8_t* has_right;
  int count;
  Output score, peaks, peak_probability;
};

}  // namespace ffx
