#include "candidates/sources.h"

namespace ffx {
namespace {

AffinityInputs parse_affinity_inputs(const Arguments& a) {
  const auto trust = a.planes("trust");
  return {a.planes_like<const float>("embedding", trust.size, kEmbedding), trust,
          parse_sources(a, trust.size[1])};
}

ChoiceInputs parse_choice_inputs(const Arguments& a) {
  const auto candidates = a.planes("candidates");
  a.require(candidates.size[1] <= kMaxCandidates, "candidates", "number at most 32");
  return {candidates, a.tensor<const float>("logits", candidates.size),
          a.number("tolerance", 1e-6f, 1e6f)};
}

}  // namespace

void bind_candidates(py::module_& module) {
  def_kernel(module, "propose", [](const Arguments& a) {
    const auto maps = a.planes("maps");
    const Sources sources = parse_sources(a, maps.size[1]);
    return Propose{maps, sources, a.planes_like<float>("candidates", maps.size, sources.count),
                   a.planes_like<float>("gaps", maps.size, sources.count)};
  });

  def_kernel(module, "unlikeness", [](const Arguments& a) {
    const auto blocks = a.planes_like<const float>("blocks", a.planes("blocks").size, 12);
    return Unlikeness{blocks, a.planes_like<float>("unlikeness", blocks.size, 16)};
  });

  def_kernel(module, "best_match", [](const Arguments& a) {
    const auto left = a.planes("left");
    const auto [batch, channels, height, width] = left.size;
    a.require(channels == kFeatures, "left", "have 16 channels");
    return BestMatch{left, a.tensor<const float>("right", {batch, channels, height, kAnySize}),
                     a.tensor<const float>("span", {batch, 2}),
                     a.planes_like<float>("disparity", left.size, 1)};
  });

  def_kernel(module, "occlusion", [](const Arguments& a) {
    const auto candidates = a.planes("candidates");
    const auto [batch, count, height, width] = candidates.size;
    const auto nearest = a.tensor<const float>("nearest", {batch, 1, height, kAnySize});
    a.require(nearest.size[3] <= 1 << 24, "nearest", "be at most 2^24 wide");
    return Occlusion{candidates, nearest, a.tensor<const float>("scale", {batch}),
                     a.tensor<float>("hidden", candidates.size)};
  });

  def_kernel(module, "affinity", [](const Arguments& a) {
    const AffinityInputs p = parse_affinity_inputs(a);
    return Affinity{p, a.planes_like<float>("affinity", p.trust.size, p.sources.count)};
  });

  def_kernel(module, "affinity_backward", [](const Arguments& a) {
    const AffinityInputs p = parse_affinity_inputs(a);
    return AffinityBackward{
        p, a.planes_like<const float>("grad_affinity", p.trust.size, p.sources.count),
        a.tensor<float>("grad_embedding", p.embedding.size),
        a.tensor<float>("grad_trust", p.trust.size)};
  });

  def_kernel(module, "choose", [](const Arguments& a) {
    const ChoiceInputs p = parse_choice_inputs(a);
    return Choose{p, a.planes_like<float>("chosen", p.logits.size, 1),
                  a.planes_like<float>("spread", p.logits.size, 1)};
  });

  def_kernel(module, "choose_backward", [](const Arguments& a) {
    const ChoiceInputs p = parse_choice_inputs(a);
    return ChooseBackward{p, a.planes_like<const float>("grad_chosen", p.logits.size, 1),
                          a.tensor<float>("grad_logits", p.logits.size)};
  });
}

}  // namespace ffx
