#pragma once

#include "core/kernel.h"
#include "sgm/params.h"

namespace ffx::FFX_BACKEND {

// A team takes a cell, with its lanes along the candidates. At a depth edge the hints disagree, and
// both surfaces stay cheap.
struct HintCostsKernel : HintCosts {
  FFX_INLINE void operator()(int cell_y, int cell_x) const {
    const int height = candidate.size[0], width = candidate.size[1], count = costs.size[2];
    float centre[9], steepness[9], trust[9], total = 0.f, least = kHuge, greatest = -kHuge;
    FFX_UNROLL
    for (int tap = 0; tap < 9; ++tap) {
      const int dy = tap / 3 - 1, dx = tap % 3 - 1;
      const int cell = clamp(cell_y + dy, 0, height - 1) * width + clamp(cell_x + dx, 0, width - 1);
      const float share = (dy ? 0.25f : 0.5f) * (dx ? 0.25f : 0.5f), own = spread.data[cell];
      centre[tap] = candidate.data[cell];
      steepness[tap] = 0.5f / (own * own);
      total += trust[tap] = share * clamp(weight.data[cell], 0.f, 1.f);
      // The bell ends at √8 spreads.
      least = min(centre[tap] - 3.f * max(own, -own), least);
      greatest = max(centre[tap] + 3.f * max(own, -own), greatest);
    }
    for (int first = team_offset(); first < count; first += kTeamLanes) {
      // The root lets a minority of the hints count for much.
      Float cost = splat(sqrt(total));
      if (first <= greatest && first + kLanes > least) {
        Float support{};
        FFX_UNROLL
        for (int tap = 0; tap < 9; ++tap) {
          const Float apart = to_float(first + lane_index()) - centre[tap];
          support += trust[tap] * falloff(steepness[tap] * apart * apart);
        }
        cost -= sqrt(support);
      }
      const Int level = to_int(max(strength * cost, 0.f) + 0.5f);
      store_up_to(costs.row(cell_y, cell_x) + first, level, count - first);
    }
  }
};

template <>
void run(const HintCosts& p, const Launch& launch) {
  for_each_team_by_rows(launch, p.costs.size[0], p.costs.size[1], HintCostsKernel{p});
}

}  // namespace ffx::FFX_BACKEND
