#include "kernels/matmul.h"
#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::Matmul;

Tiling tiling_of(const Matmul::Config& config, const Product& product) {
  Tiling tiling = Tiling::of(config);
  if (config.bf16x6) {
    tiling.math = Tiling::kBf16x6;
  } else if (config.block_k == 1 || product.element_bytes() > 2) {
    tiling.math = Tiling::kFma;
  }
  tiling.a.vector = config.a_vector;
  tiling.b.vector = config.b_vector;
  tiling.out.vector = config.out_vector;
  return tiling;
}

void run(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<Matmul> plan{tactic.variant<Matmul>(), arguments_for<Matmul::Args>(product)};
  const Tiling tiling = Tiling::of(plan.variant->config);
  plan.args.order = tiling.order(product);
  plan.args.chunk = tactic.split.chunk;
  plan.grid = {tiling.tiles(product), tactic.split.count};
  launch_split(target, product, plan, product.out_dims());
}

}  // namespace

void offer_pointers(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const auto args = arguments_for<Matmul::Args>(product);
  runtime::for_each_variant<Matmul>(target, args, [&](const auto& variant) {
    const Tiling tiling = tiling_of(variant.config, product);
    const Index tiles = tiling.tiles(product), steps = tiling.steps(product);
    // BF16x6 is symmetric only where it mirrors.
    const bool suits =
        product.is_gram ? tiling.is_triangle || !variant.config.bf16x6 : !tiling.is_triangle;
    if (!suits || (variant.index32 && std::max(tiles, steps) >= runtime::kIndex32Limit)) {
      return;
    }
    const Tactic whole{run, &variant, {steps, 1}, 0, tiling.math == Tiling::kFma ? tiling.k : 1};
    const Work totals = tiling.totals(product);
    if (variant.config.split_k) {
      offers.add_splits(whole, totals, tiles);
    } else {
      const Index occupancy = runtime::occupancy(target, variant);
      offers.add(whole, runtime::scheduled(target, totals, tiles, steps, occupancy));
    }
  });
}

}  // namespace gems::ops::matmul
