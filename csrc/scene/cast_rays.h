// Casts one ray for each pixel, and shades the first hit with ambient, diffuse and specular light.
#pragma once

#include "image/bilinear.h"
#include "lens/model.h"
#include "scene/params.h"

namespace ffx::FFX_BACKEND {

// ffx/reference/scene.py explains these.
constexpr float kMaxExtent = 1.001f, kShininess = 16.f;

FFX_INLINE Float dot(const float* a, Ray b) { return a[0] * b.x + a[1] * b.y + a[2] * b.z; }

// Where a ray from outside first meets a shape, in the shape's own frame.
struct Hit {
  Float distance;  // NaN for a miss
  Ray point, normal;

  FFX_INLINE Hit(const Shape& shape, Ray ray) {
    const float* o = shape.origin;
    const Ray d = transform(shape.local_from_ray, ray);
    const float round_y = shape.kind == kSphere;
    if (shape.kind == kPlate) {
      distance = -o[2] / d.z;
    } else if (shape.kind == kCube) {
      distance = max(max(entry(o[0], d.x), entry(o[1], d.y)), entry(o[2], d.z));
    } else {
      // From the ray's closest approach, which keeps thin, far things precise.
      const Float speed = d.x * d.x + round_y * d.y * d.y + d.z * d.z;
      const Float closest = -(o[0] * d.x + round_y * o[1] * d.y + o[2] * d.z) / speed;
      const Float miss = square(o[0] + closest * d.x) + round_y * square(o[1] + closest * d.y) +
                         square(o[2] + closest * d.z);
      distance = closest - sqrt((1.f - miss) / speed);
    }
    point = {o[0] + distance * d.x, o[1] + distance * d.y, o[2] + distance * d.z};
    const Float extent = max(max(abs(point.x), abs(point.y)), abs(point.z));
    distance = (extent <= kMaxExtent) & (distance > 0.f) ? distance : kNaN;

    normal = {point.x, round_y * point.y, point.z};
    if (shape.kind == kPlate) normal = {Float{}, Float{}, splat(o[2])};
    if (shape.kind == kCube)
      normal = {face(point.x, extent), face(point.y, extent), face(point.z, extent)};
  }

  static FFX_INLINE Float entry(float origin, Float direction) {
    return -origin / direction - 1.f / abs(direction);
  }
  static FFX_INLINE Float face(Float x, Float extent) { return abs(x) >= extent ? x : 0.f; }

  // The place in a column of tiles, each of which repeats by mirroring.
  FFX_INLINE Point in_tile(const float* m, float tile) const {
    const auto mirrored = [](Float x) {
      const Float turns = x * (0.5f / (kTile - 1));
      return abs(turns - round(turns)) * (2.f * (kTile - 1));
    };
    return {mirrored(dot(m, point) + m[3]), mirrored(dot(m + 4, point) + m[7]) + tile * kTile};
  }
};

template <bool Fisheye>
struct CastRaysKernel : CastRays {
  template <class At>
  FFX_INLINE void operator()(At at) const {
    const Ray ray = normalised(unproject<Fisheye>(*lens, {to_float(at.columns()), splat(at.y)}));
    // The pixel is flat + textured × the texture's colour at texel.
    Float nearest = splat(kHuge), flat[3] = {}, textured{};
    Point texel{};
    FFX_NO_UNROLL
    for (int i = 0; i < shapes.size[0]; ++i) {
      const Shape& shape = *reinterpret_cast<const Shape*>(shapes.row(i));
      if (!any(dot(shape.towards, ray) >= shape.spread)) continue;
      const Hit hit(shape, ray);
      Mask wins = hit.distance < nearest;
      Float pattern = splat(0.5f);
      if (any(wins) && (shape.threshold > 0.f || shape.mottle != 0.f)) {
        const Cell cell(hit.in_tile(shape.pattern_from_local, shape.pattern), patterns.size[0],
                        kTile);
        Float corners[4];
        fetch_corners(patterns, cell, corners);
        pattern = cell.blend(corners);
        if (shape.threshold > 0.f) wins = wins & (pattern > shape.threshold);
      }
      if (!any(wins)) continue;

      const float* m = shape.local_from_ray;
      const float transposed[9] = {m[0], m[3], m[6], m[1], m[4], m[7], m[2], m[5], m[8]};
      const Ray normal = normalised(transform(transposed, hit.normal));
      const Float diffuse = dot(shape.light, normal);
      const Float mirrored =
          dot(shape.light, ray) -
          2.f * diffuse * (normal.x * ray.x + normal.y * ray.y + normal.z * ray.z);
      const Float specular = shape.gloss * falloff(kShininess * (1.f - mirrored));
      const Float shade = (shape.ambient + (1.f - shape.ambient) * max(diffuse, 0.f)) *
                          (1.f + shape.mottle * (pattern - 0.5f));
      const Point place = hit.in_tile(shape.texture_from_local, shape.texture);
      nearest = wins ? hit.distance : nearest;
      texel = {wins ? place.x : texel.x, wins ? place.y : texel.y};
      textured = wins ? shade * (shape.contrast / 255) : textured;
      FFX_UNROLL
      for (int c = 0; c < 3; ++c) {
        flat[c] = wins ? shade * (shape.tint[c] - 0.5f * shape.contrast) + specular : flat[c];
      }
    }

    const Cell cell(texel, textures.size[0], kTile);
    Int corners[4];
    fetch_corners<4>(textures.data, textures.size[0], kTile, cell, corners);
    FFX_UNROLL
    for (int c = 0; c < 3; ++c) {
      const Float level = flat[c] + textured * cell.blend_channel(corners, c);
      at.store(colour.row(c, at.y), clamp(level, 0.f, 1.f));
    }
    at.store(depth.row(at.y), nearest < kHuge ? nearest * ray.z : kNaN);
  }
};

template <>
void run(const CastRays& p, const Launch& launch) {
  with_constant<0, 1>(p.fisheye, [&](auto fisheye) {
    for_each_pixel(launch, p.depth.size[0], p.depth.size[1], 0, CastRaysKernel<fisheye() == 1>{p});
  });
}

}  // namespace ffx::FFX_BACKEND
