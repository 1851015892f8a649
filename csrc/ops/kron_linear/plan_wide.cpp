#include "dispatch/tensors.h"
#include "kernels/kron_linear_wide.h"
#include "ops/kron_linear/stacks.h"
#include "ops/pack.h"

namespace gems::ops::kron_linear {
namespace {

using kernels::KronLinearWide;
using runtime::ceil_div;
using Config = KronLinearWide::Config;
using Variant = runtime::Variant<KronLinearWide>;

// Each batch's tokens as one matrix. It has no data unless they lie end to end and fill the stacks.
runtime::Descriptor stacked(const Problem& problem, const Rows& tokens, Index rows, Index columns,
                            Index group, const Config& tile) {
  if (!tokens.is_dense(rows * columns) || group * rows != tile.rows) {
    return {};
  }
  return {tokens.data,
          {problem.batches, problem.tokens * rows, columns},
          {problem.tokens * tokens.stride, columns, 1}};
}

// a fits the mixer.
KronLinearWide::Args arguments(const Problem& problem, const Batch& b, const Config& tile) {
  auto args = arguments_for<KronLinearWide::Args>(problem);
  args.b = b;
  args.b_rows = problem.factors[1].rows;
  args.b_columns = problem.factors[1].columns;
  args.out = problem.y.matrices(args.a_rows, args.b_rows);
  args.bias = problem.bias.matrices(args.a_rows, args.b_rows);
  args.alpha = problem.alpha;
  args.beta = problem.beta;
  args.group = tokens_in_mixer(problem, tile.rows, tile.rows);
  args.tiles =
      ceil_div(args.tokens, tile.stacks * args.group) * ceil_div(args.b_rows, tile.block_n);
  if (tile.tma) {
    args.x_rows = stacked(problem, problem.x, args.a_columns, args.b_columns, args.group, tile);
    args.out_rows = stacked(problem, problem.y, args.a_rows, args.b_rows, args.group, tile);
    args.b_tiles = {
        b.data,
        {b.batch_stride ? problem.batches : 1, args.b_rows, args.b_columns},
        {b.batch_stride ? b.batch_stride : b.row_stride, b.row_stride, b.column_stride}};
  }
  return args;
}

// b, and the aligned row-major copy that the kernel reads where it cannot read b itself.
struct Packing {
  View source, copy;

  explicit Packing(const Problem& problem)
      : source(matmul::as_view(problem.factors[1].matrices, problem.batches,
                               problem.factors[1].rows, problem.factors[1].columns)),
        copy(View::fresh(source.sizes, problem.dtype())) {}
};

void run(const Target& target, const Problem& problem, const runtime::Program& program) {
  const Variant& variant = variant_of<KronLinearWide>(program);
  runtime::Plan<KronLinearWide> plan{
      &variant, arguments(problem, problem.factors[1].matrices, variant.config)};
  at::Tensor packed;
  if (!variant.accepts(plan.args)) {
    const Packing b(problem);
    packed =
        dispatch::allocate(c10::fromIntArrayRefSlow(b.copy.sizes), problem.dtype(), target.device);
    pack(target, View::of(packed), b.source);
    plan.args = arguments(problem, matmul::as_batch(packed), variant.config);
  }
  const Index occupancy = runtime::occupancy(target, variant);
  plan.grid = {problem.batches,
               runtime::split_loop(target, plan.args.tiles, problem.batches, occupancy).count};
  runtime::launch(target, plan);
}

// A persistent program counts as a program for each of its tiles.
runtime::Work work_of(const Target& target, const Problem& problem, const Variant& variant,
                      const KronLinearWide::Args& args) {
  const Config& tile = variant.config;
  const Index tiles = problem.batches * args.tiles, steps = ceil_div(args.b_columns, tile.block_k);
  const Index across = ceil_div(args.b_rows, tile.block_n);
  const double each = tile.stacks * tile.rows * tile.block_n * (steps * tile.block_k + tile.rows);
  runtime::Work work = streaming(problem, across, 1, tile.vector, each * tiles);
  const double b_bytes = 1.0 * args.b_rows * args.b_columns * problem.element_bytes();
  const double asked = b_bytes * tiles / across;
  work.l2_bytes += asked;
  work.cut_bytes += asked * runtime::cuts(args.b.row_stride * problem.element_bytes());
  work.missed_bytes = runtime::missed_bytes(target, asked, b_bytes, b_bytes);
  return runtime::scheduled(target, work, tiles, steps, runtime::occupancy(target, variant));
}

}  // namespace

void offer_wide(const Target& target, const Candidate& start, const Problem& problem,
                OfferFused offer) {
  const Packing b(problem);
  std::optional<Candidate> packing;
  for (const Variant& variant : KronLinearWide::variants) {
    const Config& tile = variant.config;
    const Index group = tokens_in_mixer(problem, tile.rows, tile.rows);
    if (group == 0 || !(tile.bias || problem.is_plain()) || !runtime::runs_on(target, variant) ||
        !fits_index32(problem, tile.stacks * group)) {
      continue;
    }
    Candidate candidate = start;
    KronLinearWide::Args args = arguments(problem, problem.factors[1].matrices, tile);
    if (!variant.accepts(args)) {
      args = arguments(problem, matmul::as_batch(b.copy), tile);
      if (!variant.accepts(args)) {
        continue;
      }
      if (!packing) {
        packing = Candidate(start).note("b by rows").with_scratch(b.copy.data.bytes());
        price_pack(target, *packing, b.copy, b.source);
      }
      candidate = *packing;
    }
    offer(candidate.launch(variant, work_of(target, problem, variant, args)), {run, &variant});
  }
}

}  // namespace gems::ops::kron_linear
