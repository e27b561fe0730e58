#include "candidates/sources.h"
#include "stages/params.h"

namespace ffx {
namespace {

// Reads the tensors of one stage, which share a batch size and a grid.
class Grid {
 public:
  Grid(const Arguments& a, const char* name)
      : first(a.planes(name)),
        batch(first.size[0]),
        height(first.size[2]),
        width(first.size[3]),
        a_(a) {}

  Input input(const char* name, int channels = kAnySize) const {
    return a_.planes_like<const float>(name, first.size, channels);
  }
  Output output(const char* name, int channels) const {
    return a_.planes_like<float>(name, first.size, channels);
  }
  const float* per_image(const char* name) const {
    return a_.tensor<const float>(name, {batch}).data;
  }

  // A tensor of which this grid has every `step`-th pixel.
  template <class T>
  View<const T, 4> finer(const char* name, int channels, int step) const {
    const auto view = a_.tensor<const T>(name, {batch, channels, kAnySize, kAnySize});
    a_.require(ceil_div(view.size[2], step) == height && ceil_div(view.size[3], step) == width,
               name, "be " + std::to_string(step) + " times as large as the stage");
    return view;
  }

  // The same with exactly twice the pixels along each axis.
  Input doubled(const char* name, int channels) const {
    return a_.tensor<const float>(name, {batch, channels, 2 * height, 2 * width});
  }

  // The shape of `stack_subpixels`.
  template <class T>
  View<T, 4> stacked(const char* name) const {
    return a_.tensor<T>(name, {batch, 1, 4 * height, width});
  }

  FeaturePair features(const char* left_name, const char* right_name, int step) const {
    const auto left = a_.tensor<const float>(left_name, {batch, kAnySize, kAnySize, kFeatures});
    a_.require(ceil_div(left.size[1], step) == height && ceil_div(left.size[2], step) == width,
               left_name, "fit the stage's size");
    const auto right =
        a_.tensor<const float>(right_name, {batch, left.size[1], kAnySize, kFeatures});
    a_.require(right.size[2] < kMaxWidth, right_name, "be under 2^19 wide");
    // A GPU loads four floats at once.
    const auto address =
        reinterpret_cast<uintptr_t>(left.data) | reinterpret_cast<uintptr_t>(right.data);
    a_.require(address % 16 == 0, left_name, "be aligned to 16 bytes, and so must its right twin");
    return {left, right};
  }

  Aggregation aggregation(int extra_head, int shared, int channels) const {
    return {input("head", 3 * kSupports + extra_head), output("support", 3 * kSupports),
            output("sums", channels), shared};
  }

  const Input first;
  const int batch, height, width;

