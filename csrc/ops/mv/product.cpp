#include "ops/mv/product.h"

#include "kernels/mv.h"
#include "ops/reduction.h"
#include "runtime/launch.h"

namespace gems::ops::mv {
namespace {

using kernels::Mv;
using kernels::MvSum;
using runtime::ceil_div;
using runtime::Index;
using runtime::Plan;
using runtime::pointer_to;
using runtime::Target;

Mv::Args describe(const at::Tensor& out, const at::Tensor& matrix, const at::Tensor& vector) {
  Mv::Args args;
  args.out = pointer_to(out);
  args.matrix = pointer_to(matrix);
  args.vector = pointer_to(vector);
  args.rows = matrix.size(-2);
  args.columns = matrix.size(-1);
  args.out_stride = out.stride(-1);
  args.row_stride = matrix.stride(-2);
  args.column_stride = matrix.stride(-1);
  args.vector_stride = vector.stride(-1);
  if (out.dim() == 2 && out.size(0) > 1) {
    args.out_batch_stride = out.stride(0);
    args.matrix_batch_stride = matrix.stride(0);
    args.vector_batch_stride = vector.stride(0);
  }
  args.conjugate_matrix = matrix.is_conj();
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
  return {config.block_m, columns, config.block_m, config.vector, whole_lines};
}

// Vector loads do best in one wave that is not quite full: about three programs, of 12 to 24 warps
// in all. Scalar loads need the 24 to keep enough bytes in flight.
double programs_per_sm(const Target& target, const runtime::Variant<Mv>& variant, Index tiles) {
  const Index fewest = 12 / variant.warps, most = 24 / variant.warps;
  if (variant.config.vector == 1) {
    return most;
  }
  // Half a part more makes the split round to the nearest count, as the wave has room for that.
  return std::clamp<Index>(3, fewest, most) + 0.5 * tiles / target.multiprocessors;
}

Plan<Mv> plan_products(const Target& target, const Mv::Args& args, const Reduction& problem) {
  // A second launch takes about a microsecond: as long as reading this many bytes, or as this
  // many steps of a program.
  constexpr double kSecondLaunchBytes = 4.5e6;
  constexpr Index kFewSteps = 2;
  // A column-major program ends with a sum across its warps, which few steps do not pay for.
  constexpr double kUnpaidSumCost = 1.25;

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
    const bool unpaid = !variant.config.by_rows && problem.terms <= kFewSteps * tile.terms;
    return problem.cost(target, tile, split) * runtime::prefer_narrow(variant) *
               (unpaid ? kUnpaidSumCost : 1) +
           (split.parts > 1 ? kSecondLaunchBytes / problem.bytes() : 0);
  });
  const auto [tile, split] = arrange(*plan.variant);
  plan.args.chunk = split.chunk;
  plan.grid = {problem.tiles(tile), split.parts};
  return plan;
}

Plan<MvSum> plan_sums(const Target& target, const Mv::Args& first, const Partials& partials) {
  Plan<MvSum> plan;
  auto& args = plan.args;
  args.out = first.out;
  args.dims[0] = {first.rows, {0, 0, first.out_stride}};
  args.dims[1] = {partials.count() / first.rows, {0, 0, first.out_batch_stride}};
  args.out_partials = first.out_partials;
  args.count = partials.count();
  args.parts = partials.parts();
  args.part_stride = partials.part_stride();
  args.element_stride = partials.element_stride();
  plan.choose(target, runtime::prefer_narrow);
  args.width = partials.width(plan.variant->config);
  plan.grid[0] = ceil_div(args.count, args.width);
  return plan;
}

// The vector as the kernels should read it: its values in memory, times the sign that the
// matrix's memory lacks.
at::Tensor as_weights(const at::Tensor& vector, const at::Tensor& matrix) {
  if (matrix.is_neg()) {
    return vector.neg().resolve_conj();
  }
  // A strided or misaligned vector bars vector loads of a row-major matrix too. From this size
  // on, those gain more than a copy of the vector costs.
  constexpr Index kLargeMatrixBytes = 32 << 20, kManyRows = 64;
  const bool bars_vectors =
      matrix.stride(-1) == 1 && matrix.size(-2) >= kManyRows &&
      matrix.numel() >= kLargeMatrixBytes / matrix.element_size() &&
      (vector.stride(-1) != 1 || pointer_to(vector).address % runtime::kVectorBytes != 0);
  return bars_vectors || vector.is_conj() || vector.is_neg()
             ? vector.clone(at::MemoryFormat::Contiguous)
             : vector;
}

}  // namespace

void multiply(const Target& target, const at::Tensor& out, const at::Tensor& matrix,
              const at::Tensor& vector) {
  const at::Tensor weights = as_weights(vector, matrix);
  const Mv::Args args = describe(out, matrix, weights);
  constexpr Index kMinColumnsPerPart = 16;  // below this, adding up the parts takes the longer
  const Reduction problem{args.rows, args.columns, out.numel() / args.rows, out.element_size(),
                          kMinColumnsPerPart};
  Plan<Mv> plan = plan_products(target, args, problem);
  const Partials partials(out.numel(), plan.grid[1]);
  const at::Tensor scratch = partials.allocate(out.scalar_type(), out.device());
  plan.args.out_partials = pointer_to(scratch);
  plan.args.part_stride = partials.part_stride();
  plan.args.element_stride = partials.element_stride();

  runtime::launch(target, plan);
  if (partials.needed()) {
    runtime::launch(target, plan_sums(target, plan.args, partials));
  }
}

}  // namespace gems::ops::mv
