// The kernels that move a 16-bit matrix with odd rows by vectors: the result, or else a.
#include <numeric>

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
  const Index run = product.b.column_major() ? product.size_k : product.columns;
  args.b_run = product.b_is_packed ? packed_pitch(run, kElementBytes) : run;
  return args;
}

// From a program's number to its batch, its first row, and its place among `across`. The residue
// classes of one block of rows run together, since they share DRAM's pages.
template <class Config>
runtime::Dims order_of(const Config& tile, const Product& product, Index across) {
  Index classes = 1, block = tile.block_m - kVector;  // matmul_odd_columns' tiles overlap
  if constexpr (requires { tile.classes; }) {
    classes = tile.classes;
    block = tile.block_m * classes;
  }
  return {{{across, {0, 0, 1}},
           {classes, {0, 1, 0}},
           {ceil_div(product.rows, block), {0, block, 0}},
           {product.batches, {1, 0, 0}}}};
}

Index programs(const runtime::Dims& order) {
  return order[0].size * order[1].size * order[2].size * order[3].size;
}

// Each of `count` programs takes `steps`, with a tile of b in each. `totals` has the rest.
template <class Kernel>
Work work_of(const Target& target, const runtime::Variant<Kernel>& variant, Index count,
             Index steps, Work totals) {
  const auto& tile = variant.config;
  const double loaded = 1.0 * count * steps * tile.block_k * tile.block_n;
  totals.operations = loaded * tile.block_m * Tiling::kTensorCores;
  totals.l2_bytes += loaded * kElementBytes;
  return runtime::scheduled(target, totals, count, steps, runtime::occupancy(target, variant));
}

MatmulOddOut::Args describe_odd_out(const Product& product) {
  auto args = describe<MatmulOddOut::Args>(product);
  args.a_is_aligned = has_vectors(product.a, product.size_k);
  return args;
}

// The tactic's `order` is the number of programs that share a row.
void run_odd_out(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulOddOut> plan{tactic.variant<MatmulOddOut>(), describe_odd_out(product)};
  plan.args.order = order_of(plan.variant->config, product, tactic.order);
  plan.grid[0] = programs(plan.args.order);
  runtime::launch(target, plan);
}

void offer_odd_out(const Offers& offers) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const MatmulOddOut::Args args = describe_odd_out(product);
  const double results = 1.0 * product.results(), bytes = results * kElementBytes;
  const double a_elements = 1.0 * product.batches * product.rows * product.size_k;
  runtime::for_each_variant<MatmulOddOut>(target, args, [&](const auto& variant) {
    const MatmulOddOut::Config& tile = variant.config;
    const Index across = ceil_div(product.columns + tile.classes - kVector, tile.block_n);
    const Index strips = programs(order_of(tile, product, 1));
    if (product.size_k > tile.block_k || strips * across >= runtime::kIndex32Limit) {
      return;
    }
    const auto offer = [&](Index parts) {
      const double scalars =
          (args.a_is_aligned ? 0 : a_elements * parts) + (product.bias.data.address ? results : 0);
      const Work totals{.l2_bytes = bytes + a_elements * parts * kElementBytes,
                        .cut_bytes = bytes / parts,
                        .requests = scalars / runtime::kWarpSize};
      const Index steps = ceil_div(across, parts);
      offers.add({run_odd_out, &variant, {steps, 1}, parts},
                 work_of(target, variant, strips * parts, steps, totals),
                 parts > 1 ? c10::str(parts, " parts") : "");
    };
    // A few parts write DRAM in better order. More are for too few rows to fill the GPU.
    constexpr Index kFewParts = 3;
    for (Index parts = 1; parts <= std::min(kFewParts, across); ++parts) {
      offer(parts);
    }
    const Index occupancy = runtime::occupancy(target, variant);
    for (const Split parts : runtime::splits_to_offer(target, across, strips, occupancy)) {
      if (parts.count > kFewParts) {
        offer(parts.count);
      }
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
    args.classes = kVector / std::gcd(product.a.column_stride, kVector);
  }
  return args;
}

template <class Config>
runtime::Dims order_of(const Config& tile, const Product& product) {
  return order_of(tile, product, ceil_div(product.columns, tile.block_n));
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
    Index classes = 1;  // that a program takes in turn
    if constexpr (requires { args.classes; }) {
      classes = args.classes;
    }
    const Index steps = classes * ceil_div(product.size_k, classes * variant.config.block_k);
    const double bytes = 1.0 * product.batches * product.rows * product.size_k * kElementBytes;
    const double scalars = args.out_is_aligned ? 0 : product.results();
    const Work totals{.l2_bytes = bytes * order[0].size,
                      .cut_bytes = bytes,
                      .requests = scalars / runtime::kWarpSize};
    if (programs(order) < runtime::kIndex32Limit) {
      offers.add({run_odd_a<Kernel>, &variant, {steps, 1}, odd},
                 work_of(offers.target, variant, programs(order), steps, totals),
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
