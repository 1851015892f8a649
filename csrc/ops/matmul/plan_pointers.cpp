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
  if (config.split) {
    tiling.math = Tiling::Math::kSplit;
  } else if (config.block_k == 1 || product.dtype() == at::kFloat) {
    tiling.math = Tiling::Math::kFma;
  }
  tiling.a = access(config.a_vector);
  tiling.b = access(config.b_vector);
  tiling.out = access(config.out_vector);
  return tiling;
}

// The fewest terms for a part, so that its fp32 sums take a twelfth of the bytes that it reads.
Index min_terms_per_part(const Product& product) {
  constexpr double kShare = 1 / 12.0;
  const double sums = sizeof(float) * static_cast<double>(product.results());
  return static_cast<Index>(sums / kShare / product.bytes_per_term()) + 1;
}

// Where tiles are too few for the GPU, the depth is split among programs if that pays.
std::pair<Split, double> arrange(const Target& target, const Product& product,
                                 const runtime::Variant<Matmul>& variant) {
  constexpr double kProgramsPerSm = 2;
  constexpr Index kMinSteps = 4;
  const Tiling tiling = tiling_of(variant.config, product);
  const auto priced = [&](Split split) {
    return std::pair(split, tiling.microseconds(target, variant, product, split));
  };
  const auto whole = priced({tiling.steps(product), 1});
  if (!variant.config.parts) {
    return whole;
  }
  const Index min_steps =
      std::max(kMinSteps, runtime::ceil_div(min_terms_per_part(product), tiling.k));
  const Index most_parts = std::max<Index>(tiling.steps(product) / min_steps, 1);
  const auto split = priced(
      runtime::split_loop(target, tiling.steps(product), tiling.tiles(product), kProgramsPerSm,
                          runtime::ceil_div(tiling.steps(product), most_parts)));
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
        return arrange(target, product, variant).second * runtime::prefer_narrow(variant);
      },
      [&](const auto& variant) {
        return !variant.narrow || Tiling::of(variant.config).tiles(product) < runtime::kNarrowLimit;
      });
  const Tiling tiling = Tiling::of(plan.variant->config);
  const Split split = arrange(target, product, *plan.variant).first;
  plan.args.order = tiling.order(product);
  plan.args.chunk = split.chunk;
  plan.grid = {tiling.tiles(product), split.parts};
  return plan;
}

}  // namespace gems::ops::matmul
