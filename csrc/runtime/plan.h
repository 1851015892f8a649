// The pieces that operators' plans are made of. A plan is a pure function of the arguments' sizes,
// strides, alignment and dtypes, and of the target.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "runtime/hooks.h"
#include "runtime/kernel.h"
#include "runtime/target.h"

namespace gems::runtime {

constexpr int kWarpSize = 32;

// For costs in microseconds, as on an H200. Only their ratios to one another matter.
constexpr double kBytesPerMicrosecond = 4.5e6;
constexpr double kCyclesPerMicrosecond = 1750;
constexpr double kLaunchMicroseconds = 1;  // what one more kernel adds

using Grid = std::array<Index, 2>;
constexpr Grid kMaxGrid = {std::numeric_limits<int32_t>::max(), 65535};

template <class Kernel>
struct Plan {
  const Variant<Kernel>* variant = nullptr;
  typename Kernel::Args args;
  Grid grid{1, 1};
  double cost = std::numeric_limits<double>::infinity();  // comparable within one operator

  // Takes the variant of least `cost_of(variant)` among those whose guards hold for `args` and
  // that fit the target; the first declared of equals. Leaves `variant` null if there is none.
  template <class Cost>
  void choose(const Target& target, Cost cost_of) {
    choose(target, cost_of, [](const Variant<Kernel>&) { return true; });
  }

  // The same, among those that would compute the right thing by `suits(variant)`.
  template <class Cost, class Suits>
  void choose(const Target& target, Cost cost_of, Suits suits) {
    const Program* forced = forced_program();
    for (const Variant<Kernel>& candidate : Kernel::variants) {
      if (candidate.accepts(args) && suits(candidate)) {
        consider(target, candidate, forced, cost_of);
      }
    }
  }

  // The same where the arguments depend on the variant: `args` becomes `fit(variant)`.
  template <class Fit, class Cost, class Suits>
  void choose_fitted(const Target& target, Fit fit, Cost cost_of, Suits suits) {
    const Program* forced = forced_program();
    for (const Variant<Kernel>& candidate : Kernel::variants) {
      if (suits(candidate) && candidate.accepts(fit(candidate))) {
        consider(target, candidate, forced, cost_of);
      }
    }
    if (variant) {
      args = fit(*variant);
    }
  }

  template <class Cost>
  void consider(const Target& target, const Variant<Kernel>& candidate, const Program* forced,
                Cost& cost_of) {
    const Cubin* cubin = candidate.cubin_for(target.arch);
    if (!cubin || cubin->shared_bytes > target.shared_bytes) {
      return;
    }
    const double candidate_cost = &candidate == forced ? -1 : cost_of(candidate);
    if (candidate_cost < cost) {
      variant = &candidate;
      cost = candidate_cost;
    }
  }
};

// For a choice between kernels that is not made by comparing their plans.
template <class Kernel>
bool is_forced() {
  const Program* forced = forced_program();
  return forced && std::any_of(Kernel::variants.begin(), Kernel::variants.end(),
                               [&](const Program& variant) { return &variant == forced; });
}

// The cost, for a kernel whose variants differ only in the width of their indices.
constexpr auto prefer_index32 = [](const auto& variant) { return variant.index32 ? 1.0 : 2.0; };

// How many programs a multiprocessor holds at once. `static_bytes` is shared memory that the
// kernel declares for itself.
inline Index occupancy(const Target& target, const Program& program, Index static_bytes = 0) {
  const Capacity& room = target.capacity;
  const Cubin& cubin = *program.cubin_for(target.arch);
  const Index shared = cubin.shared_bytes + static_bytes + room.reserved_bytes;
  const Index registers = round_up(cubin.registers, 8) * program.warps * kWarpSize;
  const Index most = std::min<Index>({room.shared_bytes / shared, room.registers / registers,
                                      room.warps / program.warps, room.programs});
  return std::max<Index>(most, 1);
}

// `count` rounded up to whole tiles of `size`, over `count`: 1 when no lane is masked.
inline double padding(Index count, Index size) {
  return static_cast<double>(round_up(count, size)) / static_cast<double>(count);
}

// A loop, such as that over K, split among `count` programs on grid axis 1, of `chunk` steps each.
struct Split {
  Index chunk;
  Index count;
};

// Cuts the loop until the grid, `tiles` wide, has `programs_per_sm` on each multiprocessor, but
// not into chunks of under `min_chunk` steps.
inline Split split_loop(const Target& target, Index steps, Index tiles, double programs_per_sm,
                        Index min_chunk = 1) {
  const double per_sm = forced_programs_per_sm() > 0 ? forced_programs_per_sm() : programs_per_sm;
  const auto programs = static_cast<Index>(per_sm * target.multiprocessors);
  const Index wanted = std::clamp<Index>(programs / tiles, 1, kMaxGrid[1]);
  const Index chunk = std::max(ceil_div(steps, wanted), min_chunk);
  const Index count = std::max<Index>(ceil_div(steps, chunk), 1);
  return {ceil_div(steps, count), count};
}

}  // namespace gems::runtime
