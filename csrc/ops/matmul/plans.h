// A plan for each kernel family. Costs are in microseconds, and a plan has no variant where the
// family cannot do the product. The result is not empty, and row-major if it can be.
#pragma once

#include "kernels/matmul.h"
#include "kernels/matmul_tiny.h"
#include "kernels/matmul_tma.h"
#include "kernels/mv.h"
#include "ops/matmul/product.h"
#include "ops/split_sums.h"
#include "runtime/launch.h"

namespace gems::ops::matmul {

using runtime::Plan;
using runtime::Target;

// Any product.
Plan<kernels::MatmulTiny> plan_tiny(const Target& target, const Product& product);
// Any with one column.
Plan<kernels::Mv> plan_vectors(const Target& target, const Product& product);
// Any in fp16, bf16 or fp32 with K > 0.
Plan<kernels::Matmul> plan_pointers(const Target& target, const Product& product);
// Those of them that TMA can address. In fp32 it rounds the operands to TF32.
Plan<kernels::MatmulTma> plan_tma(const Target& target, const Product& product);
// Those of them whose K is one step. It is exact in fp32.
Plan<kernels::MatmulStrips> plan_strips(const Target& target, const Product& product);

template <class Kernel>
void run(const Target& target, const Product& product, Plan<Kernel>& plan) {
  if constexpr (requires { plan.args.out_partials; }) {
    const SplitSums sums(product.results(), plan.grid[1], product.dtype(), target.device);
    plan.args.out_partials = sums.partials();
    runtime::launch(target, plan);
    if (sums.needed()) {
      finish(target, {product.out.data, product.out_dims(), sums});
    }
  } else {
    runtime::launch(target, plan);
  }
}

}  // namespace gems::ops::matmul
