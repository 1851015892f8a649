// The kernels that move a 16-bit matrix with odd rows by vectors: the result, or else a.
#include "kernels/matmul_odd.h"
#include "ops/matmul/plans.h"
#include "ops/matmul/tiling.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulOddColumns;
using kernels::MatmulOddOut;
using kernels::MatmulOddRows;
using runtime::ceil_div;

constexpr Index kElementBytes = 2, kVector = runtime::kVectorBytes / kElementBytes;
constexpr Index kShortestRow = 2 * kVector;  // so that it holds a whole vector, wherever it starts

// Whether its rows are whole, aligned vectors.
bool has_vectors(const Batch& tensor, Index columns) {
  return tensor.column_stride == 1 && tensor.data.address % runtime::kVectorBytes == 0 &&
         (tensor.batch_stride | tensor.row_stride | columns) % kVector == 0;
}

template <class Args>
Args describe(const Product& product) {
  auto args = arguments_for<Args>(product);
  args.b_tiles = as_descriptor(product.b, product.batches, product.size_k, product.columns);
  return args;
}

// From a program's number to its batch, its first row, and a multiple of `step`, of which there are
// `across`. The residue classes of one block of rows run together, since they share DRAM's pages.
template <class Config>
runtime::Dims order_of(const Config& tile, const Product& product, Index across, Index step) {
  Index classes = 1;
  if constexpr (requires { tile.classes; }) {
    classes = tile.classes;
  }
  const Index block = tile.block_m * classes;
  return {{{classes, {0, 1, 0}},
           {across, {0, 0, step}},
           {ceil_div(product.rows, block), {0, block, 0}},
           {product.batches, {1, 0, 0}}}};
}

Index programs(const runtime::Dims& order) {
  return order[0].size * order[1].size * order[2].size * order[3].size;
}

// Each program takes `steps`, with a tile of b in each. `scalars` are the elements moved singly.
template <class Kernel>
Work work_of(const Target& target, const Product& product, const runtime::Variant<Kernel>& variant,
             Index count, Index steps, double odd_bytes, double scalars) {
  const auto& tile = variant.config;
  const double loads = 1.0 * count * steps;
  const Work totals{
      .operations = loads * tile.block_m * tile.block_n * tile.block_k * Tiling::kTensorCores,
      .l2_bytes = odd_bytes + loads * tile.block_k * tile.block_n * kElementBytes,
      .cut_bytes = odd_bytes,
      .requests =
          (scalars + (product.bias.data.address ? loads * tile.block_m * tile.block_n : 0)) /
          runtime::kWarpSize};
  return runtime::scheduled(target, totals, count, steps, runtime::occupancy(target, variant));
}

MatmulOddOut::Args describe_odd_out(const Product& product) {
  auto args = describe<MatmulOddOut::Args>(product);
  args.a_is_aligned = has_vectors(product.a, product.size_k);
  return args;
}

// The tiles of a row, at its greatest shift.
Index tiles_across(const MatmulOddOut::Config& tile, const Product& product) {
  return ceil_div(product.columns + tile.classes - kVector, tile.block_n);
}

runtime::Dims order_of(const MatmulOddOut::Config& tile, const Product& product, Index chunk) {
  return order_of(tile, product, ceil_div(tiles_across(tile, product), chunk), chunk);
}

void run_odd_out(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulOddOut> plan{tactic.variant<MatmulOddOut>(), describe_odd_out(product)};
  plan.args.chunk = tactic.split.chunk;
  plan.args.order = order_of(plan.variant->config, product, tactic.split.chunk);
  plan.grid[0] = programs(plan.args.order);
  runtime::launch(target, plan);
}

