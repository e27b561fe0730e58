// Reads the argument `sources`, which says where candidates come from.
#pragma once

#include "candidates/params.h"
#include "core/arguments.h"

namespace ffx {

inline Sources parse_sources(const Arguments& a, int maps) {
  const auto table = a.get<std::vector<int64_t>>("sources");
  Sources sources{static_cast<int>(table.size() / 3), {}, {}, {}, 0};
  a.require(table.size() % 3 == 0 && sources.count > 0 && sources.count <= kMaxCandidates,
            "sources", "list a map, a row step and a column step for each of 1 to 32 candidates");
  for (int k = 0; k < sources.count; ++k) {
    const int64_t* entry = &table[3 * k];
    a.require(entry[0] >= 0 && entry[0] < maps, "sources", "name maps that there are");
    a.require(std::min(entry[1], entry[2]) >= -4096 && std::max(entry[1], entry[2]) <= 4096,
              "sources", "step at most 4096 pixels");
    sources.map[k] = entry[0], sources.down[k] = entry[1], sources.right[k] = entry[2];
    sources.reach = std::max(sources.reach, std::abs(sources.right[k]));
  }
  return sources;
}

}  // namespace ffx
