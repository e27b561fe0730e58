// Fetches the four pixels of each lane's Cell.
#pragma once

#include "lens/model.h"

namespace ffx::FFX_BACKEND {

#ifdef FFX_BACKEND_AVX512
// Neighbouring lanes mostly fall within 128 bytes of three rows. Permuting those is several times
// quicker than gathering.
template <int Size>
FFX_INLINE bool permute_corners(const uint8_t* pixels, int height, int width, const Cell& cell,
                                Int (&corners)[4]) {
  const int left = min(cell.column[0], cell.column[kLanes - 1]);
  const int top = min(cell.row[0], cell.row[kLanes - 1]);
  const Int offset = (cell.column - left) * Size, lower = cell.row - top;
  const int64_t first = (int64_t{top} * width + left) * Size, stride = int64_t{width} * Size;
  if (first + 2 * stride + 128 > height * stride || width == 1 ||
      _mm512_cmpgt_epu32_mask(Register(offset), _mm512_set1_epi32(124 - Size)) |
          _mm512_cmpgt_epu32_mask(Register(lower), _mm512_set1_epi32(1))) {
    return false;
  }
  const Int order = offset * 0x01010101 + 0x03020100;
  FFX_UNROLL
  for (int side = 0; side < 2; ++side) {
    Int rows[3];
    FFX_UNROLL
    for (int i = 0; i < 3; ++i) {
      const uint8_t* from = pixels + first + i * stride;
      rows[i] = Int(_mm512_permutex2var_epi8(read<Register>(from),
                                             Register(order + side * Size * 0x01010101),
                                             read<Register>(from + 64)));
    }
    corners[side] = lower == 0 ? rows[0] : rows[1];
    corners[side + 2] = lower == 0 ? rows[1] : rows[2];
  }
  return true;
}
#endif

// Pixels of `Size` bytes, in reading order. A lane's higher bytes are unspecified.
template <int Size>
FFX_INLINE void fetch_corners(const uint8_t* pixels, int height, int width, const Cell& cell,
                              Int (&corners)[4]) {
#ifdef FFX_BACKEND_AVX512
  if (permute_corners<Size>(pixels, height, width, cell, corners)) return;
#endif
  const Int index = cell.row * width + cell.column;
  FFX_UNROLL
  for (int i = 0; i < 4; ++i) {
    corners[i] = gather_pixels<Size>(pixels, index + cell.offset(i), height * width);
  }
}

FFX_INLINE void fetch_corners(Plane<const float> plane, const Cell& cell, Float (&corners)[4]) {
#ifdef FFX_GPU_SOURCE
  FFX_UNROLL
  for (int i = 0; i < 4; ++i) corners[i] = plane.row(cell.row)[cell.column + cell.offset(i)];
#else
  Int bits[4];
  const auto* bytes = reinterpret_cast<const uint8_t*>(plane.data);
  fetch_corners<4>(bytes, plane.size[0], plane.size[1], cell, bits);
  FFX_UNROLL
  for (int i = 0; i < 4; ++i) corners[i] = Float(bits[i]);
#endif
}

}  // namespace ffx::FFX_BACKEND
