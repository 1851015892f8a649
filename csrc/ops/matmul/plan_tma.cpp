#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulStrips;
using kernels::MatmulTma;
using runtime::ceil_div;
using runtime::Descriptor;
using runtime::Split;

// As it lies in memory. A matrix that every batch shares is a batch of one.
Descriptor describe(const Batch& tensor, Index batches, Index rows, Index columns) {
  if (tensor.column_major()) {
    return describe(tensor.transposed(), batches, columns, rows);
  }
  const bool shared = tensor.batch_stride == 0;
  return {
      tensor.data,
      {shared ? 1 : batches, rows, columns},
      {shared ? tensor.row_stride : tensor.batch_stride, tensor.row_stride, tensor.column_stride}};
}

// The bias goes to TMA if that can address it. Otherwise the guards ask for a row.
template <class Args>
Args described(const Product& product) {
  Args args;
  args.out = product.out;
  args.out_tiles = describe(product.out, product.batches, product.rows, product.columns);
  args.a = describe(product.a, product.batches, product.rows, product.size_k);
  args.b = describe(product.b, product.batches, product.size_k, product.columns);
  const Descriptor tiles = describe(product.bias, product.batches, product.rows, product.columns);
  if (!product.bias.column_major() && tiles.encodable()) {
    args.bias_tiles = tiles;
  } else {
    args.bias = product.bias;
  }
  args.alpha = product.alpha;
  args.beta = product.beta;
  args.rows = product.rows;
  args.columns = product.columns;
  args.size_k = product.size_k;
  return args;
}

// A descriptor does not say which way round it is, so the guards cannot check this.
template <class Config>
bool suits(const Config& config, const Product& product) {
  return config.a_transposed == product.a.column_major() &&
         config.b_transposed == product.b.column_major() && !product.out.column_major() &&
         Tiling::of(config).tiles(product) < runtime::kIndex32Limit;
}

template <class Config>
Tiling tiling_of(const Config& config) {
  Tiling tiling = Tiling::of(config);
  tiling.out = config.tma_store ? Tiling::Access::kTma : Tiling::Access::kVectors;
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

}  // namespace

Plan<MatmulTma> plan_tma(const Target& target, const Product& product) {
  Plan<MatmulTma> plan{nullptr, described<MatmulTma::Args>(product)};
  plan.choose(
      target,
      [&](const auto& variant) {
        const Tiling tiling = tiling_of(variant.config);
        return tiling.microseconds(target, variant, product, {tiling.steps(product), 1});
      },
      [&](const auto& variant) { return suits(variant.config, product); });
  if (plan.variant) {
    const Tiling tiling = Tiling::of(plan.variant->config);
    plan.args.tiles = tiling.tiles(product);
    plan.args.order = tiling.order(product);
    plan.grid[0] = std::min(plan.args.tiles,
                            runtime::occupancy(target, *plan.variant) * target.multiprocessors);
  }
  return plan;
}

Plan<MatmulStrips> plan_strips(const Target& target, const Product& product) {
  Plan<MatmulStrips> plan{nullptr, described<MatmulStrips::Args>(product)};
  auto& args = plan.args;
  args.a_terms = product.a;
  args.b_terms = product.b;
  plan.choose(
      target,
      [&](const auto& variant) {
        Tiling tiling = tiling_of(variant.config);
        tiling.strip = cut_strips(target, product, variant).chunk;
        if (product.dtype() == at::kFloat) {
          tiling.math = Tiling::Math::kBf16x6;
        }
        return tiling.microseconds(target, variant, product, {1, 1});
      },
      [&](const auto& variant) {
        return product.size_k <= variant.config.block_k && suits(variant.config, product);
      });
  if (plan.variant) {
    const Index across = ceil_div(product.columns, plan.variant->config.block_n);
    const Split split = cut_strips(target, product, *plan.variant);
    args.chunk = split.chunk;
    args.order[0] = {across, {0, 0, 1}};
    args.order[1] = {split.count, {0, split.chunk, 0}};
    args.order[2] = {product.batches, {1, 0, 0}};
    plan.grid[0] = across * split.count * product.batches;
  }
  return plan;
}

}  // namespace gems::ops::matmul
