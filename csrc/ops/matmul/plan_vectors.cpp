#include "kernels/mv.h"
#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::Mv;

Mv::Args describe(const Product& product) {
  Mv::Args args;
  args.out = product.out.data;
  args.matrix = product.a.data;
  args.vector = product.b.data;
  args.rows = product.rows;
  args.columns = product.size_k;
  args.out_batch_stride = product.out.batch_stride;
  args.out_stride = product.out.row_stride;
  args.matrix_batch_stride = product.a.batch_stride;
  args.row_stride = product.a.row_stride;
  args.column_stride = product.a.column_stride;
  // A single row or column is contiguous whichever way the variant's lanes run.
  if (product.size_k == 1 && args.row_stride != 1) {
    args.column_stride = 1;
  } else if (product.rows == 1 && args.column_stride != 1) {
    args.row_stride = 1;
  }
  args.vector_batch_stride = product.b.batch_stride;
  args.vector_stride = product.b.row_stride;
  args.conjugate_matrix = product.conjugate_a;
  args.conjugate_vector = product.conjugate_b;
  args.scaled = product.bias.data.address || product.alpha.real != 1 || product.alpha.imag != 0;
  args.alpha = product.alpha;
  args.beta = product.beta;
  args.bias = product.bias.data;
  args.bias_batch_stride = product.bias.batch_stride;
  args.bias_stride = product.bias.row_stride;
  return args;
}

Tiling tiling_of(const Mv::Config& config) {
  const bool by_rows = config.by_rows != 0;
  return {.m = config.block_m,
          .n = 1,
          .k = config.block_k * config.unroll,
          .a = {config.vector, !by_rows},
          .b = {by_rows ? config.vector : 1, true},
          .out = {1, true},
          .math = Tiling::kFma};
}

void run(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<Mv> plan{tactic.variant<Mv>(), describe(product)};
  plan.args.chunk = tactic.split.chunk;
  plan.grid = {tiling_of(plan.variant->config).tiles(product), tactic.split.count};
  launch_split(target, product, plan, product.out_dims());
}

}  // namespace

void offer_vectors(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  runtime::for_each_variant<Mv>(target, describe(product), [&](const auto& variant) {
    const Tiling tiling = tiling_of(variant.config);
    offers.add_splits({run, &variant, {tiling.steps(product), 1}, 0, variant.config.unroll},
                      tiling.totals(product), tiling.tiles(product));
  });
}

}  // namespace gems::ops::matmul
