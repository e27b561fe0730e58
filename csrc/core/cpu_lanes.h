// Lanes on the CPU: the compiler's vector types, and the few operations that they lack.
#pragma once

#include <cstring>
#include <utility>

#include "core/view.h"

#if defined(__x86_64__)
// GCC 12 warns of its own intrinsics' deliberately undefined operands.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "ffx builds for x86-64 and 64-bit Arm"
#endif

#define FFX_INLINE inline __attribute__((always_inline))
#define FFX_LAMBDA __attribute__((always_inline))
#define FFX_UNROLL _Pragma("GCC unroll 64")
#define FFX_UNROLL_TWICE _Pragma("GCC unroll 2")
#define FFX_NO_UNROLL _Pragma("GCC unroll 1")

// FFX_X86(add_ps) names the intrinsic of this backend's width.
#if defined(FFX_BACKEND_AVX512)
#define FFX_X86(name) _mm512_##name
#define FFX_VECTOR_BYTES 64
#elif defined(FFX_BACKEND_AVX2)
#define FFX_X86(name) _mm256_##name
#define FFX_VECTOR_BYTES 32
#else
#ifdef __x86_64__
#define FFX_X86(name) _mm_##name
#endif
#define FFX_VECTOR_BYTES 16
#endif

namespace ffx::FFX_BACKEND {

constexpr int kVectorBytes = FFX_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;

using Float = float __attribute__((vector_size(kVectorBytes)));
using Int = int32_t __attribute__((vector_size(kVectorBytes)));
using Unsigned = uint32_t __attribute__((vector_size(kVectorBytes)));
using Bytes = uint8_t __attribute__((vector_size(kVectorBytes)));
using Register = long long __attribute__((vector_size(kVectorBytes)));  // as intrinsics take it
using Mask = Int;

template <class Vector>
FFX_INLINE Vector read(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class Vector>
FFX_INLINE void write(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// Element i of the result is element Order::source(i) of `a` followed by `b`.
template <class Order, class Vector, int... I>
FFX_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Order::source(I)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Order::source(I)...});
#endif
}

template <class Order, class Vector>
FFX_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Order>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>{});
}

template <class Vector, int... I>
FFX_INLINE Vector count_up(std::integer_sequence<int, I...>) {
  return Vector{I...};
}

FFX_INLINE Int lane_index() { return count_up<Int>(std::make_integer_sequence<int, kLanes>{}); }
FFX_INLINE Float to_float(Int x) { return __builtin_convertvector(x, Float); }
FFX_INLINE Int to_int(Float x) { return __builtin_convertvector(x, Int); }
FFX_INLINE Float abs(Float x) { return Float(Int(x) & 0x7fffffff); }
FFX_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
FFX_INLINE float floor(float x) { return __builtin_floorf(x); }

#ifdef FFX_X86
FFX_INLINE Float sqrt(Float x) { return FFX_X86(sqrt_ps)(x); }
FFX_INLINE Float floor(Float x) { return FFX_X86(floor_ps)(x); }
#else
FFX_INLINE Float sqrt(Float x) { return vsqrtq_f32(x); }
FFX_INLINE Float floor(Float x) { return vrndmq_f32(x); }
#endif

// Bit i says whether the mask holds in lane i of the team.
FFX_INLINE uint32_t team_bits(Mask mask) {
#if defined(FFX_BACKEND_AVX512)
  return _mm512_movepi32_mask(Register(mask));
#elif defined(FFX_X86)
  return FFX_X86(movemask_ps)(Float(mask));
#else
  return vaddvq_s32(mask & Int{1, 2, 4, 8});
#endif
}

FFX_INLINE bool any(Mask mask) { return team_bits(mask) != 0; }
FFX_INLINE int lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

FFX_INLINE Bytes absolute_difference(Bytes a, Bytes b) { return (a > b ? a : b) - (a < b ? a : b); }

// The sum of absolute differences between the four bytes of each lane.
FFX_INLINE Int byte_distance(Int a, Int b) {
  const Bytes difference = absolute_difference(Bytes(a), Bytes(b));
#ifdef FFX_X86
  const Register pairs = FFX_X86(maddubs_epi16)(Register(difference), FFX_X86(set1_epi8)(1));
  return Int(FFX_X86(madd_epi16)(pairs, FFX_X86(set1_epi16)(1)));
#else
  return Int(vpaddlq_u16(vpaddlq_u8(difference)));
#endif
}

