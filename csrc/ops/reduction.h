// Kernels that stream a matrix to sum along one side of it: how to tile it, and how to split the
// sums across programs. triton_src/kernels/common/partials.py is the device side.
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
    Index run;     // elements that are contiguous in memory
    Index vector;  // elements in one access
    Index warps;
  };

  Index sums, terms;  // the matrix: `sums` results of `terms` terms each
  Index batches;
  Index element_bytes;
  Index min_terms_per_part = 1;

  Index tiles(const Tile& tile) const { return batches * runtime::ceil_div(sums, tile.sums); }
  double bytes() const { return static_cast<double>(batches * element_bytes) * sums * terms; }

  runtime::Split split(const runtime::Target& target, const Tile& tile, Index warps_per_sm) const {
    // Longer programs leave multiprocessors idle while the last ones finish.
    constexpr double kMaxProgramBytes = 1 << 20;
    const auto for_balance =
        static_cast<Index>(bytes() / kMaxProgramBytes) / target.multiprocessors;
    return runtime::split_loop(target, runtime::ceil_div(terms, tile.terms), tiles(tile),
                               std::max({warps_per_sm / tile.warps, for_balance, Index{1}}),
                               runtime::ceil_div(min_terms_per_part, tile.terms));
  }

  // An estimate of the time, as a multiple of what reading the matrix once takes at best.
  double cost(const runtime::Target& target, const Tile& tile, runtime::Split split) const {
    constexpr double kMaskedLaneCost = 0.4;  // a masked lane takes instructions, but no bandwidth
    constexpr double kSectorBytes = 32;      // about what each run wastes at its ends
    constexpr double kLoneSpeedUp = 2;       // of a multiprocessor that has the memory to itself
    constexpr double kScalarBytes = 1.5;     // the issue cost of a load, as bytes of traffic
    constexpr double kMinProgramBytes = 6
                                        << 10;  // smaller ones end faster than the GPU starts them

    const auto programs = static_cast<double>(tiles(tile) * split.parts);
    const double padding =
        runtime::padding(sums, tile.sums) * runtime::padding(std::max<Index>(terms, 1), tile.terms);
    const double masked = 1 + kMaskedLaneCost * (padding - 1);
    const double short_runs = 1 + kSectorBytes / static_cast<double>(tile.run * element_bytes);
    const double scalar =
        tile.vector > 1 ? 1 : 1 + kScalarBytes / static_cast<double>(element_bytes);
    const double too_few = target.multiprocessors / (kLoneSpeedUp * programs);
    const double too_many = kMinProgramBytes * programs / std::max(bytes(), 1.0);
    return masked * short_runs * scalar * std::max({1.0, too_few, too_many});
  }
};

// Scratch for `count` sums of `parts` terms each. A sum in one part needs none: the first kernel
// then writes the result itself.
class Partials {
 public:
  using Index = runtime::Index;

  Partials(Index count, Index parts) : count_(parts > 1 ? count : 0), parts_(parts) {}

  bool needed() const { return count_ > 0; }
  Index count() const { return count_; }
  Index parts() const { return parts_; }

  // Laid out so that the finishing kernel's lanes read neighbours.
  Index part_stride() const { return deep() ? 1 : count_; }
  Index element_stride() const { return deep() ? parts_ : 1; }

  // How many sums one finishing program takes: the widest tile that has rows for all the parts.
  template <class Config>
  Index width(const Config& config) const {
    return deep() ? 1 : parts_ <= config.tile / config.wide ? config.wide : config.narrow;
  }

  // For sums of elements of `dtype`. Freeing it right after the launches is safe: the allocator
  // hands it out again only to later work on the same stream.
  at::Tensor allocate(at::ScalarType dtype, c10::Device device) const {
    return needed() ? dispatch::allocate({count_ * parts_}, at::toOpMathType(dtype), device)
                    : at::Tensor();
  }

 private:
  // Past this many parts a tile of several sums takes too many steps, so each gets a program.
  static constexpr Index kDeep = 256;

  bool deep() const { return parts_ > kDeep; }

  Index count_;
  Index parts_;
};

}  // namespace gems::ops
