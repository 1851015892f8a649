#include "kernels/matmul_tma.h"
#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulStrips;
using kernels::MatmulTma;
using runtime::ceil_div;
using runtime::Descriptor;

// The bias goes to TMA if that can address it. Otherwise the guards ask for a row.
template <class Args>
Args described(const Product& product) {
  auto args = arguments_for<Args>(product);
  args.out_tiles = as_descriptor(product.out, product.batches, product.rows, product.columns);
  const Descriptor tiles =
      as_descriptor(product.bias, product.batches, product.rows, product.columns);
  if (!product.bias.column_major() && tiles.encodable()) {
    args.bias_tiles = tiles;
    args.bias = {};
  }
  return args;
}

template <class Config>
Tiling tiling_of(const Config& config, const Product& product, double fp32_math) {
  Tiling tiling = Tiling::of(config);
  tiling.out.vector = config.tma_store ? 0 : runtime::kVectorBytes / product.element_bytes();
  tiling.math = product.dtype() == at::kFloat ? fp32_math : Tiling::kTensorCores;
  return tiling;
}

// Splits each column of tiles among programs, for the least waves times tiles per program.
Split cut_strips(const Target& target, const Product& product,
                 const runtime::Variant<MatmulStrips>& variant) {
  constexpr double kStartUpTiles = 1.5;
  const Tiling tiling = Tiling::of(variant.config);
  const Index down = ceil_div(product.rows, tiling.m), strips = tiling.tiles(product) / down;
  const Index wave = runtime::occupancy(target, variant) * target.multiprocessors;
  const auto time = [&](Split split) {
    return ceil_div(strips * split.count, wave) * (split.chunk + kStartUpTiles);
  };
  Split best{down, 1};
  for (Index splits = 2; splits <= std::min(down, wave); splits *= 2) {
    const Index chunk = ceil_div(down, splits);
    const Split split{chunk, ceil_div(down, chunk)};
    best = time(split) < time(best) ? split : best;
  }
  return best;
}

void run_tiles(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulTma> plan{tactic.variant<MatmulTma>(), described<MatmulTma::Args>(product)};
  const Tiling tiling = Tiling::of(plan.variant->config);
  plan.args.tiles = tiling.tiles(product);
  plan.args.order = tiling.order(product);
  plan.grid[0] =
      std::min(plan.args.tiles, runtime::occupancy(target, *plan.variant) * target.multiprocessors);
  runtime::launch(target, plan);
}

MatmulStrips::Args strips_arguments(const Product& product) {
  auto args = described<MatmulStrips::Args>(product);
  args.a_terms = product.a;
  args.b_terms = product.b;
  return args;
}

// The tactic's `chunk` is the tiles in a strip.
void run_strips(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulStrips> plan{tactic.variant<MatmulStrips>(), strips_arguments(product)};
  const Index chunk = tactic.split.chunk;
  const Index across = ceil_div(product.columns, plan.variant->config.block_n);
  const Index down = ceil_div(product.rows, plan.variant->config.block_m * chunk);
  plan.args.chunk = chunk;
  plan.args.order[0] = {across, {0, 0, 1}};
  plan.args.order[1] = {down, {0, chunk, 0}};
  plan.args.order[2] = {product.batches, {1, 0, 0}};
  plan.grid[0] = across * down * product.batches;
  runtime::launch(target, plan);
}

}  // namespace

// A persistent program counts as a program for each of its tiles.
void offer_tma(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const auto args = described<MatmulTma::Args>(product);
  runtime::for_each_variant<MatmulTma>(target, args, [&](const auto& variant) {
    if (Tiling::of(variant.config).suits_descriptors(product)) {
      const Tiling tiling = tiling_of(variant.config, product, Tiling::kTf32);
      const Index steps = tiling.steps(product);
      offers.add({run_tiles, &variant, {steps, 1}},
                 runtime::scheduled(target, tiling.totals(product), tiling.tiles(product), steps,
                                    runtime::occupancy(target, variant)));
    }
  });
}

void offer_strips(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  runtime::for_each_variant<MatmulStrips>(
      target, strips_arguments(product), [&](const auto& variant) {
        if (product.size_k <= variant.config.block_k &&
            Tiling::of(variant.config).suits_descriptors(product)) {
          Tiling tiling = tiling_of(variant.config, product, Tiling::kBf16x6);
          const Split strips = cut_strips(target, product, variant);
          tiling.strip = strips.chunk;
          const Index programs =
              tiling.tiles(product) / ceil_div(product.rows, tiling.m) * strips.count;
          offers.add({run_strips, &variant, {strips.chunk, 1}},
                     runtime::scheduled(target, tiling.totals(product), programs, strips.chunk,
                                        runtime::occupancy(target, variant)));
        }
      });
}

}  // namespace gems::ops::matmul
