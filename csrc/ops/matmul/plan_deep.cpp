#include "kernels/matmul_deep.h"
#include "ops/matmul/tail.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulDeep;

void run(const Target& target, const Product& product, const Tactic& tactic) {
  const Plan<MatmulDeep> plan{tactic.variant<MatmulDeep>(),
                              arguments_for<MatmulDeep::Args>(product)};
  Tail(target, product, Tiling::of(plan.variant->config), tactic).launch(plan);
}

}  // namespace

void offer_deep(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const auto args = arguments_for<MatmulDeep::Args>(product);
  runtime::for_each_variant<MatmulDeep>(target, args, [&](const auto& variant) {
    Tiling tiling = Tiling::of(variant.config);
    tiling.out.vector = variant.config.out_vector;
    if (tiling.suits_descriptors(product) && (product.is_gram || !tiling.is_triangle)) {
      offer_tails(offers, offers.start(), {run, &variant}, tiling, tiling.totals(product));
    }
  });
}

}  // namespace gems::ops::matmul
