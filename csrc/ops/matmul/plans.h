// The candidates of each kernel family for a product. Its result is not empty, and is row-major if
// it can be. A family that cannot do the product offers nothing.
#pragma once

#include "ops/matmul/arithmetic.h"
#include "ops/matmul/product.h"
#include "ops/split_sums.h"
#include "runtime/choice.h"
#include "runtime/launch.h"

namespace gems::ops::matmul {

using runtime::Plan;
using runtime::Split;
using runtime::Target;
using runtime::Work;

// An fp32 product may take this much for its planes, at no surcharge: 256 MiB on Hopper, whose L2
// is over an eighth of that.
Index most_scratch_bytes(const Target& target);

// How one kernel does a product.
struct Tactic {
  void (*run)(const Target& target, const Product& product, const Tactic& tactic);
  const runtime::Program* program;
  Split split{};
  Index order = 0;      // of the results or of the tiles; each family says what it means
  Index additions = 1;  // to one running sum, in each step

  template <class Kernel>
  const runtime::Variant<Kernel>* variant() const {
    return static_cast<const runtime::Variant<Kernel>*>(program);
  }
};

// What is done to the product before that.
struct Form {
  enum class Packing { kNone, kByRows, kByColumns };

  Packing a = Packing::kNone, b = Packing::kNone;
  bool as_vectors = false;
};

struct Pick {
  Form form;
  Tactic tactic;
};

// Takes the families' offers for one form of a product.
class Offers {
 public:
  Offers(runtime::Choice<Pick>& choice, const runtime::Candidate& start, Form form,
         const Product& product);

  const Target& target;
  const Product& product;
  const Arithmetic arithmetic;
  const Traffic traffic;

  // For a family that prices all its launches itself.
  const runtime::Candidate& start() const { return start_; }
  void offer(const runtime::Candidate& candidate, const Tactic& tactic) const {
    if (tactic.split.chunk <= most_additions_ / tactic.additions) {
      choice_.offer(candidate, {form_, tactic});
    }
  }

  // `work` is the kernel's, apart from DRAM's part. `note` tells apart the orders of the results.
  void add(const Tactic& tactic, Work work, std::string_view note = {}) const;

  // The same for each way to split the tactic's loop, given the totals of the `tiles` it runs over.
  void add_splits(Tactic tactic, const Work& totals, Index tiles, std::string_view note = {}) const;

 private:
  runtime::Choice<Pick>& choice_;
  const runtime::Candidate& start_;
  Form form_;
  Index most_additions_;  // to one running sum
};

// A lane, or a row of lanes, for each result: any product.
void offer_elementwise(const Offers& offers);
// Any with one column and K > 0.
void offer_vectors(const Offers& offers);
// Any in fp16, bf16 or fp32 with K > 0, and on Hopper those in fp64 that have unit strides.
void offer_pointers(const Offers& offers);
// Those in fp16, bf16 or fp32 that TMA can address. In fp32 it rounds the operands to TF32.
void offer_tma(const Offers& offers);
// Those of them whose K is one step. It is exact in fp32.
void offer_strips(const Offers& offers);
// The 16-bit ones whose operands TMA can address, whatever their result and bias.
void offer_deep(const Offers& offers);
// The 16-bit ones in which either the result or one operand has odd rows.
void offer_odd(const Offers& offers);
// Any in fp32 with K > 0.
void offer_planes(const Offers& offers);

// For a kernel that may split K along grid axis 1. `out_dims` follows its order of the results.
template <class Kernel>
void launch_split(const Target& target, const Product& product, Plan<Kernel>& plan,
                  const runtime::Dims& out_dims) {
  const SplitSums sums(product.results(), plan.grid[1], product.dtype(), target.device);
  plan.args.out_partials = sums.partials();
  runtime::launch(target, plan);
  if (sums.needed()) {
    finish(target, {product.out.data, out_dims, sums});
  }
}

}  // namespace gems::ops::matmul
