// The scratch and the second launch of a split reduction: gems_kernels/reduce_partials.py.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/candidate.h"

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

 private:
  Index count_;
  Index splits_;
  at::Tensor scratch_;
};

// Adds to the first launch's Work its stores of `splits` terms for each of `count` sums.
void add_partials(runtime::Work& work, runtime::Index count, runtime::Index splits,
                  at::ScalarType result);

// Adds to a candidate the scratch and the second launch, if any, for (count, splits) of each
// result.
void price_finish(const runtime::Target& target, runtime::Candidate& candidate,
                  std::initializer_list<std::array<runtime::Index, 2>> results,
                  at::ScalarType result);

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
