// Split-K for the last tiles of a grid only: gems_kernels/common/tail.py and matmul_tail.py. A
// tactic's `order` is then the number of tiles that stay whole.
#pragma once

#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {

// Offers the tactic with no tile split, and with each split that may even out the multiprocessors.
// `start` is what comes before its launch, and `totals` that launch's Work.
void offer_tails(const Offers& offers, const runtime::Candidate& start, Tactic tactic,
                 const Tiling& tiling, const Work& totals);

// The split tiles of one launch, and their scratch.
class Tail {
 public:
  Tail(const Target& target, const Product& product, const Tiling& tiling, const Tactic& tactic);

  template <class Kernel>
  void launch(Plan<Kernel> plan) const {
    plan.args.order = tiling_.order(product_);
    plan.args.tile_sums = runtime::pointer_to(sums_);
    plan.args.whole_tiles = whole_tiles_;
    plan.args.split_tiles = split_tiles_;
    plan.args.chunk = split_.chunk;
    plan.grid[0] = whole_tiles_ + split_tiles_ * split_.count;
    runtime::launch(target_, plan);
    if (split_tiles_ > 0) {
      finish();
    }
  }

 private:
  void finish() const;

  const Target& target_;
  const Product& product_;
  const Tiling& tiling_;
  Split split_;
  Index whole_tiles_, split_tiles_;
  at::Tensor sums_;
};

}  // namespace gems::ops::matmul
