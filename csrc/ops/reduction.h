// Kernels that stream a matrix to sum along one side of it: how to tile it, and how to split the
// sums across programs. triton_src/gems_kernels/common/partials.py is the device side.
#pragma once

#include <ATen/OpMathType.h>

#include "dispatch/tensors.h"
#include "runtime/launch.h"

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
  Index min_terms_per_part = 1;

  Index tiles(const Tile& tile) const { return batches * runtime::ceil_div(sums, tile.sums); }
  double bytes() const { return static_cast<double>(batches * element_bytes) * sums * terms; }

  runtime::Split split(const runtime::Target& target, const Tile& tile,
                       double programs_per_sm) const {
    return runtime::split_loop(target, runtime::ceil_div(terms, tile.terms), tiles(tile),
                               programs_per_sm, runtime::ceil_div(min_terms_per_part, tile.terms));
  }

  // An estimate of the time, as a multiple of what reading the matrix once takes at best.
  double cost(const runtime::Target& target, const Tile& tile, runtime::Split split) const {
    // A masked lane takes instructions, but no bandwidth.
    constexpr double kMaskedLaneCost = 0.4;
    // What issuing a load of one element costs, as bytes of traffic.
    constexpr double kScalarBytes = 1.5;
    // Programs that read less end faster than the GPU can start them.
    constexpr double kMinProgramBytes = 5 << 10;
    // Programs per multiprocessor that use the memory well. A short one's time is mostly latency;
    // a long one needs company, to keep loads in flight between its steps.
    const double enough_per_sm = split.chunk <= 2 ? 0.5 : 1.5;

    const auto programs = static_cast<double>(tiles(tile) * split.parts);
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

// Scratch for `count` sums of `parts` terms each, of elements like `result`. A sum in one part
// needs none: the first kernel then writes the result itself. Freeing it right after the launches
// is safe: the allocator hands it out again only to later work on the same stream.
class SplitSums {
 public:
  using Index = runtime::Index;

  SplitSums(Index count, Index parts, at::ScalarType result, c10::Device device)
      : count_(parts > 1 ? count : 0), parts_(parts) {
    if (needed()) {
      scratch_ = dispatch::allocate({count_ * parts_}, at::toOpMathType(result), device);
    }
  }

  bool needed() const { return count_ > 0; }
  Index count() const { return count_; }

  // From that sum and that part on. Laid out so that the finishing kernel's lanes read neighbours.
  runtime::Partials partials(Index sum = 0, Index part = 0) const {
    const Index part_stride = deep() ? 1 : count_, sum_stride = deep() ? parts_ : 1;
    return {runtime::pointer_to(scratch_).advanced(part * part_stride + sum * sum_stride), parts_,
            part_stride, sum_stride};
  }

  // How many sums one finishing program takes: the widest tile that has rows for all the parts.
  template <class Config>
  Index width(const Config& config) const {
    return deep() ? 1 : parts_ <= config.tile / config.wide ? config.wide : config.narrow;
  }

 private:
  // Past this many parts a tile of several sums takes too many steps, so each gets a program,
  // unless they are so many that writing them apart would cost more.
  static constexpr Index kDeep = 256, kManySums = 2048;

  bool deep() const { return parts_ > kDeep && count_ < kManySums; }

  Index count_;
  Index parts_;
  at::Tensor scratch_;
};

}  // namespace gems::ops
