// Loops that spread a kernel over the CPU's threads and lanes.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/cpu_lanes.h"

namespace ffx::FFX_BACKEND {

// kLanes pixels of a row. `Inside` promises that they and their neighbours are within the row.
template <bool Inside>
struct Pixels {
  int x, y, width;

  FFX_INLINE Int columns() const { return x + lane_index(); }
  FFX_INLINE bool is_whole() const { return Inside || x + kLanes <= width; }

  template <int Size>
  FFX_INLINE Int load_bytes(const void* row, int dx = 0) const {
    if (Inside || (x + dx >= 0 && x + dx + kLanes <= width)) {
      return load_items<Size>(static_cast<const uint8_t*>(row) + int64_t{x + dx} * Size);
    }
    return load_items_at_edge<Size>(row, x + dx, width);
  }

  template <int Size>
  FFX_INLINE void store_bytes(void* row, Int lanes) const {
    const int count = is_whole() ? kLanes : width - x;
    store_items<Size>(static_cast<uint8_t*>(row) + int64_t{x} * Size, lanes, count);
  }

  // The pixels `dx` to the right of these, clamped to the row.
  template <class T>
  FFX_INLINE LanesOf<T> load(const T* row, int dx = 0) const {
    return LanesOf<T>(load_bytes<sizeof(T)>(row, dx));
  }

  template <class T>
  FFX_INLINE void store(T* row, LanesOf<T> lanes) const {
    store_bytes<sizeof(T)>(row, Int(lanes));
  }
};

// Threads that work on neighbouring rows fight over cache lines and page faults, so tasks are
// large: a few for each thread.
inline int rows_per_task(const Launch& launch, int height, int width) {
  // A task has at least 4096 pixels, and a thread gets about 8 tasks. Both are round values.
  const int min_rows = ceil_div(4096, width),
            even_rows = ceil_div(ceil_div(height, 8), launch.threads);
  return even_rows > min_rows ? even_rows : min_rows;
}

// Calls body(i) for each i below count, handing out `grain` at a time.
template <class Body>
void parallel_for([[maybe_unused]] const Launch& launch, int count, [[maybe_unused]] int grain,
                  const Body& body) {
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic, grain) num_threads(launch.threads) if (count > grain)
#endif
  for (int i = 0; i < count; ++i) body(i);
}

// Within a `parallel_for`, a number below the launch's threads that no other running task has.
FFX_INLINE int thread_index() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

// Calls kernel(y)(pixels) all over a grid, so that what depends only on the row is worked out once.
// The kernel loads at most `reach` columns to either side.
template <class Kernel>
void for_each_row(const Launch& launch, int height, int width, int reach, const Kernel& kernel) {
  parallel_for(launch, height, rows_per_task(launch, height, width), [&](int y) {
    // This is private, so stores through the outputs cannot alias it.
    const auto work = kernel(y);
    for (int x = 0; x < width; x += kLanes) {
      if (x >= reach) {
        for (; x + kLanes + reach <= width; x += kLanes) work(Pixels<true>{x, y, width});
      }
      if (x < width) work(Pixels<false>{x, y, width});
    }
  });
}

// The same, calling kernel(pixels).
template <class Kernel>
void for_each_pixel(const Launch& launch, int height, int width, int reach, const Kernel& kernel) {
  for_each_row(launch, height, width, reach, [&](int) { return kernel; });
}

// Calls kernel(pixels) for the columns of some planes, with the plane as y. The kernel walks down
// them itself, so each plane is a task.
template <class Kernel>
void for_each_column(const Launch& launch, int planes, int width, const Kernel& shared) {
  parallel_for(launch, planes, 1, [&](int plane) {
    const Kernel kernel = shared;
    int x = 0;
    for (; x + kLanes <= width; x += kLanes) kernel(Pixels<true>{x, plane, width});
    if (x < width) kernel(Pixels<false>{x, plane, width});
  });
}

// Calls kernel(pixels, kernel.locate(x, y)) all over a grid. Locating a run of pixels before
// fetching any of them lets the processor overlap the two long chains.
template <class Kernel>
void for_each_located_pixel(const Launch& launch, int height, int width, const Kernel& shared) {
  constexpr int kRun = 16;
  parallel_for(launch, height, rows_per_task(launch, height, width), [&](int y) {
    const Kernel kernel = shared;
    decltype(kernel.locate(Float{}, Float{})) places[kRun];
    for (int first = 0; first < width; first += kRun * kLanes) {
      const int count = width - first < kRun * kLanes ? ceil_div(width - first, kLanes) : kRun;
      for (int i = 0; i < count; ++i) {
        places[i] = kernel.locate(to_float(first + i * kLanes + lane_index()), to_float(Int{} + y));
      }
      for (int i = 0, x = first; i < count; ++i, x += kLanes) {
        if (x + kLanes <= width) {
          kernel(Pixels<true>{x, y, width}, places[i]);
        } else {
          kernel(Pixels<false>{x, y, width}, places[i]);
        }
      }
    }
  });
}

// Calls kernel(item) with one team for each item.
template <class Kernel>
void for_each_team(const Launch& launch, int count, const Kernel& kernel) {
  parallel_for(launch, count, 32, kernel);
}

// Calls kernel(row, x) with one team for each pixel.
template <class Kernel>
void for_each_team_by_rows(const Launch& launch, int rows, int width, const Kernel& shared) {
  parallel_for(launch, rows, ceil_div(ceil_div(rows, 8), launch.threads), [&](int row) {
    const Kernel kernel = shared;
    for (int x = 0; x < width; ++x) kernel(row, x);
  });
}

// Calls kernel(item) for each item, with one thread each.
template <class Kernel>
void for_each_item(const Launch& launch, int count, const Kernel& kernel) {
  parallel_for(launch, count, 256, kernel);
}

// The same, for items that add to shared sums. One thread does it all, so the sums are repeatable.
template <class Kernel>
void for_each_serially(const Launch&, int count, const Kernel& kernel) {
  for (int item = 0; item < count; ++item) kernel(item);
}

// Calls body(offset, length) for pieces of some memory.
template <class Body>
void for_each_piece(const Launch& launch, size_t bytes, const Body& body) {
  constexpr size_t kPiece = 2 << 20;
  parallel_for(launch, static_cast<int>(bytes / kPiece) + 1, 1, [&](int piece) {
    const size_t left = bytes - piece * kPiece;
    body(piece * kPiece, left < kPiece ? left : kPiece);
  });
}

inline void clear(const Launch& launch, void* memory, size_t bytes) {
  for_each_piece(launch, bytes, [&](size_t offset, size_t length) {
    std::memset(static_cast<char*>(memory) + offset, 0, length);
  });
}

inline void copy(const Launch& launch, void* to, const void* from, size_t bytes) {
  for_each_piece(launch, bytes, [&](size_t offset, size_t length) {
    std::memcpy(static_cast<char*>(to) + offset, static_cast<const char*>(from) + offset, length);
  });
}

}  // namespace ffx::FFX_BACKEND
