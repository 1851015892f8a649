// The scratch and the second launch of a split reduction: gems_kernels/reduce_partials.py.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/arguments.h"
#include "runtime/target.h"

namespace gems::ops {

// Scratch for `count` sums of `splits` terms each, of elements like `result`. With one split there
// is none: the first kernel then writes the result itself. Freeing it right after the launches is
// safe: the allocator hands it out again only to later work on the same stream.
class SplitSums {
 public:
  using Index = runtime::Index;

  SplitSums(Index count, Index splits, at::ScalarType result, c10::Device device);

  bool needed() const { return count_ > 0; }
  Index count() const { return count_; }

  // From that sum and that split on. Laid out so that the second kernel's lanes read neighbours.
  runtime::Partials partials(Index sum = 0, Index split = 0) const;

  // How many sums a program of the second kernel takes: the most that it can read in one step.
  template <class Config>
  Index block(const Config& config) const {
    const bool fits = splits_ <= config.tile / config.large_block;
    return has_a_program_each() ? 1 : fits ? config.large_block : config.small_block;
  }

 private:
  bool has_a_program_each() const;

  Index count_;
  Index splits_;
  at::Tensor scratch_;
};

// A dimension of a result. Its stride is a Dim's third, where the kernels that split sums have it.
inline runtime::Dim result_dim(runtime::Index size, runtime::Index stride) {
  return {size, {0, 0, stride}};
}

// A result whose sums are still split.
struct Unfinished {
  runtime::Pointer out;
  const runtime::Dims& dims;  // of `result_dim`s
  const SplitSums& sums;
};

// Adds up a result that was split.
void finish(const runtime::Target& target, const Unfinished& result);

// Adds up two new results in one launch, or in none if neither was split.
void finish(const runtime::Target& target, const Unfinished& x, const Unfinished& y);

}  // namespace gems::ops
