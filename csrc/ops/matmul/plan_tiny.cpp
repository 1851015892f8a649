#include "ops/matmul/plans.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulTiny;

// The cache lines that a warp's loads of one term touch, which the L1 cache serves one a cycle.
double lines_per_term(const Product& product) {
  const auto share_of_a_line = [&](Index stride) {
    return std::min(1.0,
                    static_cast<double>(stride) * product.element_bytes() / runtime::kLineBytes);
  };
  const double columns = std::min<Index>(product.columns, runtime::kWarpSize);
  return runtime::kWarpSize / columns * share_of_a_line(product.a.row_stride) +
         columns * share_of_a_line(product.b.column_stride);
}

}  // namespace

Plan<MatmulTiny> plan_tiny(const Target& target, const Product& product) {
  // In cycles, fitted to sweeps on an H200.
  constexpr double kPerWarp = 26, kLeastPerTerm = 6, kStepWait = 200, kProgramWait = 1000;

  Plan<MatmulTiny> plan{nullptr, arguments_for<MatmulTiny::Args>(product)};
  auto& args = plan.args;
  args.count = product.results();
  args.order[0] = {product.columns, {0, 0, 1}};
  args.order[1] = {product.rows, {0, 1, 0}};
  args.order[2] = {product.batches, {1, 0, 0}};
  args.conjugate_a = product.conjugate_a;
  args.conjugate_b = product.conjugate_b;
  const double warps_per_sm =
      static_cast<double>(args.count) / runtime::kWarpSize / target.multiprocessors;
  const double per_term = std::max(kLeastPerTerm, lines_per_term(product));
  plan.choose(target, [&](const auto& variant) {
    const Index unroll = variant.config.unroll, steps = runtime::ceil_div(product.size_k, unroll);
    const double cycles =
        warps_per_sm * (kPerWarp + per_term * steps * unroll) + steps * kStepWait + kProgramWait;
    return cycles * runtime::prefer_index32(variant) / runtime::kCyclesPerMicrosecond;
  });
  plan.grid[0] = runtime::ceil_div(args.count, plan.variant->config.block);
  return plan;
}

}  // namespace gems::ops::matmul
