#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::Matmul;
using runtime::Split;

Tiling tiling_of(const Matmul::Config& config, const Product& product) {
  const auto access = [](Index vector) {
    return vector > 2 ? Tiling::Access::kVectors : Tiling::Access::kScalars;
  };
  Tiling tiling = Tiling::of(config);
  if (config.bf16x6) {
    tiling.math = Tiling::Math::kBf16x6;
  } else if (config.block_k == 1 || product.dtype() == at::kFloat) {
    tiling.math = Tiling::Math::kFma;
  }
  tiling.a = access(config.a_vector);
  tiling.b = access(config.b_vector);
  tiling.out = access(config.out_vector);
  return tiling;
}

// The least K for one split, at which its fp32 partial sums are a twelfth of the bytes it reads.
Index min_terms_per_split(const Product& product) {
  constexpr double kShare = 1 / 12.0;
  const double sums = sizeof(float) * static_cast<double>(product.results());
  return static_cast<Index>(sums / kShare / product.bytes_per_term()) + 1;
}

// Uses split-K where the tiles are too few to fill the GPU, if that pays.
std::pair<Split, double> arrange(const Target& target, const Product& product,
                                 const runtime::Variant<Matmul>& variant) {
  constexpr double kProgramsPerSm = 2;
  constexpr Index kMinSteps = 4;
  const Tiling tiling = tiling_of(variant.config, product);
  const auto priced = [&](Split split) {
    return std::pair(split, tiling.microseconds(target, variant, product, split));
  };
  const auto whole = priced({tiling.steps(product), 1});
  if (!variant.config.split_k) {
    return whole;
  }
  const Index min_steps =
      std::max(kMinSteps, runtime::ceil_div(min_terms_per_split(product), tiling.k));
  const Index most_splits = std::max<Index>(tiling.steps(product) / min_steps, 1);
  const auto split = priced(
      runtime::split_loop(target, tiling.steps(product), tiling.tiles(product), kProgramsPerSm,
                          runtime::ceil_div(tiling.steps(product), most_splits)));
  return split.second < whole.second || runtime::forced_programs_per_sm() ? split : whole;
}

}  // namespace

Plan<Matmul> plan_pointers(const Target& target, const Product& product) {
  Plan<Matmul> plan{nullptr, arguments_for<Matmul::Args>(product)};
  plan.args.rows = product.rows;
  plan.args.columns = product.columns;
  plan.choose(
      target,
      [&](const auto& variant) {
        return arrange(target, product, variant).second * runtime::prefer_index32(variant);
      },
      [&](const auto& variant) {
        return !variant.index32 ||
               Tiling::of(variant.config).tiles(product) < runtime::kIndex32Limit;
      });
  const Tiling tiling = Tiling::of(plan.variant->config);
  const Split split = arrange(target, product, *plan.variant).first;
  plan.args.order = tiling.order(product);
  plan.args.chunk = split.chunk;
  plan.grid = {tiling.tiles(product), split.count};
  return plan;
}

}  // namespace gems::ops::matmul