// Moves the low `Size` bytes of each lane together, or apart again.
template <int Size>
struct Pack {
  static constexpr int source(int i) { return (i / Size * 4 + i % Size) % kVectorBytes; }
};
template <int Size>
struct PackHalves {
  static constexpr int source(int i) { return i / 16 * 16 + Pack<Size>::source(i % 16) % 16; }
};
template <int Size>
struct Unpack {
  static constexpr int source(int i) {
    const int loaded_later = kLanes == 8 && Size == 3 && i >= 16 ? 8 : 0;  // see load_items
    return i / 4 * Size + i % 4 % Size + loaded_later;
  }
};

template <int Size>
FFX_INLINE Int low_bytes(Int lanes) {
  return lanes & int32_t((int64_t{1} << 8 * Size) - 1);
}

// One item of `Size` bytes a lane, from consecutive items.
template <int Size>
FFX_INLINE Int load_items(const void* from) {
  if constexpr (Size == 4) return read<Int>(from);
#if defined(FFX_BACKEND_AVX512)
  const Bytes bytes = Bytes(_mm512_maskz_loadu_epi8(~uint64_t{0} >> (64 - Size * kLanes), from));
#else
#ifdef FFX_BACKEND_AVX2
  // Part of a register, filled through memory, would stall the load that follows.
  if constexpr (Size == 1) return Int(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
  if constexpr (Size == 2) return Int(_mm256_cvtepu16_epi32(read<__m128i>(from)));
  // Shuffles within each half are the cheap ones, so the upper half is loaded from its own place.
  const auto upper = read<__m128i>(static_cast<const uint8_t*>(from) + 8);
  const Bytes bytes = Bytes(_mm256_set_m128i(upper, read<__m128i>(from)));
#else
  Bytes bytes{};
  std::memcpy(&bytes, from, Size * kLanes);
#endif
#endif
  return low_bytes<Size>(Int(shuffle<Unpack<Size>>(bytes, bytes)));
}

template <int Size>
FFX_INLINE void store_items(void* to, Int lanes, int count) {
  if (Size == 4 && count == kLanes) return write(to, lanes);
  const Bytes bytes = shuffle<Pack<Size>>(Bytes(lanes), Bytes(lanes));
#if defined(FFX_BACKEND_AVX512)
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - Size * count), Register(bytes));
#elif defined(FFX_BACKEND_AVX2)
  if constexpr (Size == 4) {
    _mm256_maskstore_epi32(static_cast<int*>(to), Register(lane_index() < count), Register(lanes));
  } else if (count == kLanes) {
    const Bytes halves = shuffle<PackHalves<Size>>(Bytes(lanes), Bytes(lanes));
    std::memcpy(to, &halves, Size * 4);
    const __m128i upper = _mm256_extracti128_si256(Register(halves), 1);
    std::memcpy(static_cast<uint8_t*>(to) + Size * 4, &upper, Size * 4);
  } else {
    std::memcpy(to, &bytes, Size * count);
  }
#else
  std::memcpy(to, &bytes, Size * count);
#endif
}

// The same from column x of a row, with the row's first and last items repeated beyond it.
template <int Size>
__attribute__((noinline)) Int load_items_at_edge(const void* row, int x, int width) {
  const auto* bytes = static_cast<const uint8_t*>(row);
  Int columns = x + lane_index();
  columns = columns < 0 ? 0 : columns < width ? columns : width - 1;
  Int lanes{};
  if (width < kLanes) {
    for (int i = 0; i < kLanes; ++i) {
      int32_t item = 0;
      std::memcpy(&item, bytes + columns[i] * Size, Size);
      lanes[i] = item;
    }
    return lanes;
  }
  const int first = x < 0 ? 0 : x < width - kLanes ? x : width - kLanes;
  const Int inside = load_items<Size>(bytes + first * Size);
#ifdef __clang__
  for (int i = 0; i < kLanes; ++i) lanes[i] = inside[columns[i] - first];
  return lanes;
#else
  return __builtin_shuffle(inside, columns - first);
#endif
}

// The lanes that hold a T: Float for float, and Int for every integer type.
template <class T>
using LanesOf = std::conditional_t<std::is_same_v<T, float>, Float, Int>;

template <class T>
FFX_INLINE LanesOf<T> load(const T* from) {
  return LanesOf<T>(load_items<sizeof(T)>(from));
}

// Prefetches both ends of a span of `bytes` that begins `ahead` bytes on. It need not be mapped.
FFX_INLINE void prefetch(const void* from, size_t ahead, size_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(from) + ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(first));
  __builtin_prefetch(reinterpret_cast<const void*>(first + bytes));
}

// Stores the lanes, or as many as there is room for.
template <class T>
FFX_INLINE void store_up_to(T* to, LanesOf<T> lanes, int room) {
  if (room >= kLanes) return store_items<sizeof(T)>(to, Int(lanes), kLanes);
  store_items<sizeof(T)>(to, Int(lanes), room);
}

