#include <vector>

#include "core/arguments.h"
#include "nerf/params.h"

namespace ffx {
namespace {

// Kernels load these several floats at a time.
template <class T, int Rank>
View<T, Rank> wide(const Arguments& a, const char* name, const int (&shape)[Rank], int bytes = 16) {
  const auto view = a.tensor<T>(name, shape);
  a.require(reinterpret_cast<uintptr_t>(view.data) % bytes == 0, name,
            "begin at a multiple of " + std::to_string(bytes) + " bytes; clone it");
  return view;
}

template <class T>
View<T, 3> table_of(const Arguments& a, const char* name) {
  const auto table = wide<T>(a, name, {kAnySize, kAnySize, 4});
  const int entries = table.size[1];
  a.require(table.size[0] <= kMostLevels, name, "have at most 16 levels");
  a.require(entries >= 16 && entries <= 1 << 24 && (entries & (entries - 1)) == 0, name,
            "have a power of two of entries in each level, from 2^4 to 2^24");
  return table;
}

HashGrid grid_of(const Arguments& a, const int (&table)[3]) {
  const auto resolutions = a.get<std::vector<int64_t>>("resolutions");
  a.require(int(resolutions.size()) == table[0], "resolutions", "list one for each level");
  HashGrid grid{table[0], table[1], {}};
  for (int i = 0; i < grid.levels; ++i) {
    a.require(resolutions[i] >= 1 && resolutions[i] <= 1 << 20, "resolutions", "be 1 to 2^20");
    grid.resolution[i] = static_cast<int>(resolutions[i]);
  }
  return grid;
}

Layers layers_of(const Arguments& a) {
  const auto widths = a.get<std::vector<int64_t>>("widths");
  Layers layers{int(widths.size()) - 1, {}, {}};
  a.require(layers.count >= 1 && layers.count <= kMostLayers, "widths", "list 2 to 5 widths");
  for (int i = 0; i <= layers.count; ++i) {
    a.require(widths[i] > 0 && widths[i] <= kWidestLayer && widths[i] % 16 == 0, "widths",
              "each be 16, 32, 48 or 64");
    layers.width[i] = static_cast<int>(widths[i]);
    if (i > 0) layers.start[i] = layers.start[i - 1] + layers.width[i - 1] * layers.width[i];
  }
  return layers;
}

const float* weights_of(const Arguments& a, const Layers& layers) {
  return wide<const float>(a, "weights", {layers.start[layers.count]}, 32).data;
}

View<const float, 2> points_of(const Arguments& a) {
  return a.tensor<const float>("points", {4, kAnySize});
}

HashEncodeBackward scattering_of(const Arguments& a, const int (&table)[3], View<float, 3> into) {
  const auto points = points_of(a);
  return {grid_of(a, table), points, wide<const float>(a, "grad", {points.size[1], 4 * table[0]}),
          into};
}

View<const float, 2> rays_of(const Arguments& a) {
  return a.tensor<const float>("rays", {kAnySize, kRayFloats});
}

float step_of(const Arguments& a) { return a.number("step", 1e-4f, 1.f); }

Tracing tracing_of(const Arguments& a) {
  const auto rays = rays_of(a);
  const auto occupied = a.tensor<const int32_t>("occupied", {kAnySize, kAnySize, kAnySize});
  const int side = occupied.size[0];
  a.require(side <= 1024 && occupied.size[1] == side && occupied.size[2] * int64_t{32} == side,
            "occupied", "be of shape [n, n, n / 32], with n up to 1024");
  const auto table = table_of<const float>(a, "table");
  const Layers layers = layers_of(a);
  a.require(layers.width[0] == 4 * table.size[0] && layers.width[layers.count] == kFieldOutputs,
            "widths", "begin with 4 for each level of the table, and end with 16");
  return {reinterpret_cast<const Ray*>(rays.data),
          rays.size[0],
          occupied,
          grid_of(a, table.size),
          table.data,
          layers,
          weights_of(a, layers),
          step_of(a),
          a.number("least_logit", -1e3f, 1e3f)};
}

Samples samples_of(const Arguments& a, int count) {
  const auto rays = rays_of(a);
  return {reinterpret_cast<const Ray*>(rays.data), a.tensor<const int32_t>("ends", {rays.size[0]}),
          count};
}

void bind_hash_grid(py::module_& module) {
  def_kernel(module, "hash_encode", [](const Arguments& a) {
    const auto points = points_of(a);
    const auto table = table_of<const float>(a, "table");
    return HashEncode{grid_of(a, table.size), points, table.data,
                      wide<float>(a, "features", {points.size[1], 4 * table.size[0]})};
  });
  def_kernel(module, "hash_encode_backward", [](const Arguments& a) {
    const auto table = table_of<float>(a, "table_grad");
    return scattering_of(a, table.size, table);
  });
  def_kernel(module, "hash_encode_slopes", [](const Arguments& a) {
    const auto points = points_of(a);
    const auto table = table_of<const float>(a, "table");
    return HashEncodeSlopes{grid_of(a, table.size), points,
                            wide<const float>(a, "grad", {points.size[1], 4 * table.size[0]}),
                            table.data, a.tensor<float>("points_grad", points.size)};
  });
  def_kernel(module, "step_table", [](const Arguments& a) {
    const auto table = table_of<float>(a, "table");
    return StepTable{
        scattering_of(a, table.size, wide<float>(a, "table_grad", {kAnySize, table.size[1], 4})),
        table.data,
        a.tensor<float>("squares", {table.size[0], table.size[1]}).data,
        a.number("rate", 0.f, 1e3f),
        a.number("memory", 0.f, 1.f),
        a.number("decay", 0.f, 1e3f)};
  });
}

void bind_mlp(py::module_& module) {
  def_kernel(module, "fused_mlp", [](const Arguments& a) {
    const Layers layers = layers_of(a);
    const auto inputs = a.tensor<const float>("inputs", {kAnySize, layers.width[0]});
    return FusedMlp{layers, inputs, weights_of(a, layers),
                    a.tensor<float>("outputs", {inputs.size[0], layers.width[layers.count]})};
  });
  def_kernel(module, "fused_mlp_backward", [](const Arguments& a) {
    const Layers layers = layers_of(a);
    const int weights = layers.start[layers.count];
    const auto inputs = a.tensor<const float>("inputs", {kAnySize, layers.width[0]});
    return FusedMlpBackward{
        layers,
        inputs,
        a.tensor<const float>("grad", {inputs.size[0], layers.width[layers.count]}),
        weights_of(a, layers),
        a.tensor<float>("inputs_grad", inputs.size),
        a.tensor<float>("weights_grad", {weights}).data,
        wide<float>(a, "transposed", {weights}, 32).data,
        wide<float>(a, "parts", {kAnySize, weights}, 32)};
  });
}

void bind_rays(py::module_& module) {
  def_kernel(module, "march_rays", [](const Arguments& a) {
    const Tracing tracing = tracing_of(a);
    return MarchRays{tracing, a.tensor<float>("positions", {tracing.count, kAnySize}),
                     a.tensor<int32_t>("counts", {tracing.count}).data};
  });
  def_kernel(module, "render_rays", [](const Arguments& a) {
    const Tracing tracing = tracing_of(a);
    return RenderRays{tracing, wide<float>(a, "totals", {tracing.count, kTotals})};
  });
  def_kernel(module, "place_samples", [](const Arguments& a) {
    const auto points = a.tensor<float>("points", {4, kAnySize});
    const Samples samples = samples_of(a, points.size[1]);
    return PlaceSamples{samples, a.tensor<const float>("marched", {samples.ends.size[0], kAnySize}),
                        points, a.tensor<float>("positions", {samples.count}).data};
  });
  def_kernel(module, "composite", [](const Arguments& a) {
    const auto outputs = wide<const float>(a, "outputs", {kAnySize, kFieldOutputs});
    const Samples samples = samples_of(a, outputs.size[0]);
    return Composite{samples, outputs.data,
                     a.tensor<const float>("positions", {samples.count}).data, step_of(a),
                     wide<float>(a, "totals", {samples.ends.size[0], kTotals})};
  });
  def_kernel(module, "composite_backward", [](const Arguments& a) {
    const auto outputs = wide<const float>(a, "outputs", {kAnySize, kFieldOutputs});
    const Samples samples = samples_of(a, outputs.size[0]);
    return CompositeBackward{samples,
                             outputs.data,
                             a.tensor<const float>("positions", {samples.count}).data,
                             step_of(a),
                             wide<const float>(a, "grad", {samples.ends.size[0], kTotals}),
                             wide<float>(a, "outputs_grad", outputs.size)};
  });
}

}  // namespace

void bind_nerf(py::module_& module) {
  bind_hash_grid(module);
  bind_mlp(module);
  bind_rays(module);
}

}  // namespace ffx
