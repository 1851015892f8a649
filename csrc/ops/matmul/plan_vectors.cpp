#include "ops/matmul/plans.h"
#include "ops/reduction.h"

namespace gems::ops::matmul {
namespace {

using kernels::Mv;
using runtime::ceil_div;

// A second launch takes as long as this many steps of a program.
constexpr Index kFewSteps = 2;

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

Reduction::Tile tile_of(const Mv::Config& config, const Mv::Args& args, Index element_bytes) {
  const Index columns = config.block_k * config.unroll;
  if (config.by_rows) {
    return {config.block_m, columns, config.block_k, config.vector};
  }
  const auto in_lines = [&](Index count) {
    return count * element_bytes % runtime::kLineBytes == 0;
  };
  const bool whole_lines = args.matrix.address % runtime::kLineBytes == 0 &&
                           in_lines(args.column_stride) && in_lines(config.block_m);
  // Short columns lie end to end, so the programs that share their sectors run together.
  constexpr Index kShortColumnBytes = 512;
  const bool shares_ends =
      config.vector == 1 && args.column_stride * element_bytes < kShortColumnBytes;
  return {config.block_m, columns, config.block_m, config.vector, whole_lines || shares_ends};
}

// Vector loads do best in one wave that is not quite full: about three programs, of 12 to 24 warps
// in all. Scalar loads need the 24, in two programs or more, to keep enough bytes in flight.
double programs_per_sm(const Target& target, const runtime::Variant<Mv>& variant, Index tiles) {
  const Index fewest = 12 / variant.warps, most = 24 / variant.warps;
  if (variant.config.vector == 1) {
    return std::max<Index>(most, 2);
  }
  // split_loop rounds the number of splits down. The second term adds half a split, so that it
  // rounds to nearest instead. The wave has room for the extra programs.
  return std::clamp<Index>(3, fewest, most) + 0.5 * tiles / target.multiprocessors;
}

// What a column-major variant takes beyond Reduction::cost, as a multiple.
double column_major_cost(const Target& target, const runtime::Variant<Mv>& variant, Index programs,
                         Index steps) {
  // A program ends by summing across its threads, which matters where it has few steps. With many
  // steps what matters is a second wave that is mostly empty, and cannot saturate the memory.
  constexpr double kKeptColumnCost = 1 / 128.0, kIdleCost = 0.2;
  if (steps <= kFewSteps) {
    return 1 + kKeptColumnCost * variant.config.kept_columns;
  }
  const Index wave = runtime::occupancy(target, variant) * target.multiprocessors;
  const bool two_waves = ceil_div(programs, wave) == 2;
  return two_waves ? 1 + kIdleCost * (runtime::padding(programs, wave) - 1) : 1;
}

}  // namespace

Plan<Mv> plan_vectors(const Target& target, const Product& product) {
  constexpr Index kMinColumnsPerSplit = 16;     // or the second launch costs more than it saves
  constexpr double kSplitMicroseconds = 0.002;  // what each split adds to the second launch

  const Mv::Args args = describe(product);
  const Reduction problem{product.rows, product.size_k, product.batches, product.element_bytes(),
                          kMinColumnsPerSplit};
  const double ideal = std::max(problem.bytes(), 1.0) / runtime::kBytesPerMicrosecond;
  const auto arrange = [&](const runtime::Variant<Mv>& variant) {
    const Reduction::Tile tile = tile_of(variant.config, args, problem.element_bytes);
    const Index steps = ceil_div(problem.terms, tile.terms);
    return std::pair(
        tile,
        steps <= kFewSteps
            ? runtime::Split{steps, 1}
            : problem.split(target, tile, programs_per_sm(target, variant, problem.tiles(tile))));
  };
  Plan<Mv> plan{nullptr, args};
  plan.choose(target, [&](const auto& variant) {
    const auto [tile, split] = arrange(variant);
    const double more = variant.config.by_rows
                            ? 1
                            : column_major_cost(target, variant, problem.tiles(tile) * split.count,
                                                ceil_div(problem.terms, tile.terms));
    return ideal * problem.cost(target, tile, split) * runtime::prefer_index32(variant) * more +
           (split.count > 1 ? runtime::kLaunchMicroseconds + split.count * kSplitMicroseconds : 0);
  });
  const auto [tile, split] = arrange(*plan.variant);
  plan.args.chunk = split.chunk;
  plan.grid = {problem.tiles(tile), split.count};
  return plan;
}

}  // namespace gems::ops::matmul
