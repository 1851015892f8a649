// For kernels that stream a matrix to sum along one side of it: how to split the sums across
// programs, and what a tile costs.
#pragma once

#include "runtime/plan.h"

namespace gems::ops {

// The figures here are fitted to sweeps on an H200 (benchmarks/sweep.py).
struct Reduction {
  using Index = runtime::Index;

  // One step of one program.
  struct Tile {
    Index sums, terms;
    Index run;                 // elements that are contiguous in memory
    Index vector;              // elements in one access
    bool whole_lines = false;  // no run wastes a part of a cache line
  };

  Index sums, terms;  // the matrix: `sums` results of `terms` terms each
  Index batches;
  Index element_bytes;
  Index min_terms_per_split = 1;

  Index tiles(const Tile& tile) const { return batches * runtime::ceil_div(sums, tile.sums); }
  double bytes() const { return static_cast<double>(batches * element_bytes) * sums * terms; }

  runtime::Split split(const runtime::Target& target, const Tile& tile,
                       double programs_per_sm) const {
    return runtime::split_loop(target, runtime::ceil_div(terms, tile.terms), tiles(tile),
                               programs_per_sm, runtime::ceil_div(min_terms_per_split, tile.terms));
  }

  // An estimate of the time, as a multiple of what reading the matrix once takes at best.
  double cost(const runtime::Target& target, const Tile& tile, runtime::Split split) const {
    // A masked lane takes instructions, but no bandwidth.
    constexpr double kMaskedLaneCost = 0.4;
    // What issuing a load of one element costs, as bytes of traffic.
    constexpr double kScalarBytes = 1.5;
    // Programs that read less end faster than the GPU can start them.
    constexpr double kMinProgramBytes = 5 << 10;
    // The occupancy that saturates the memory. A short program's time is mostly latency, so few
    // will do. A long one needs others on its multiprocessor, whose loads cover its waits.
    const double enough_per_sm = split.chunk <= 2 ? 0.5 : 1.5;

    const auto programs = static_cast<double>(tiles(tile) * split.count);
    const double padding =
        runtime::padding(sums, tile.sums) * runtime::padding(std::max<Index>(terms, 1), tile.terms);
    const double masked = 1 + kMaskedLaneCost * (padding - 1);
    // A run wastes about a sector at its ends, unless it is whole cache lines.
    const double short_runs =
        tile.whole_lines
            ? 1
            : 1 + runtime::kSectorBytes / static_cast<double>(tile.run * element_bytes);
    const double scalar =
        tile.vector > 1 ? 1 : 1 + kScalarBytes / static_cast<double>(element_bytes);
    const double too_few = enough_per_sm * target.multiprocessors / programs;
    const double too_many = kMinProgramBytes * programs / std::max(bytes(), 1.0);
    return masked * short_runs * scalar * std::max({1.0, too_few, too_many});
  }
};

}  // namespace gems::ops
