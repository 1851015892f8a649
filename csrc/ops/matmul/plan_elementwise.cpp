// The two kernels that number a product's results in one flat index, and so span its batches.
#include <cmath>
#include <span>

#include "kernels/matmul_dots.h"
#include "kernels/matmul_tiny.h"
#include "ops/matmul/plans.h"
#include "runtime/footprint.h"

namespace gems::ops::matmul {
namespace {

using kernels::MatmulDots;
using kernels::MatmulTiny;
using runtime::ceil_div;
using runtime::Dims;
using runtime::Footprint;
using runtime::kWarpSize;

// Which of a result's coordinates changes from lane to lane.
enum Order { kByColumns, kByBatches };

// From a flat index to (batch, row, column).
Dims coordinates(const Product& product, Index order) {
  Dims dims{
      {{product.columns, {0, 0, 1}}, {product.rows, {0, 1, 0}}, {product.batches, {1, 0, 0}}}};
  if (order == kByBatches) {
    std::rotate(&dims[0], &dims[2], &dims[3]);
  }
  return dims;
}

// From a flat index to the offsets in a, b and the result, as `finish` wants the last.
enum Role { kA, kB, kOut };
Dims offsets(const Product& product, Index order) {
  Dims dims = coordinates(product, order);
  for (runtime::Dim& dim : std::span(dims).first(3)) {
    const auto [batch, row, column] = dim.strides;
    const auto along = [batch](const Batch& tensor, Index rows, Index columns) {
      return batch * tensor.batch_stride + rows * tensor.row_stride +
             columns * tensor.column_stride;
    };
    dim.strides = {along(product.a, row, 0), along(product.b, 0, column),
                   along(product.out, row, column)};
  }
  return dims;
}

template <class Args>
Args describe(const Product& product, Index order) {
  auto args = arguments_for<Args>(product);
  args.count = product.results();
  args.order = coordinates(product, order);
  args.conjugate_a = product.conjugate_a;
  args.conjugate_b = product.conjugate_b;
  return args;
}

// What a program reads in one step, and a warp in one access.
struct Reads {
  Index results, terms;
  Index warp_results, warp_terms;
};

Work totals(const Product& product, const Dims& dims, Reads reads) {
  const auto results = static_cast<double>(product.results());
  const Index size_k = std::max<Index>(product.size_k, 1);
  const auto add = [&](Work& work, Role role, Index terms, Index stride) {
    const auto footprint = [&](Index some_results, Index some_terms) {
      return Footprint(product.element_bytes(), dims, role, some_results)
          .by(std::min(some_terms, terms), stride);
    };
    work.l2_bytes += std::ceil(results / reads.results) * ceil_div(terms, reads.terms) *
                     footprint(reads.results, reads.terms).bytes();
    work.requests += std::ceil(results / reads.warp_results) * ceil_div(terms, reads.warp_terms) *
                     footprint(reads.warp_results, reads.warp_terms).lines();
  };
  Work work{.operations = results * size_k};
  add(work, kA, size_k, product.a.column_stride);
  add(work, kB, size_k, product.b.row_stride);
  add(work, kOut, 1, 0);
  return work;
}

void run_tiny(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulTiny> plan{tactic.variant<MatmulTiny>(),
                        describe<MatmulTiny::Args>(product, tactic.order)};
  plan.grid[0] = ceil_div(plan.args.count, plan.variant->config.block);
  runtime::launch(target, plan);
}

void run_dots(const Target& target, const Product& product, const Tactic& tactic) {
  Plan<MatmulDots> plan{tactic.variant<MatmulDots>(),
                        describe<MatmulDots::Args>(product, tactic.order)};
  plan.args.chunk = tactic.split.chunk;
  plan.grid = {ceil_div(plan.args.count, plan.variant->config.block), tactic.split.count};
  launch_split(target, product, plan, offsets(product, tactic.order));
}

void offer_in(const Offers& offers, Order order, std::string_view note) {
  const auto& [target, product] = std::tie(offers.target, offers.product);
  const Dims dims = offsets(product, order);
  const auto tiny = describe<MatmulTiny::Args>(product, order);
  runtime::for_each_variant<MatmulTiny>(target, tiny, [&](const auto& variant) {
    const Index block = variant.config.block;
    const Index steps = ceil_div(product.size_k, variant.config.unroll);
    // L1 keeps a line for about as many terms as it has.
    const Reads reads{block, runtime::kLineBytes / product.element_bytes(), kWarpSize, 1};
    offers.add({run_tiny, &variant, {steps, 1}, order, variant.config.unroll},
               runtime::scheduled(target, totals(product, dims, reads), ceil_div(tiny.count, block),
                                  steps, runtime::occupancy(target, variant)),
               note);
  });
  const auto dots = describe<MatmulDots::Args>(product, order);
  runtime::for_each_variant<MatmulDots>(target, dots, [&](const auto& variant) {
    const MatmulDots::Config& tile = variant.config;
    const Reads reads = tile.run ? Reads{tile.block, tile.block_k, 1, kWarpSize * tile.run}
                                 : Reads{tile.block, tile.block_k, kWarpSize, 1};
    offers.add_splits({run_dots, &variant, {ceil_div(product.size_k, tile.block_k), 1}, order},
                      totals(product, dims, reads), ceil_div(dots.count, tile.block), note);
  });
}

}  // namespace

void offer_elementwise(const Offers& offers) {
  const Product& product = offers.product;
  offer_in(offers, kByColumns, {});
  if ((product.a.interleaves_batches() || product.b.interleaves_batches()) &&
      product.results() > product.batches) {
    offer_in(offers, kByBatches, "lanes across the batches");
  }
}

}  // namespace gems::ops::matmul