 private:
  // Columns stay exact in a float, and below the value that they are clamped to.
  static constexpr int kMaxWidth = 1 << 19;
  const Arguments& a_;
};

int parse_stride(const Arguments& a) {
  const int stride = a.number("stride", 2, 8);
  a.require(stride % 2 == 0 && stride != 6, "stride", "be 2, 4 or 8");
  return stride;
}

PadBlocks parse_pad_blocks(const Arguments& a) {
  PadBlocks p{};
  const int any[] = {kAnySize, kAnySize, kAnySize, kAnySize};
  if (a.holds<uint8_t>("image")) {
    p.bytes = a.tensor<const uint8_t>("image", any);
  } else {
    p.floats = a.planes("image");
  }
  const auto [batch, channels, height, width] = p.bytes.data ? p.bytes.size : p.floats.size;
  p.half = a.tensor<float>("half", {batch, channels, ceil_div(height, 2), ceil_div(width, 2)});
  p.blocks =
      a.tensor<float>("blocks", {batch, 4 * channels, p.half.size[2] + 2, p.half.size[3] + 2});
  return p;
}

NormaliseDescriptors parse_normalise_descriptors(const Arguments& a) {
  const Grid grid(a, "features");
  const int channels = grid.first.size[1], stride = parse_stride(a);
  a.require(channels % kFeatures == 0, "features", "have a multiple of 16 channels");
  return {grid.first,
          a.given("valid") ? grid.finer<uint8_t>("valid", 1, stride) : View<const uint8_t, 4>{},
          stride,
          a.number("epsilon", 1e-6f, 1e6f),
          grid.output("planes", channels),
          a.tensor<float>("interleaved", {grid.batch, grid.height, grid.width, channels})};
}

StackScales parse_stack_scales(const Arguments& a) {
  const Grid grid(a, "middle");
  const int channels = grid.first.size[1];
  const int coarse[] = {grid.batch, channels, ceil_div(grid.height, 2), ceil_div(grid.width, 2)};
  return {grid.finer<float>("fine", channels, 2), grid.first,
          a.tensor<const float>("coarse", coarse), grid.output("stacked", 3 * channels)};
}

MatchCandidates parse_match_candidates(const Arguments& a) {
  const Grid grid(a, "maps");
  MatchCandidates p{};
  p.maps = grid.first;
  p.sources = parse_sources(a, p.maps.size[1]);
  p.unit = grid.per_image("unit");
  p.stride = parse_stride(a);
  p.fine = grid.features("fine_left", "fine_right", p.stride / kFineStride);
  if (a.given("coarse_left")) p.coarse = grid.features("coarse_left", "coarse_right", 1);
  p.sloped = a.number("sloped", 0, a.given("slope_x") ? p.sources.count : 0);
  if (p.sloped) p.slope_x = grid.input("slope_x", 1), p.slope_y = grid.input("slope_y", 1);
  if (a.given("score")) {
    a.require(p.stride >= kVolumeStride, "stride", "be at least the volume's");
    p.score = grid.finer<float>("score", kAnySize, p.stride / kVolumeStride);
    a.require(p.score.size[1] > 1 && p.score.count() / grid.batch <= kMaxPixels, "score",
              "have from 2 channels to 2^28 values");
    p.top = grid.per_image("top");
  }
  const int cells = p.fine.right.size[2] * kFineStride / p.stride + 2;
  p.z_buffer = a.tensor<float>("z_buffer", {grid.batch, 1, grid.height, cells});
  p.windows = grid.output("windows", 2 * (kLocalCues + 2));
  p.candidates = grid.output("candidates", p.sources.count);
  p.cues = grid.output(
      "cues", (3 + a.given("coarse_left") + a.given("score")) * p.sources.count + kLocalCues);
  return p;
}

SelectCandidates parse_select_candidates(const Arguments& a) {
  const Grid grid(a, "candidates");
  const int count = grid.first.size[1];
  const Input cues = grid.input("cues"), head = grid.input("head");
  const int kinds = (cues.size[1] - kLocalCues) / count - 1;
  a.require(kinds > 0 && (kinds + 1) * count + kLocalCues == cues.size[1], "cues",
            "be those of the candidates");
  const Sources sources = parse_sources(a, head.size[1] - count - (kEmbedding - 3) - kinds - 1);
  a.require(sources.count == count, "sources", "be those of the candidates");
  return {{grid.first, grid.input("logits", count), a.number("tolerance", 1e-6f, 1e6f)},
          cues,
          head,
          grid.input("colour", 3),
          sources,
          kinds,
          grid.output("disparity", 1),
          grid.output("spread", 1),
          grid.output("uncertainty", 1),
          grid.output("logits", count)};
}

SubpixelCues parse_subpixel_cues(const Arguments& a) {
  const Grid grid(a, "current");
  return {grid.input("current", 1),         grid.input("uncertainty", 1),
          grid.doubled("sgm", kOwnMatches), grid.doubled("uniqueness", 1),
          grid.input("colour", 12),         grid.output("cues", kSubpixelCues)};
}

SelectSubpixels parse_select_subpixels(const Arguments& a) {
  const Grid grid(a, "current");
  return {grid.input("current", 1),
          grid.doubled("sgm", kOwnMatches),
          grid.input("cues", kSubpixelCues),
          grid.input("head", kSubpixelHead),
          a.tensor<const float>("colour_weight", {1}).data,
          grid.stacked<float>("disparity"),
          grid.stacked<float>("spread"),
          grid.stacked<float>("error")};
}

UnstackWithErrors parse_unstack_with_errors(const Arguments& a) {
  const Grid grid(a, "shape");
  const int size[] = {grid.batch, 1, a.number("height", 2 * grid.height - 1, 2 * grid.height),
                      a.number("width", 2 * grid.width - 1, 2 * grid.width)};
  return {grid.stacked<const float>("disparity"),
          grid.stacked<const float>("error"),
          grid.stacked<const float>("spread"),
          grid.input("shape", 1),
          a.tensor<const float>("coefficients", {3}).data,
          grid.per_image("unit"),
          a.tensor<float>("full_disparity", size),
          a.tensor<float>("full_logit", size),
          a.tensor<float>("full_shape", size)};
}

FitPlanes parse_fit_planes(const Arguments& a) {
  const Grid grid(a, "disparity");
  const Input context = grid.input("context");
  return {grid.aggregation(0, kMoments, kSupports * kMoments + context.size[1]),
          grid.input("disparity", 1),
          context,
          a.tensor<float>("ranges", {grid.batch, grid.height + 1, 2}),
          parse_stride(a),
          grid.output("planes", 3 * kSupports),
          grid.output("cues", 3 * kSupports + context.size[1])};
}

UpsamplePlanes parse_upsample_planes(const Arguments& a) {
  const Grid grid(a, "cues");
  const int height = a.number("height", 2 * grid.height - 1, 2 * grid.height);
  const int width = a.number("width", 2 * grid.width - 1, 2 * grid.width);
  const std::string names[] = {"current", "uncertainty", "planes", "cues"};
  const int channels[] = {1, 1, 3 * kSupports, grid.first.size[1]};
  UpsamplePlanes p{};
  p.stride = parse_stride(a);
  for (int i = 0; i < 4; ++i) {
    p.coarse[i] = grid.input(names[i].c_str(), channels[i]);
    p.fine[i] =
        a.tensor<float>(("fine_" + names[i]).c_str(), {grid.batch, channels[i], height, width});
  }
  return p;
}

MatchVolume parse_match_volume(const Arguments& a) {
  const Grid grid(a, "left");
  const int channels = grid.first.size[1], count = a.number("count", 1, 4096);
  a.require(channels % 2 == 0, "left", "have an even number of channels");
  return {grid.aggregation(2 + kSupports, count + 1, kSupports * (count + 1)),
          grid.first,
          a.tensor<const float>("right", {grid.batch, channels, grid.height, kAnySize}),
          grid.input("maps", 3),
          grid.per_image("top"),
          a.tensor<const uint8_t>("has_right", {grid.batch}).data,
          count,
          grid.output("score", count + 2),
          grid.output("peaks", kPeaks),
          grid.output("peak_probability", kPeaks)};
}

}  // namespace

void bind_stages(py::module_& module) {
  def_kernel(module, "pad_blocks", parse_pad_blocks);
  def_kernel(module, "normalise_descriptors", parse_normalise_descriptors);
  def_kernel(module, "stack_scales", parse_stack_scales);
  def_kernel(module, "match_candidates", parse_match_candidates);
  def_kernel(module, "select_candidates", parse_select_candidates);
  def_kernel(module, "subpixel_cues", parse_subpixel_cues);
  def_kernel(module, "select_subpixels", parse_select_subpixels);
  def_kernel(module, "unstack_with_errors", parse_unstack_with_errors);
  def_kernel(module, "fit_planes", parse_fit_planes);
  def_kernel(module, "upsample_planes", parse_upsample_planes);
  def_kernel(module, "match_volume", parse_match_volume);
}

}  // namespace ffx