// Adds to memory. On the CPU this is not atomic, so it is safe only within a row of
// for_each_team_by_rows, and in for_each_serially.
template <class Value>
FFX_INLINE void accumulate(float* to, Value value) {
  write(to, read<Value>(to) + value);
}

template <int First>
struct EveryOther {
  static constexpr int source(int i) { return First + 2 * i; }
};

// The sums of neighbouring lanes, in `low` followed by `high`.
template <class Vector>
FFX_INLINE Vector pair_sums(Vector low, Vector high) {
  return shuffle<EveryOther<0>>(low, high) + shuffle<EveryOther<1>>(low, high);
}

// Takes runs of `Run` lanes from two vectors in turn: their even runs, or their odd ones.
template <int Run, int Odd>
struct Alternate {
  static constexpr int source(int i) { return (i & ~Run) + Odd * Run + (i & Run ? kLanes : 0); }
};

// Lane i of the result is the sum of all the lanes of part(i). The many early shuffles stay within
// 128 bits, where they are cheapest.
template <int Count = kLanes, class Part>
FFX_INLINE Float totals(const Part& part, int first = 0) {
  if constexpr (Count == 1) {
    return part(first);
  } else {
    constexpr int kHalf = Count / 2;
    const Float a = totals<kHalf>(part, first), b = totals<kHalf>(part, first + kHalf);
    return shuffle<Alternate<kHalf, 0>>(a, b) + shuffle<Alternate<kHalf, 1>>(a, b);
  }
}

template <class Vector>
FFX_INLINE auto lane(const Vector& lanes, int i) {
  return lanes[i];
}

// Lanes that are wanted one at a time. Loading each from memory is quicker than extracting it.
template <class T>
struct Lanes {
  alignas(kVectorBytes) T values[kLanes];

  FFX_INLINE explicit Lanes(LanesOf<T> lanes) {
    write(values, lanes);
    asm("" : "+m"(values));
  }
  FFX_INLINE T operator[](int i) const { return values[i]; }
};

template <class T>
FFX_INLINE LanesOf<T> load_clamped(const T* row, int x, int width) {
  if (x >= 0 && x + kLanes <= width) return load(row + x);
  return LanesOf<T>(load_items_at_edge<sizeof(T)>(row, x, width));
}

FFX_INLINE Int gather_words(const void* base, Int byte_offset) {
#if defined(FFX_BACKEND_AVX512)
  return Int(_mm512_i32gather_epi32(Register(byte_offset), base, 1));
#elif defined(FFX_BACKEND_AVX2)
  return Int(_mm256_i32gather_epi32(static_cast<const int*>(base), Register(byte_offset), 1));
#else
  Int lanes{};
  FFX_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    lanes[i] = read<int32_t>(static_cast<const uint8_t*>(base) + byte_offset[i]);
  }
  return lanes;
#endif
}

template <class T>
FFX_INLINE LanesOf<T> gather(const T* base, Int index) {
  static_assert(sizeof(T) == 4);
  return LanesOf<T>(gather_words(base, index * 4));
}

// Pixels of `Size` bytes from among `count`. A lane's higher bytes are unspecified.
template <int Size>
FFX_INLINE Int gather_pixels(const uint8_t* pixels, Int index, int count) {
  if (!any(index * Size > count * Size - 4)) return gather_words(pixels, index * Size);
  Int lanes{};
  for (int i = 0; i < kLanes; ++i) {
    int32_t pixel = 0;
    std::memcpy(&pixel, pixels + index[i] * Size, Size);
    lanes[i] = pixel;
  }
  return lanes;
}

// A team works on one item together: here a register's lanes, and on CUDA a warp.
constexpr int kTeamLanes = kLanes, kTeamThreads = 1;
FFX_INLINE int team_offset() { return 0; }

// Calls body(group)(first item) for runs of lanes that cover some groups of items, in order.
template <class Body>
FFX_INLINE void for_each_run(int groups, int items, const Body& body) {
  for (int group = 0; group < groups; ++group) {
    const auto take = body(group);
    for (int first = 0; first < items; first += kLanes) take(first);
  }
}

template <int Step>
struct Swap {
  static constexpr int source(int i) { return i ^ Step; }
};

template <int Step = kLanes / 2>
FFX_INLINE float team_sum(Float x) {
  if constexpr (Step == 0) {
    return x[0];
  } else {
    return team_sum<Step / 2>(x + shuffle<Swap<Step>>(x, x));
  }
}

}  // namespace ffx::FFX_BACKEND