void offer_odd_out(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const MatmulOddOut::Args args = describe_odd_out(product);
  runtime::for_each_variant<MatmulOddOut>(target, args, [&](const auto& variant) {
    const MatmulOddOut::Config& tile = variant.config;
    const Index across = tiles_across(tile, product);
    const Index strips = programs(order_of(tile, product, across));
    if (product.size_k > tile.block_k || strips * across >= runtime::kIndex32Limit) {
      return;
    }
    const Index occupancy = runtime::occupancy(target, variant);
    for (const Split parts : runtime::splits_to_offer(target, across, strips, occupancy)) {
      const double scalars =
          args.a_is_aligned ? 0
                            : 1.0 * product.batches * product.rows * product.size_k * parts.count;
      offers.add({run_odd_out, &variant, {parts.chunk, 1}},
                 work_of(target, product, variant, strips * parts.count, parts.chunk,
                         1.0 * product.results() * kElementBytes, scalars),
                 parts.count > 1 ? c10::str(parts.count, " parts") : "");
    }
  });
}

// The tactic's `order` says which operand is the odd one.
enum Odd { kA, kB };

template <class Kernel>
typename Kernel::Args describe_odd_a(const Product& product) {
  auto args = describe<typename Kernel::Args>(product);
  args.out_is_aligned = has_vectors(product.out, product.columns);
  if constexpr (std::is_same_v<Kernel, MatmulOddColumns>) {
    args.b_tiles.data = args.b_tiles.data.advanced(product.b.row_stride);
    args.b_tiles.sizes[1] -= 2;
  }
  return args;
}

template <class Config>
runtime::Dims order_of(const Config& tile, const Product& product) {
  return order_of(tile, product, ceil_div(product.columns, tile.block_n), tile.block_n);
}

template <class Kernel>
void run_odd_a(const Target& target, const Product& given, const Tactic& tactic) {
  const Product product = tactic.order == kA ? given : given.transposed();
  Plan<Kernel> plan{tactic.variant<Kernel>(), describe_odd_a<Kernel>(product)};
  plan.args.order = order_of(plan.variant->config, product);
  plan.grid[0] = programs(plan.args.order);
  runtime::launch(target, plan);
}

template <class Kernel>
void offer_odd_a(const Offers& offers, const Product& product, Odd odd) {
  const auto args = describe_odd_a<Kernel>(product);
  runtime::for_each_variant<Kernel>(offers.target, args, [&](const auto& variant) {
    const runtime::Dims order = order_of(variant.config, product);
    const Index steps = ceil_div(product.size_k, variant.config.block_k);
    const double elements = 1.0 * product.batches * product.rows * product.size_k * order[1].size;
    if (programs(order) < runtime::kIndex32Limit) {
      offers.add({run_odd_a<Kernel>, &variant, {steps, 1}, odd},
                 work_of(offers.target, product, variant, programs(order), steps,
                         elements * kElementBytes, args.out_is_aligned ? 0 : product.results()),
                 odd == kB ? "transposed" : "");
    }
  });
}

void offer_odd_operand(const Offers& offers, const Product& product, Odd odd) {
  const Batch& a = product.a;
  if (product.bias.data.address || product.size_k < kShortestRow || product.b.column_major()) {
    return;
  }
  if (a.column_stride == 1 && !has_vectors(a, product.size_k)) {
    offer_odd_a<MatmulOddRows>(offers, product, odd);
  } else if (a.column_stride >= kShortestRow && !has_vectors(a.transposed(), product.rows)) {
    offer_odd_a<MatmulOddColumns>(offers, product, odd);
  }
}

}  // namespace

void offer_odd(const Offers& offers) {
  const Product& product = offers.product;
  if (product.b.column_major() && product.columns >= kShortestRow &&
      !has_vectors(product.out, product.columns)) {
    offer_odd_out(offers);
  }
  // A row's order of summation depends on its class, which would spoil a symmetry.
  if (!product.is_gram) {
    offer_odd_operand(offers, product, kA);
    offer_odd_operand(offers, product.transposed(), kB);
  }
}

}  // namespace gems::ops::matmul
