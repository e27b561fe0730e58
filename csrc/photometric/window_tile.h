// Sums over 7×7 windows, for a tile of an image in a group's memory. Windows end at the image's
// edge.
#pragma once

#include "core/group.h"

namespace ffx::FFX_BACKEND {

template <int Count>
struct Several {
  Float value[Count];

  FFX_INLINE Float& operator[](int i) { return value[i]; }
  FFX_INLINE Float operator[](int i) const { return value[i]; }
};

// `Stored` planes are kept for the tile and its surroundings, and `Summed` terms are made of them.
template <int Stored, int Summed>
struct WindowTile {
  static constexpr int kRadius = 3, kWidth = kLanes == 1 ? 32 : 64, kHeight = kLanes == 1 ? 8 : 16;
  static constexpr int kPitch = ceil_div(kWidth + 2 * kRadius, kLanes) * kLanes;
  static constexpr int kPixels = kWidth * kHeight, kAround = kPitch * (kHeight + 2 * kRadius);
  static constexpr int kFloats = Stored * kAround + Summed * kPitch * kHeight;

  const Group& group;
  int height, width, batch, top, left;

  static int count(const int (&shape)[4]) {
    return shape[0] * ceil_div(shape[2], kHeight) * ceil_div(shape[3], kWidth);
  }

  FFX_INLINE WindowTile(const Group& group, const int (&shape)[4])
      : group(group), height(shape[2]), width(shape[3]) {
    const int across = ceil_div(width, kWidth), down = ceil_div(height, kHeight);
    batch = group.index / across / down;
    top = group.index / across % down * kHeight;
    left = group.index % across * kWidth;
  }

  // Stores make(x, y) for every pixel that a window reaches, and zero beyond the image.
  template <class Make>
  FFX_INLINE void fill(const Make& make) const {
    group.each_run(kAround, [&](int at) {
      const int x = left - kRadius + at % kPitch, y = top - kRadius + at / kPitch;
      const Several<Stored> made = y >= 0 && y < height ? make(x, y) : Several<Stored>{};
      const Mask inside = (x + lane_index() >= 0) & (x + lane_index() < width);
      FFX_UNROLL
      for (int i = 0; i < Stored; ++i) {
        store_up_to(group.memory + i * kAround + at, inside ? made[i] : Float{}, kLanes);
      }
    });
  }

  // Calls use(place in the tile, x, y, what is stored there, the window's sums of terms(stored)).
  template <class Terms, class Use>
  FFX_INLINE void sum(const Terms& terms, const Use& use) const {
    float* columns = group.memory + Stored * kAround;
    group.each_run(kPitch * kHeight, [&](int at) {
      Several<Summed> sums{};
      FFX_UNROLL
      for (int dy = 0; dy <= 2 * kRadius; ++dy) {
        const Several<Summed> some = terms(stored(at + dy * kPitch));
        FFX_UNROLL
        for (int i = 0; i < Summed; ++i) sums[i] += some[i];
      }
      FFX_UNROLL
      for (int i = 0; i < Summed; ++i)
        store_up_to(columns + i * kPitch * kHeight + at, sums[i], kLanes);
    });
    each_pixel([&](int place, int x, int y) {
      const int at = place / kWidth * kPitch + place % kWidth;
      Several<Summed> sums{};
      FFX_UNROLL
      for (int dx = 0; dx <= 2 * kRadius; ++dx) {
        FFX_UNROLL
        for (int i = 0; i < Summed; ++i) sums[i] += load(columns + i * kPitch * kHeight + at + dx);
      }
      use(place, x, y, stored(at + kRadius * kPitch + kRadius), sums);
    });
  }

  template <class Body>
  FFX_INLINE void each_pixel(const Body& body) const {
    group.each_run(kPixels, [&](int place) {
      const int x = left + place % kWidth, y = top + place / kWidth;
      if (x < width && y < height) body(place, x, y);
    });
  }

  FFX_INLINE Float window_area(int x, int y) const {
    const Int column = x + lane_index();
    const Int across = min(column + kRadius, width - 1) - max(column - kRadius, 0) + 1;
    return to_float(max(across, 1) * (min(y + kRadius, height - 1) - max(y - kRadius, 0) + 1));
  }

 private:
  FFX_INLINE Several<Stored> stored(int at) const {
    Several<Stored> values;
    FFX_UNROLL
    for (int i = 0; i < Stored; ++i) values[i] = load(group.memory + i * kAround + at);
    return values;
  }
};

}  // namespace ffx::FFX_BACKEND
